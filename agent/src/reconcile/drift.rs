//! Finds how a working node differs from its settings, and what would keep it from taking them.

use std::io;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::converge::{self, render, without_secrets};
use super::observe::Pass;
use super::preflight;
use crate::checks;
use crate::config::{self, changes};
use crate::decide::{labels_to_come, registration};
use crate::distro::{Baseline, Changes, Keys, NodeSpec, runtime};
use crate::kube::Client;
use crate::model::{
    Drift, Environment, Finding, Inputs, Need, Node, NodeIp, Pending, Problem, Reason, Record, Result,
    Settings, minor_version,
};

/// A node may read the cluster's config and not watch it. This keeps it under one request a minute.
const ASK_CLUSTER_EVERY: Duration = Duration::from_secs(360);
/// For what is looked at only while a change may begin.
const FRESH_FOR: Duration = Duration::from_secs(10);
const LONGEST_SPREAD_SECONDS: u64 = 600;

/// What is worth keeping from one pass to the next.
#[derive(Default)]
pub struct Cache {
    /// The cluster's part of the environment, and when it was asked for.
    cluster: Option<(Environment, Instant)>,
    /// The machine's part, where the record lacks it.
    machine: Option<Environment>,
    /// With when its inputs were first seen, and when its hazard and obstacle were looked for.
    latest: Option<(Drift, Instant, Option<Instant>)>,
}

impl Cache {
    pub fn after_join(environment: &Environment) -> Self {
        Self { cluster: Some((environment.clone(), Instant::now())), ..Self::default() }
    }

    /// As last known, for a pass that could not look.
    pub fn latest(&self) -> Option<&Drift> {
        self.latest.as_ref().map(|(drift, ..)| drift)
    }
}

/// The node's files as they were applied, and as they are wanted.
pub struct Specs {
    applied: NodeSpec,
    wanted: NodeSpec,
}

impl Specs {
    /// `seen` holds no secrets, so they are taken from the settings again.
    pub fn new(pass: &Pass, seen: &Inputs) -> io::Result<Self> {
        let (record, environment) = (pass.record(), &seen.environment);
        let wanted = render(pass, &inputs(pass, &record, environment.clone()));
        let blank =
            |environment: &Environment| render(pass, &Inputs::new(&Settings::default(), environment.clone()));
        let applied = match (&record.applied, record.address) {
            (Some(applied), _) => {
                render(pass, applied).without_edited(&pass.host, &blank(&applied.environment))?
            }
            // An older agent wrote the files, and noted nothing.
            (None, Some(_)) => wanted.as_found(&pass.host)?,
            // Another tool did, so Muster owns only what the settings name.
            (None, None) => blank(environment),
        };
        Ok(Self { applied, wanted })
    }

    /// The settings in the files, now and once they are changed.
    pub fn documents(&self, pass: &Pass) -> io::Result<(Value, Value)> {
        if self.wanted.has_same_keys(&self.applied) {
            Ok(Default::default())
        } else {
            self.wanted.foresee(&pass.host, &self.applied)
        }
    }

    pub fn changes(&self, pass: &Pass, seen: &Inputs) -> io::Result<Changes> {
        let files = self.wanted.update(&pass.host, &self.applied, Baseline::Superseded)?;
        Ok([converge::prepare(pass, &seen.environment)?, files].concat())
    }
}

fn inputs(pass: &Pass, record: &Record, environment: Environment) -> Inputs {
    if record.address.is_some() {
        return Inputs::new(&pass.loaded, environment);
    }
    // Settings that were imported from an adopted node's own files are in force already.
    let (mut loaded, own) = (pass.loaded.clone(), pass.backend.site_config(&pass.host));
    loaded.leave_out(&own);
    let Inputs { settings, environment } = Inputs::new(&loaded, environment);
    Inputs { settings: settings.without_registration(), environment }
}

