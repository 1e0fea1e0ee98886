//! One working node gets other settings: by command, by itself, or not at all.

use anyhow::{Result, ensure};
use muster_lab::runner::{Scenario, Unavailable};
use muster_lab::{
    CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, eventually, kubernetes_programs, scenario, seconds,
    throughout,
};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(drift_is_shown_applied_and_taken_back).long(),
    scenario!(a_lower_max_pods_needs_a_drain_within_the_budget).long(),
    scenario!(a_power_cut_in_a_change_ends_in_a_good_config).long().full_only(),
    scenario!(a_kubeadm_upgrade_keeps_the_roles_settings).long(),
    scenario!(the_clusters_config_reaches_a_control_plane_only_by_command).long().full_only(),
    scenario!(validation_knows_every_flag_and_field_of_the_kubelet),
];

fn boot_with(lab: &Lab, cluster: &Cluster, settings: &str) -> Result<Host> {
    boot_joined(lab, cluster, cluster.blank()?.config(&(cluster.config() + settings)).cni().service())
}

/// The config that the running kubelet has.
fn in_force(cluster: &Cluster, host: &Host) -> Result<Value> {
    let path = format!("/api/v1/nodes/{}/proxy/configz", host.name());
    eventually("the kubelet's config", || Ok(cluster.api.get(&path)?["kubeletconfig"].take()))
}

fn drift_is_shown_applied_and_taken_back(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let roles = "status-listen: 127.0.0.1:9445\nroles:
      small: {kubelet-config: {maxPods: 50, registryPullQPS: 7}, kubelet-args: [v=1]}
      large: {kubelet-config: {maxPods: 120}}\n";
    let host = boot_with(lab, &cluster, &format!("role: small\n{roles}"))?;
    let configure =
        |role: &str| host.write(CONFIG_FILE, format!("{}role: {role}\n{roles}", cluster.config()));
    let workload = Workload::start(&cluster, &host)?;
    host.agent("plan --exit-code")?.exits(0)?;
    ensure!(agent_json(&host, "apply", 0)?["changed"] == false, "there was nothing to change");

    configure("large")?;
    let status = wait_change(&host, "held")?;
    let raised =
        json!({"setting": "kubelet-config.maxPods", "current": 50, "wanted": 120, "needs": "restart"});
    let pending = status["pending"].as_array().cloned().unwrap_or_default();
    ensure!(status["reason"] == "Ready" && pending.len() == 3 && pending.contains(&raised), "{status}");
    ensure_mentions(&host.agent("status")?.text()?, "kubelet-config.maxPods: 50 -> 120")?;
    let diff = host.agent("plan --exit-code")?.exits(4)?.stdout;
    ensure_mentions(&diff, "- kubelet-config.maxPods: 50")?;
    ensure_mentions(&diff, "+ kubelet-config.maxPods: 120")?;
    let metrics = host.sh("curl -sS 127.0.0.1:9445/metrics")?;
    ensure_mentions(&metrics, "muster_node_pending_settings{needs=\"restart\"} 3")?;
    ensure!(agent_json(&host, "apply --dry-run", 0)?["changed"] == false, "a dry run says that it changed");
    workload.ensure_untouched()?;

    ensure!(agent_json(&host, "apply", 0)?["changed"] == true, "it says that nothing changed");
    let config = in_force(&cluster, &host)?;
    let values = json!([config["maxPods"], config["registryPullQPS"], config["logging"]["verbosity"]]);
    ensure!(values == json!([120, 5, 0]), "the kubelet has {values}");
    host.agent("plan --exit-code")?.exits(0)?;
    ensure!(!host.journal("muster-agent")?.contains("KubeletFailed"), "a restart was reported as a failure");

    let with_field = |field: &str| {
        host.write(
            CONFIG_FILE,
            format!("{}role: large\n{roles}kubelet-config: {{{field}}}\n", cluster.config()),
        )
    };
    let kubelet = host.unit("kubelet", "InvocationID")?;
    with_field("systemReserved: {memory: 1Gb}")?;
    ensure_mentions(&host.agent("apply --drain")?.exits(2)?.stderr, "did you mean 1Gi?")?;
    with_field("providerID: 'metal://7'")?;
    ensure_mentions(&host.agent("apply --drain")?.exits(3)?.stderr, "only a new join")?;
    host.has_reason("Ready")?;
    ensure_same("the kubelet", &kubelet, &host.unit("kubelet", "InvocationID")?)?;

    with_field(KILLS_THE_KUBELET)?;
    let failure = agent_json(&host, "apply", 1)?;
    ensure!(failure["changed"] == false && failure["status"]["ready"] == true, "{failure}");
    ensure_mentions(&failure["error"].to_string(), "containerLogMaxFiles")?;
    ensure!(in_force(&cluster, &host)? == config, "the old config is not back");
    ensure_mentions(&host.agent("history")?.text()?, "ChangeFailed")?;
    workload.ensure_still_running()
}

