//! Whatever was done to a node, its pods and another node's reach each other's Services, and `exec` and `logs` work.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, PAUSE, Services, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(after_a_join_each_repair_and_an_apply).long().full_only(),
    scenario!(after_a_reset_a_reimage_and_a_rebuilt_cluster).long().full_only(),
];

/// Two nodes, each with a web server behind a Service of the node's name.
struct Pair {
    cluster: Cluster,
    host: Host,
    peer: Host,
}

impl Pair {
    fn boot(lab: &Lab, services: &Services) -> Result<Self> {
        let cluster = lab.own_cluster(ClusterSpec::default())?;
        let boot = || boot_joined(lab, &cluster, services.equip(cluster.worker()?));
        let pair = Self { host: boot()?, peer: boot()?, cluster };
        pair.deploy(services)?;
        Ok(pair)
    }

    fn deploy(&self, services: &Services) -> Result<()> {
        services.install(&self.cluster)?;
        for name in [self.host.name(), self.peer.name()] {
            let script = format!("mkdir -p /www; echo {name} >/www/index.html; httpd -fv -p 8080 -h /www");
            let pod = json!({
                "nodeSelector": {"kubernetes.io/hostname": name},
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "web", "image": PAUSE, "command": ["sh", "-c", script]}],
            });
            let labels = json!({"app": name});
            let template = json!({"metadata": {"labels": labels}, "spec": pod});
            let deployment = json!({"selector": {"matchLabels": labels}, "template": template});
            let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]});
            for (path, spec) in [
                ("/apis/apps/v1/namespaces/default/deployments", deployment),
                ("/api/v1/namespaces/default/services", service),
            ] {
                self.cluster.api.create(path, &json!({"metadata": {"name": name}, "spec": spec}))?;
            }
        }
        Ok(())
    }

    /// `kubectl exec` asks the other's Service by name, and the other's `kubectl logs` shows the request.
    fn fetch(&self, from: &Host, to: &Host) -> Result<()> {
        let (from, to) = (from.name(), to.name());
        let kubectl = |arguments: String| self.cluster.kubectl(&format!("--request-timeout 10s {arguments}"));
        let requests =
            || Ok::<_, anyhow::Error>(kubectl(format!("logs deploy/{to}"))?.matches("response:200").count());
        let before = requests()?;
        let page = kubectl(format!("exec deploy/{from} -- sh -c 'timeout 5 wget -qO- http://{to}'"))?;
        ensure!(page == to, "the page is {page:?}");
        ensure!(requests()? > before, "the log of {to} lacks the request");
        Ok(())
    }

    fn ensure_works(&self, after: &str) -> Result<()> {
        wait_joined(&self.cluster, &self.host).with_context(|| format!("after {after}"))?;
        eventually(&format!("traffic after {after}"), || {
            self.fetch(&self.host, &self.peer)?;
            self.fetch(&self.peer, &self.host)
        })
    }

    fn configure(&self, more: &str) -> Result<()> {
        self.host.write(CONFIG_FILE, self.cluster.config() + more)
    }
}

fn after_a_join_each_repair_and_an_apply(lab: &Lab) -> Result<()> {
    let pair = Pair::boot(lab, &lab.services()?)?;
    let Pair { cluster, host, peer } = &pair;
    pair.ensure_works("a join")?;

    empty_certificate_and_wait_for_another(host)?;
    pair.ensure_works("new credentials")?;

    host.sh(&format!(
        "systemctl stop kubelet; : >{SERVING_CERTIFICATE}; rm /etc/kubernetes/pki/ca.crt
         systemctl restart muster-agent"
    ))?;
    pair.ensure_works("a lost CA and serving certificate")?;

    cluster.delete_node(host.name())?;
    pair.ensure_works("a deleted Node")?;

    for (pods, command) in [("120", "apply"), ("60", "apply --drain")] {
        pair.configure(&format!("kubelet-config: {{maxPods: {pods}}}\n"))?;
        host.agent(command)?.exits(0)?;
        ensure!(max_pods(cluster, host)? == pods, "{command} did not take effect");
        pair.ensure_works(command)?;
    }

    host.reboot()?;
    pair.ensure_works("a reboot")?;

    let new = cluster.network().new_address()?;
    host.change_address(host.address(), new)?;
    host.restore_pod_routes()?;
    for other in [peer, cluster.host()] {
        other.route_pods_of(host, new)?;
    }
    join(host)?;
    pair.ensure_works("a new address")
}

fn after_a_reset_a_reimage_and_a_rebuilt_cluster(lab: &Lab) -> Result<()> {
    let services = lab.services()?;
    let mut pair = Pair::boot(lab, &services)?;
    pair.ensure_works("a join")?;

    pair.host.agent("reset --yes")?.exits(0)?;
    ensure!(pair.fetch(&pair.peer, &pair.host).is_err(), "a node that was reset still serves");
    pair.host.install_cni()?;
    join(&pair.host)?;
    pair.ensure_works("a reset and a join")?;

    pair.host.power_off()?;
    let blank = pair.host.spec().reimaged().config(&pair.cluster.config()).service().cni();
    pair.host = lab.boot(services.equip(blank))?;
    pair.ensure_works("a re-image")?;

    pair.cluster.host().power_off()?;
    let network = Some(pair.cluster.network().clone());
    pair.cluster = lab.own_cluster(ClusterSpec { network, ..ClusterSpec::default() })?;
    pair.configure("")?;
    pair.peer.write(CONFIG_FILE, pair.cluster.config())?;
    pair.deploy(&services)?;
    pair.ensure_works("a rebuilt cluster")
}
