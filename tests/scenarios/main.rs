//! End-to-end scenarios: the release binary against real API servers, kubelets and containerd.

mod balancer;
mod boots;
mod campaign;
mod changes;
mod clones;
mod contract;
mod control_planes;
mod corrections;
mod credentials;
mod deployment;
mod differential;
mod discovery;
mod doctor;
mod explanations;
mod fleet;
mod footprint;
mod health;
mod identity;
mod images;
mod interrupted;
mod join;
mod lab;
mod maintenance;
mod managed_nodes;
mod membership;
mod mirrors;
mod mishaps;
mod mistakes;
mod mixed_versions;
mod names;
mod netboot;
mod on_call;
mod outages;
mod packages;
mod proofs;
mod racks;
mod rancher;
mod readiness;
mod ready_when;
mod rebuilt;
mod repairs;
mod reset;
mod restores;
mod retries;
mod roles;
mod rollouts;
mod serve;
mod site;
mod sites;
mod sources;
mod state_disks;
mod status_listen;
mod support;
mod talos;
mod traffic;
mod trust;
mod units;
mod upgrades;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let themes = [
        campaign::SCENARIOS,
        mistakes::SCENARIOS,
        restores::SCENARIOS,
        identity::SCENARIOS,
        managed_nodes::SCENARIOS,
        proofs::SCENARIOS,
        sites::SCENARIOS,
        traffic::SCENARIOS,
        differential::SCENARIOS,
        explanations::SCENARIOS,
        rollouts::SCENARIOS,
        changes::SCENARIOS,
        ready_when::SCENARIOS,
        maintenance::SCENARIOS,
        mirrors::SCENARIOS,
        mixed_versions::SCENARIOS,
        on_call::SCENARIOS,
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
        rancher::changes::SCENARIOS,
        rancher::networks::SCENARIOS,
        rancher::upkeep::SCENARIOS,
        rancher::servers::SCENARIOS,
        rancher::terraform::SCENARIOS,
        rancher::stand_in::SCENARIOS,
        status_listen::SCENARIOS,
        lab::SCENARIOS,
        packages::SCENARIOS,
        images::SCENARIOS,
        boots::SCENARIOS,
        netboot::SCENARIOS,
        racks::SCENARIOS,
        state_disks::SCENARIOS,
    ];
    muster_lab::runner::main(&themes.concat())
}