fn a_lower_max_pods_needs_a_drain_within_the_budget(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let settings =
        |most: &str, count: u32| format!("apply-changes: {most}\nkubelet-config: {{maxPods: {count}}}\n");
    let host = boot_with(lab, &cluster, &settings("restart", 50))?;
    let deployment = Deployment::create(&cluster, &host, "web")?;
    let (process, kubelet) = (deployment.wait_process(&host)?, host.unit("kubelet", "InvocationID")?);
    deployment.protect()?;
    let ensure_untouched = |is_closed: bool| {
        ensure!(deployment.process(&host)? == Some(process), "the pod was ended");
        ensure!(is_cordoned(&cluster, &host)? == is_closed, "cordoned should be {is_closed}");
        ensure_same("the kubelet", &kubelet, &host.unit("kubelet", "InvocationID")?)
    };

    host.write(CONFIG_FILE, cluster.config() + &settings("restart", 40))?;
    ensure!(wait_change(&host, "held")?["pending"][0]["needs"] == "drain", "it is not said to need a drain");
    ensure_mentions(&host.agent("apply")?.exits(3)?.stderr, "--drain")?;
    throughout(seconds(20), "it is not applied under restart", || ensure_untouched(false))?;

    let late = host.agent("apply --drain --drain-timeout 5s")?.exits(1)?;
    ensure_mentions(&late.stderr, "disruption budgets")?;
    eventually("the cordon to be lifted", || ensure_untouched(false))?;

    host.write(CONFIG_FILE, cluster.config() + &settings("drain", 41))?;
    wait_change(&host, "draining")?;
    eventually("the cordon", || ensure_untouched(true))?;
    throughout(seconds(15), "the budget holds the drain", || ensure_untouched(true))?;
    deployment.release()?;
    eventually("the change", || {
        let status = host.has_reason("Ready")?;
        ensure!(max_pods(&cluster, &host)? == "41" && status.0["change"].is_null(), "the status is {status}");
        Ok(())
    })?;
    ensure!(deployment.wait_process(&host)? != process, "the pod was not evicted");
    ensure!(!is_cordoned(&cluster, &host)?, "the node is still cordoned");
    Ok(())
}