pub async fn look(pass: &Pass, cache: &mut Cache) -> Result<Drift> {
    let (Some((client, name)), Some(seen)) = (pass.member(), registration(&pass.facts)) else {
        return Ok(Drift::default());
    };
    let (node, record) = (seen.node.clone().unwrap_or_default(), pass.record());
    let mut drift = Drift { pending: lasting_differences(pass, &record, name), ..Drift::default() };
    let is_untouched = record.address.is_none() && record.applied.is_none();
    if !is_untouched || !Inputs::new(&pass.loaded, Environment::default()).settings.is_blank() {
        let environment = environment(pass, client, &node, &record, cache).await?;
        drift.inputs = without_secrets(inputs(pass, &record, environment));
        let (current, wanted) = Specs::new(pass, &drift.inputs)?.documents(pass)?;
        drift.pending.extend(changes::differences(&current, &wanted));
    }
    let document = |inputs: &Inputs| changes::document(&inputs.to_settings());
    let of_settings = record
        .applied
        .as_ref()
        .map(|applied| changes::differences(&document(applied), &document(&drift.inputs)));
    drift.takes_away =
        of_settings.iter().flatten().chain(&drift.pending).any(|pending| pending.wanted.is_null());
    let published = &drift.inputs.environment.published_config;
    drift.has_new_cluster_config = record
        .applied
        .as_ref()
        .map_or(record.address.is_some(), |applied| applied.environment.published_config != *published);

    let same = cache.latest.take().filter(|(old, ..)| old.inputs.revision() == drift.inputs.revision());
    let (old, since, mut checked) = same.unwrap_or_else(|| {
        let spread = Duration::from_secs(fastrand::u64(..LONGEST_SPREAD_SECONDS));
        (Drift { spread, ..Drift::default() }, Instant::now(), None)
    });
    (drift.settled_for, drift.spread) = (since.elapsed(), old.spread);
    let minor = minor_version(&node.kubelet_version);
    let of_cluster = config::findings_in(
        &pass.backend.kubelet_config(&pass.settings, &drift.inputs.environment),
        "the cluster's kubelet-config",
    );
    drift.obstacle =
        Finding::fatal(&pass.settings.kubelet_findings, minor).or_else(|| Finding::fatal(&of_cluster, minor));
    if !drift.pending.is_empty() && drift.obstacle.is_none() && may_begin(pass) {
        (drift.hazard, drift.obstacle) = (old.hazard, old.obstacle);
        if checked.is_none_or(|at| at.elapsed() >= FRESH_FOR) {
            checked = Some(Instant::now());
            (drift.hazard, drift.obstacle) = match clear(pass, client, name, &node, &drift.inputs).await {
                Ok(hazard) => (hazard, None),
                Err(problem) => (None, Some(problem)),
            };
        }
    }
    cache.latest = Some((drift.clone(), since, checked));
    Ok(drift)
}

fn may_begin(Pass { settings, facts, .. }: &Pass) -> bool {
    settings.apply_changes.is_some()
        || facts.request.apply.is_some()
        || (facts.request.by_hand && facts.request.dry_run)
}

/// Those that no file of a joined node takes up.
fn lasting_differences(
    Pass { settings, facts, addresses, .. }: &Pass,
    record: &Record,
    name: &str,
) -> Vec<Pending> {
    let differs = |setting: &str, current: Value, wanted: Value| Pending {
        setting: setting.to_owned(),
        current,
        wanted,
        needs: Need::Rejoin,
    };
    let new_name = settings.node_name.as_ref().filter(|wanted| *wanted != name);
    // A node that had to move returns to its first address by itself.
    let own: Vec<_> = facts.address.iter().chain(&facts.second_address).collect();
    let is_met = |wanted: &NodeIp| wanted.automatic() == addresses.automatic && wanted.is_met_by(&own);
    let new_address = settings
        .node_ip
        .as_ref()
        .filter(|wanted| !own.is_empty() && record.first_address.is_none() && !is_met(wanted));
    let in_use = || {
        addresses
            .automatic
            .map_or_else(|| own.iter().map(|address| address.ip).join(","), |how| how.to_string())
    };
    let port = record.balancer_address().port();
    let new_port =
        settings.local_balancer_port.filter(|wanted| !record.balancer.is_empty() && *wanted != port);
    let sockets =
        record.runtime_socket.as_ref().zip(settings.runtime_socket.as_ref()).filter(|(old, new)| old != new);
    let found = [
        new_name.map(|wanted| differs("node-name", json!(name), json!(wanted))),
        new_address.map(|wanted| differs("node-ip", json!(in_use()), json!(wanted.to_string()))),
        new_port.map(|wanted| differs("local-balancer-port", json!(port), json!(wanted))),
        sockets.map(|(old, new)| differs("container-runtime-endpoint", json!(old), json!(new))),
    ];
    found.into_iter().flatten().collect()
}

