use std::process::ExitCode;

fn main() -> ExitCode {
    muster_agent::net::use_built_in_resolvers();
    ExitCode::from(muster_agent::cli::main() as u8)
}
