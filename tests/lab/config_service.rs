//! A host that runs the config service, and the requests that scenarios make of it.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Cluster, Host, HostSpec, Lab, eventually};

pub const KEY: &str = "0f6c1d7e9b2a48c3a5e4d3c2b1a09f8e";
pub const SERVE_CONFIG: &str = "/etc/muster/serve.yaml";
pub const SERVE_KUBECONFIG: &str = "/etc/muster/serve.kubeconfig";
pub const IDENTITY: &str = "/etc/muster/serve.pem";
pub const INVENTORY: &str = "/etc/muster/nodes.csv";
pub const UNIT: &str = "muster-serve";
pub const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub const WITH_KEY: &str = "enrolment-key-file: key\n";

pub const BY_IDENTITY: &str = "admit: identity\ninventory: nodes.csv\n";
pub const APPROVALS: &str = "/etc/muster/approvals.json";
pub const IDENTITY_RIGHTS: &str = include_str!("../../docs/examples/serve/rbac-identity.yaml");

/// The workers of [`three_rows`].
pub const NAMES: [&str; 3] = ["gpu1", "gpu2", "web1"];

pub fn role_of(name: &str) -> &str {
    name.trim_end_matches(char::is_numeric)
}

/// An inventory for machines with these MACs, with each name moved by `shift` rows.
pub fn three_rows(macs: &[String], shift: usize) -> String {
    let names = NAMES.iter().cycle().skip(shift);
    let rows: String =
        names.zip(macs).map(|(name, mac)| format!("{name},{mac},{}\n", role_of(name))).collect();
    format!("name,mac,role\n{rows}")
}

pub struct Service {
    pub host: Host,
    pub pin: String,
}

pub struct Answer {
    pub code: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn document(&self) -> Result<Value> {
        ensure!(self.code == 200, "it answered {}: {}", self.code, self.body);
        Ok(serde_json::from_str(&self.body)?)
    }

    pub fn token(&self) -> Result<String> {
        Ok(self.document()?["token"].as_str().context("there is no token")?.to_owned())
    }
}

/// Applies the shipped RBAC, and gives a kubeconfig that has those rights alone.
pub fn least_kubeconfig(cluster: &Cluster) -> Result<String> {
    apply(cluster, include_str!("../../docs/examples/serve/rbac.yaml"))?;
    cluster.host().sh("kubeadm kubeconfig user --client-name muster-serve")
}

/// The same for the service on this host, with the rights of `rbac-identity.yaml`.
pub fn identity_kubeconfig(cluster: &Cluster, host: &str) -> Result<String> {
    grant(cluster, host, IDENTITY_RIGHTS)?;
    cluster.host().sh(&format!("kubeadm kubeconfig user --client-name serve-{host}"))
}

pub fn apply(cluster: &Cluster, manifest: &str) -> Result<()> {
    cluster.kubectl(&format!("apply --server-side -f - <<'END'\n{manifest}END")).map(drop)
}

/// Gives shipped rights to the user of the service on this host, and so to no other on a shared cluster.
pub fn grant(cluster: &Cluster, host: &str, rights: &str) -> Result<()> {
    apply(cluster, &rights.replace("muster-serve", &format!("serve-{host}")))
}

fn url(at: Ipv4Addr, path: &str) -> String {
    format!("https://{at}:9443/v1/{path}")
}

impl Service {
    /// On a host of its own. `config` needs no `kubeconfig`.
    pub fn boot(lab: &Lab, cluster: &Cluster, spec: HostSpec, config: &str) -> Result<Self> {
        let host = lab.boot(spec.file(SERVE_KUBECONFIG, least_kubeconfig(cluster)?))?;
        let service = Self::start(&host, &format!("kubeconfig: {SERVE_KUBECONFIG}\n{config}"))?;
        service.wait_healthy()?;
        Ok(service)
    }

    /// On a host of its own, with the rights of `rbac-identity.yaml` alone. `config` follows [`BY_IDENTITY`].
    pub fn by_identity(
        lab: &Lab,
        cluster: &Cluster,
        spec: HostSpec,
        rows: &str,
        config: &str,
    ) -> Result<Self> {
        let kubeconfig = identity_kubeconfig(cluster, &spec.hostname)?;
        let host = lab.boot(spec.file(SERVE_KUBECONFIG, kubeconfig).file(INVENTORY, rows))?;
        let service = Self::start(&host, &format!("kubeconfig: {SERVE_KUBECONFIG}\n{BY_IDENTITY}{config}"))?;
        service.wait_healthy()?;
        Ok(service)
    }

    /// All that an image holds where machines are admitted by identity.
    pub fn public_config(&self) -> String {
        format!("config-url: {}\nconfig-ca-cert-hash: {}\n", url(self.host.address(), "config"), self.pin)
    }

