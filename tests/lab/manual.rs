//! Commands from the manual, for scenarios that run them as written.

/// The text of each shell block in a page, or in a part of one.
pub fn shell_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next())
}
