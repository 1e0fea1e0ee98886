//! End-to-end scenarios: the release binary against real API servers, kubelets and containerd.

mod lab;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let themes = [lab::SCENARIOS];
    muster_lab::runner::main(&themes.concat())
}
