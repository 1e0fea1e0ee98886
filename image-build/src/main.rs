//! The `muster-image` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    muster_image::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
