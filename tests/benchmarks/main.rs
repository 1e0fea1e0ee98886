//! Benchmarks: the release binary beside kubeadm and the floors, taking turns in one lab.
//!
//! A missed target is printed and is no failure. A join that does not succeed is one.

mod boot_server;
mod boots;
mod herd;
mod joins;
mod memory;
mod samples;
mod service;
mod stand_ins;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let themes = [
        joins::SCENARIOS,
        memory::SCENARIOS,
        herd::SCENARIOS,
        service::SCENARIOS,
        boot_server::SCENARIOS,
        boots::SCENARIOS,
    ];
    muster_lab::runner::main(&themes.concat())
}