/// That of the files, with what the cluster and the kubelet have come to be.
async fn environment(
    pass: &Pass,
    client: &Client,
    node: &Node,
    record: &Record,
    cache: &mut Cache,
) -> Result<Environment> {
    let mut environment = match (&record.applied, &cache.machine) {
        (Some(applied), _) => applied.environment.clone(),
        (None, Some(machine)) => machine.clone(),
        (None, None) => cache.machine.insert(of_machine(pass, node, record).await?).clone(),
    };
    environment.kubelet_minor = minor_version(&node.kubelet_version).or(environment.kubelet_minor);
    environment.mirror_directory = preflight::mirror_directory(pass);
    let is_urgent = may_begin(pass) && cache.latest().is_some_and(|drift| !drift.pending.is_empty());
    let is_fresh = |(known, at): &(Environment, Instant)| {
        at.elapsed() < if is_urgent { FRESH_FOR } else { ASK_CLUSTER_EVERY }
            && known.kubelet_minor == environment.kubelet_minor
            && known.direct_hosts.is_empty() == pass.loaded.proxy.is_none()
    };
    if !cache.cluster.as_ref().is_some_and(is_fresh) {
        let known = match preflight::of_cluster(pass, client, environment.clone()).await {
            Ok(known) => known,
            // Silence is no reason to take anything away.
            Err(_) if record.applied.is_some() && pass.loaded.proxy.is_none() => {
                cache.cluster.take().map_or(environment.clone(), |(old, _)| old)
            }
            Err(error) => return Err(error.problem(client.endpoint())),
        };
        cache.cluster =
            Some((Environment { kubelet_minor: environment.kubelet_minor, ..known }, Instant::now()));
    }
    let known = cache.cluster.as_ref().map(|(known, _)| known.clone()).unwrap_or_default();
    environment.direct_hosts = known.direct_hosts;
    match (record.address, &record.applied) {
        // Nor is emptiness.
        (Some(_), _) if known.published_config.len() > 2 => {
            environment.published_config = known.published_config
        }
        (_, None) => environment.published_config = config_on_disk(pass, &environment)?,
        _ => {}
    }
    if record.applied.is_none() && record.address.is_some() {
        environment.address.clone_from(&pass.facts.address);
    }
    Ok(environment)
}

async fn of_machine(pass: &Pass, node: &Node, record: &Record) -> Result<Environment> {
    let survey = preflight::survey(pass, Some(node.kubelet_version.clone())).await;
    if let Some(Err(error)) = &survey.runtime {
        return Err(Problem::new(Reason::RuntimeUnavailable, error.to_string(), ""));
    }
    let found = survey.environment(&pass.host);
    let runtime_socket =
        if record.address.is_some() { record.runtime_socket.clone() } else { found.runtime_socket.clone() };
    Ok(Environment { name: record.address.and(record.name.clone()), runtime_socket, ..found })
}

/// Where the distribution builds on a whole config, that which the node has. A removed setting returns to it.
fn config_on_disk(pass: &Pass, environment: &Environment) -> io::Result<Keys> {
    if pass.facts.quirks().manages_host {
        return Ok(Keys::new());
    }
    let spec = render(pass, &Inputs::new(&Settings::default(), environment.clone()));
    let first = NodeSpec { files: spec.files.into_iter().take(1).collect() }.as_found(&pass.host)?;
    Ok(first.files.into_iter().next().map(|file| file.keys).unwrap_or_default())
}

/// Why a restart alone would cost pods, if so; or else why the change would fail.
async fn clear(
    pass: &Pass,
    client: &Client,
    name: &str,
    node: &Node,
    inputs: &Inputs,
) -> Result<Option<String>> {
    let survey = preflight::survey(pass, None).await;
    let installed = survey.kubelet_minor();
    if let Some((installed, running)) =
        installed.zip(minor_version(&node.kubelet_version)).filter(|(a, b)| a != b)
    {
        let message =
            format!("the kubelet that runs is 1.{running}, and a restart would bring 1.{installed}");
        return Err(Problem::new(Reason::HostNotReady, message, "finish the upgrade first"));
    }
    let mut checks = preflight::checks(pass, &survey, Some(&inputs.environment), None);
    // Only a join runs that.
    checks.retain(|check| Some(check.name) != pass.facts.quirks().control_plane_tool);
    checks::obstacle(&checks).map_or(Ok(()), Err)?;
    if let Some(name) = runtime::unit_to_restart(&Specs::new(pass, inputs)?.changes(pass, inputs)?) {
        let unit = pass.host.unit(name).await?;
        if unit.load_state() != "loaded" {
            let message = format!("the runtime must restart for this, and there is no {name}");
            return Err(Problem::new(
                Reason::HostNotReady,
                message,
                "set it in the runtime's own files instead",
            ));
        }
        if unit.kills_children() {
            return Ok(Some(format!("{name} may end its containers when it restarts")));
        }
    }
    let pods = client.pods_on(name).await.map_err(|error| error.problem(client.endpoint()))?;
    // The same edit may change the labels, before the kubelet restarts.
    let later = labels_to_come(&pass.settings, node);
    let misfits = pods
        .iter()
        .filter(|pod| pod.must_leave() && !(pod.fits(&node.labels) && pod.fits(&later)))
        .take(5)
        .join(", ");
    Ok((!misfits.is_empty())
        .then(|| format!("a restarted kubelet would refuse {misfits}, for the Node's labels")))
}