    pub fn join_command(&self) -> String {
        let url = url(self.host.address(), "config");
        format!("muster-agent join --config-url {url} --config-ca-cert-hash {}", self.pin)
    }

    /// Makes these lines of `name,identity` the inventory, and waits until the last is in force.
    pub fn list(&self, rows: &str) -> Result<()> {
        self.host.write(INVENTORY, format!("name,identity\n{rows}"))?;
        let (_, last) = rows.trim_end().rsplit_once(',').context("there is no row")?;
        eventually("the rows", || {
            self.host.sh(&format!("muster-agent fleet -o json | grep {last}")).map(drop)
        })
    }

    /// The row of a machine that has proved this fingerprint, and waits.
    pub fn wait_waiting(&self, fingerprint: &str) -> Result<Value> {
        eventually("the machine to wait for approval", || {
            let view: Value =
                serde_json::from_str(&self.view(&format!("v1/fleet?state=waiting&q={fingerprint}"))?)?;
            view["machines"].get(0).cloned().with_context(|| format!("the view is {view}"))
        })
    }

    pub fn approve(&self, machine: &Host, arguments: &str) -> Result<()> {
        let fingerprint = machine.fingerprint()?;
        self.wait_waiting(&fingerprint)?;
        self.host.agent(&format!("fleet approve {fingerprint} {arguments}"))?.exits(0).map(drop)
    }

    pub fn start(host: &Host, config: &str) -> Result<Self> {
        host.write("/etc/muster/key", format!("{KEY}\n"))?;
        host.write(SERVE_CONFIG, config)?;
        host.try_sh(&format!("systemctl enable -q --now {UNIT} || journalctl -u {UNIT} --grep error"))?
            .text()
            .and_then(|errors| errors.is_empty().then_some(()).context(errors))?;
        Ok(Self { host: host.clone(), pin: host.agent("serve --print-pin")?.text()? })
    }

    pub fn wait_healthy(&self) -> Result<()> {
        eventually("the service to have a token", || self.view("healthz"))
            .map(drop)
            .with_context(|| self.host.journal(UNIT).unwrap_or_default())
    }

    /// Replaces what follows `kubeconfig` in the config of [`Self::boot`].
    pub fn configure(&self, config: &str) -> Result<()> {
        self.host.write(SERVE_CONFIG, format!("kubeconfig: {SERVE_KUBECONFIG}\n{config}"))
    }

    /// All that an image holds.
    pub fn trust(&self) -> String {
        format!("config-ca-cert-hash: {}\nconfig-key: {KEY}\n", self.pin)
    }

    pub fn agent_config(&self, at: Ipv4Addr) -> String {
        format!("config-url: {}\n{}", url(at, "config"), self.trust())
    }

    pub fn view(&self, path: &str) -> Result<String> {
        self.host.sh(&format!("curl -sS --fail-with-body -m 20 'http://127.0.0.1:9444/{path}'"))
    }

    pub fn fleet(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.view("v1/fleet")?)?)
    }

    /// Waits until the view has the machine with this state and reason.
    pub fn wait_row(&self, name: &str, state: &str, reason: &str) -> Result<Value> {
        eventually(&format!("the fleet view to show {name} as {state}"), || {
            let fleet = self.fleet()?;
            let fits = |row: &&Value| row["name"] == name && row["state"] == state && row["reason"] == reason;
            let row = fleet["machines"].as_array().into_iter().flatten().find(fits);
            row.cloned().with_context(|| format!("it shows {fleet}"))
        })
    }

    pub fn wait_fault(&self, text: &str) -> Result<()> {
        eventually("the fault to be reported", || {
            let faults = self.fleet()?["faults"].to_string();
            ensure!(faults.contains(text), "the faults are {faults}");
            Ok(())
        })
    }

    /// With the right key, from the service's own host.
    pub fn get(&self, query: &str) -> Result<Answer> {
        self.ask(KEY, &format!("config?{query}"), "")
    }

    /// `options` are curl's, as the shell splits them.
    pub fn ask(&self, key: &str, path: &str, options: &str) -> Result<Answer> {
        let url = url(self.host.address(), path);
        let whole =
            self.host.sh(&format!("curl -sSki -m 20 -H 'Authorization: Bearer {key}' {options} '{url}'"))?;
        let (head, body) = whole.split_once("\r\n\r\n").unwrap_or((&whole, ""));
        let code = head.split(' ').nth(1).context("there is no status")?.parse()?;
        Ok(Answer { code, head: head.to_lowercase(), body: body.to_owned() })
    }
}

/// One entry of the token's Secret; empty if absent.
pub fn token_entry(cluster: &Cluster, token: &str, key: &str) -> Result<String> {
    let secret = cluster.api.get(&format!("{SECRETS}/bootstrap-token-{}", &token[..6]))?;
    cluster.host().sh(&format!("echo {} | base64 -d", secret["data"][key].as_str().unwrap_or_default()))
}