fn a_power_cut_in_a_change_ends_in_a_good_config(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_with(lab, &cluster, "kubelet-config: {maxPods: 50}\n")?;
    let bad = format!("kubelet-config: {{maxPods: 60, {KILLS_THE_KUBELET}}}\n");
    host.write(CONFIG_FILE, cluster.config() + &bad)?;
    // Its last act is the record's note that the kubelet runs on the new files.
    host.sh("systemctl stop muster-agent
             muster-agent apply >/dev/null 2>&1 &
             timeout 100 sh -c 'until grep -q trying /var/lib/muster/record.json; do sleep 0.01; done'
             kill -KILL $!")?;
    ensure_mentions(&host.sh("cat /var/lib/kubelet/config.yaml")?, KILLS_THE_KUBELET)?;
    host.pull_plug()?;
    host.power_on()?;
    wait_joined(&cluster, &host)?;
    wait_change(&host, "failed")?;
    ensure!(in_force(&cluster, &host)?["maxPods"] == 50, "the old config is not back");
    Ok(())
}

fn a_kubeadm_upgrade_keeps_the_roles_settings(lab: &Lab) -> Result<()> {
    if lab.kubernetes_minor() != 34 {
        return Err(Unavailable("it upgrades to Kubernetes 1.34".to_owned()).into());
    }
    let cluster = lab.shared_cluster()?;
    let role = "apply-changes: restart\nkubelet-args: [v=1]\n\
                kubelet-config: {maxPods: 64, systemReserved: {cpu: 100m}}\n";
    let old = std::fs::read(kubernetes_programs("1.33.4")?.join("kubelet"))?;
    let host =
        lab.boot(cluster.blank()?.config(&(cluster.config() + role)).cni().kubeadm().file("/opt/old", old))?;
    host.sh(
        "chmod +x /opt/old; mount --bind /opt/old /usr/bin/kubelet; systemctl enable --now muster-agent",
    )?;
    let ensure_version = |version: &str| {
        let status = host.has_reason("Ready")?;
        ensure!(status.text("kubelet_version").starts_with(version), "the status is {status}");
        Ok(())
    };
    eventually("the join", || ensure_version("v1.33."))?;
    let workload = Workload::start(&cluster, &host)?;

    let kubelet = host.unit("kubelet", "InvocationID")?;
    host.sh("kubeadm upgrade node")?;
    throughout(seconds(15), "the agent leaves the upgrade alone", || {
        ensure_same("the kubelet", &kubelet, &host.unit("kubelet", "InvocationID")?)
    })?;
    host.sh("umount --lazy /usr/bin/kubelet; systemctl daemon-reload; systemctl restart kubelet")?;
    let kubelet = host.unit("kubelet", "InvocationID")?;
    eventually("the new kubelet", || ensure_version("v1.34."))?;
    let config = in_force(&cluster, &host)?;
    let values = json!([config["maxPods"], config["systemReserved"]["cpu"], config["logging"]["verbosity"]]);
    ensure!(values == json!([64, "100m", 1]), "the kubelet has {values}");
    throughout(seconds(25), "nothing is pending", || {
        host.agent("plan --exit-code")?.exits(0)?;
        ensure!(host.status()?.0["change"].is_null(), "the status is {}", host.status()?);
        ensure_same("the kubelet", &kubelet, &host.unit("kubelet", "InvocationID")?)
    })?;
    workload.ensure_still_running()
}

fn the_clusters_config_reaches_a_control_plane_only_by_command(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let worker = boot_with(lab, &cluster, "")?;
    let path = "/api/v1/namespaces/kube-system/configmaps/kubelet-config";
    let published = cluster.api.get(path)?["data"]["kubelet"].as_str().unwrap_or_default().to_owned();
    cluster.api.patch(path, &json!({"data": {"kubelet": published + "maxPods: 130\n"}}))?;
    ensure_mentions(&worker.agent("plan --exit-code")?.exits(4)?.stdout, "+ kubelet-config.maxPods: 130")?;
    worker.agent("apply")?.exits(0)?;
    ensure!(max_pods(&cluster, &worker)? == "130", "the worker lacks the cluster's setting");

    let host = cluster.host();
    let containers = container_ids(host)?;
    host.write(CONFIG_FILE, cluster.config() + "apply-changes: drain\nkubelet-config: {maxPods: 140}\n")?;
    host.sh("systemctl start muster-agent")?;
    ensure_mentions(&wait_change(host, "held")?["change"].to_string(), "only by command")?;
    host.agent("apply")?.exits(0)?;
    ensure!(max_pods(&cluster, host)? == "140", "the control plane lacks its setting");
    ensure_same("the containers", &containers, &container_ids(host)?)
}

fn validation_knows_every_flag_and_field_of_the_kubelet(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_with(lab, &cluster, "")?;
    let validate = |document: Value| {
        host.write("/root/role.yaml", format!("{document:#}"))?;
        let version = lab.kubernetes_minor();
        host.agent(&format!("config validate --kubernetes-version 1.{version} /root/role.yaml"))
    };
    let fields = validate(json!({"kubelet-config": in_force(&cluster, &host)?}))?;
    let flags = host.sh("kubelet --help | sed -nE 's/^ +(-., )?--([a-z0-9-]+).*/\\2/p'")?;
    ensure!(flags.lines().count() > 100, "the flags are {flags}");
    let flags =
        validate(json!({"kubelet-args": flags.lines().map(|flag| format!("{flag}=0")).collect::<Vec<_>>()}))?;
    for output in [&fields, &flags] {
        let doubts = ["knows no", "needs a kubelet", "is gone from"];
        ensure!(!doubts.iter().any(|doubt| output.mentions(doubt)), "{output}");
    }
    ensure!(!fields.mentions(": write "), "{fields}");
    let typo = validate(json!({"kubelet-config": {"maxPod": 10}}))?.exits(0)?;
    ensure!(typo.mentions("knows no") && typo.mentions("did you mean maxPods?"), "{typo}");
    Ok(())
}
