//! The kernel command line, split as the kernel splits it.

pub const PATH: &str = "/proc/cmdline";

/// Names and values. Blanks separate words outside double quotes, and nothing is an escape.
pub fn split(line: &str) -> Vec<(String, Option<String>)> {
    let mut in_quotes = false;
    let words = line.split(|c: char| {
        in_quotes ^= c == '"';
        c.is_ascii_whitespace() && !in_quotes
    });
    let argument = |word: &str| match unquote(word).split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(unquote(value).to_owned())),
        None => (unquote(word).to_owned(), None),
    };
    words.filter(|word| !word.is_empty()).map(argument).collect()
}

fn unquote(text: &str) -> &str {
    text.strip_prefix('"').map_or(text, |rest| rest.strip_suffix('"').unwrap_or(rest))
}
