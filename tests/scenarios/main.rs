//! End-to-end scenarios: the release binary against real API servers, kubelets and containerd.

mod balancer;
mod boots;
mod campaign;
mod clones;
mod contract;
mod control_planes;
mod corrections;
mod credentials;
mod discovery;
mod doctor;
mod fleet;
mod footprint;
mod health;
mod images;
mod interrupted;
mod join;
mod lab;
mod membership;
mod mishaps;
mod mistakes;
mod names;
mod outages;
mod packages;
mod rancher;
mod readiness;
mod rebuilt;
mod repairs;
mod reset;
mod restores;
mod retries;
mod roles;
mod serve;
mod service;
mod site;
mod sources;
mod status_listen;
mod support;
mod talos;
mod trust;
mod units;
mod upgrades;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let themes = [
        campaign::SCENARIOS,
        mistakes::SCENARIOS,
        restores::SCENARIOS,
        interrupted::SCENARIOS,
        footprint::SCENARIOS,
        outages::SCENARIOS,
        rebuilt::SCENARIOS,
        talos::SCENARIOS,
        balancer::SCENARIOS,
        control_planes::SCENARIOS,
        serve::SCENARIOS,
        fleet::SCENARIOS,
        credentials::SCENARIOS,
        repairs::SCENARIOS,
        corrections::SCENARIOS,
        contract::SCENARIOS,
        upgrades::SCENARIOS,
        health::SCENARIOS,
        discovery::SCENARIOS,
        names::SCENARIOS,
        reset::SCENARIOS,
        membership::SCENARIOS,
        mishaps::SCENARIOS,
        retries::SCENARIOS,
        clones::SCENARIOS,
        readiness::SCENARIOS,
        roles::SCENARIOS,
        sources::SCENARIOS,
        doctor::SCENARIOS,
        join::SCENARIOS,
        trust::SCENARIOS,
        units::SCENARIOS,
        rancher::joining::SCENARIOS,
        rancher::repairs::SCENARIOS,
        rancher::servers::SCENARIOS,
        rancher::terraform::SCENARIOS,
        rancher::stand_in::SCENARIOS,
        status_listen::SCENARIOS,
        lab::SCENARIOS,
        packages::SCENARIOS,
        images::SCENARIOS,
        boots::SCENARIOS,
    ];
    muster_lab::runner::main(&themes.concat())
}
