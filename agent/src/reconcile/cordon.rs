//! Closes the node to new pods: before its kubelet starts while `ready-when` does not hold, and for a drain.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::memory::Memory;
use super::observe::Pass;
use super::report::{step, warn};
use crate::config::{self, changes};
use crate::decide::{FOR_READY_WHEN, is_disowned};
use crate::distro::{self, Backend, Inspection};
use crate::host::Host;
use crate::kube::{ApiError, Client};
use crate::model::{Inputs, Node, Pod, Problem, Question, Reason, Record, Request, Result, Settings, Step};

/// Whether the Node still needed the step.
pub async fn follow(pass: &Pass, what: &Step) -> Result<bool, ApiError> {
    match (what, pass.member()) {
        (Step::Cordon(purpose), Some((client, name))) => client.set_own_cordon(name, purpose).await,
        (Step::Uncordon, Some((client, name))) => client.lift_own_cordon(name).await,
        _ => Ok(false),
    }
}

/// A kubelet makes its Node Ready sooner than an agent that hears of that could cordon it.
pub async fn before_start(host: &Host, backend: &dyn Backend, record: &Record) -> Result<(), ApiError> {
    let has_held = record.ready_at_boot.is_some() && record.ready_at_boot == host.boot_id();
    if record.ready_when.is_empty() || has_held || host.unmet(&record.ready_when).await.is_empty() {
        return Ok(());
    }
    let Inspection { state, identity, server_name, .. } = backend.inspect(host).unwrap_or_default();
    // The local balancer may not be up yet.
    let (Some(server), Some(ca), Some(name)) =
        (record.balancer.first().or(state.server.as_ref()), &state.ca, &state.name)
    else {
        return Ok(());
    };
    let client = backend.client(server, ca, identity.as_ref(), server_name.as_deref())?;
    match client.node(name).await?.node {
        Some(node) if node.cordoned => {}
        Some(_) => client.set_own_cordon(name, FOR_READY_WHEN).await.map(drop)?,
        None => {
            // Taints count only when the Node is made. Where they are not known, that is left to the kubelet.
            let Some(applied) = record.address.and(record.applied.as_ref()) else { return Ok(()) };
            return client.create_node(&cordoned_node(name, applied)).await;
        }
    }
    // A Node reads Ready for a minute after its power went, and is given pods meanwhile.
    let is_new = |pod: &&Pod| pod.must_leave() && pod.has_controller && !pod.has_started;
    for pod in client.pods_on(name).await?.iter().filter(is_new) {
        client.evict(pod).await?;
    }
    Ok(())
}

/// No flag makes a kubelet register cordoned. It adds its usual labels to a Node that it finds, and no more.
fn cordoned_node(name: &str, applied: &Inputs) -> Value {
    let settings = config::place(applied.to_settings(), applied.environment.address.as_ref());
    let document = changes::document(&settings);
    let (flags, fields) = (&document["kubelet-args"], &document["kubelet-config"]);
    let mut taints: Vec<_> = settings.taints.iter().map(|taint| json!(taint)).collect();
    if flags["cloud-provider"] == "external" {
        taints.push(json!({ "key": Node::CLOUD_TAINT, "value": "true", "effect": "NoSchedule" }));
    }
    json!({
        "metadata": { "name": name, "labels": settings.labels, "annotations": { Node::CORDON: FOR_READY_WHEN } },
        "spec": { "unschedulable": true, "taints": taints, "providerID": flags.get("provider-id").or(fields.get("providerID")) },
    })
}

/// For `reset --drain`. The cordon is the person's, so deleting the Node afterwards is a farewell.
pub async fn drain(host: &Host, settings: Settings, limit: Duration) -> Result {
    let mut pass = Pass::begin(host, distro::detect, settings, Request::default()).await;
    if !pass.facts.state.present {
        return Ok(());
    }
    if !is_disowned(&pass.facts) {
        pass.answer(&Question::Standing, &mut Memory::default()).await;
    }
    let blocked = |cause: &str| {
        Problem::new(
            Reason::ResetBlocked,
            format!("the node was not drained, nor reset: {cause}"),
            "see to that, or reset without --drain",
        )
    };
    let (client, name) =
        pass.member().ok_or_else(|| blocked("its cluster does not answer, or does not accept it"))?;
    let failed = |error: ApiError| blocked(&error.problem(client.endpoint()).message);
    let Some(node) = client.node(name).await.map_err(failed)?.node else { return Ok(()) };
    client.cordon(name, true, None).await.map_err(failed)?;
    let drained = evict_all(client, name, limit).await.map_err(|cause| blocked(&cause));
    if drained.is_err() {
        let purpose = node.annotations.get(Node::CORDON).map(String::as_str);
        client.cordon(name, node.cordoned, purpose).await.unwrap_or_else(warn);
    }
    drained
}

async fn evict_all(client: &Client, name: &str, limit: Duration) -> Result<(), String> {
    let (began, mut said) = (Instant::now(), String::new());
    loop {
        let round = async {
            let pods: Vec<_> = client.pods_on(name).await?.into_iter().filter(Pod::must_leave).collect();
            evict(client, &pods).await.map(|()| pods)
        };
        let why = match round.await {
            Ok(pods) if pods.is_empty() => return Ok(()),
            Ok(pods) => format!("{} pods have yet to leave: {}", pods.len(), pods.iter().take(5).join(", ")),
            Err(error) => error.problem(client.endpoint()).message,
        };
        if began.elapsed() >= limit {
            return Err(why);
        }
        if why != said {
            step(format_args!("{why}"));
            said = why;
        }
        sleep(Duration::from_secs(2)).await;
    }
}

/// One pod's refusal does not spare the others.
pub async fn evict(client: &Client, pods: &[Pod]) -> Result<(), ApiError> {
    let mut result = Ok(());
    for pod in pods.iter().filter(|pod| !pod.is_terminating) {
        match client.evict(pod).await {
            Err(error) if error.is_silence() => return Err(error),
            evicted => result = result.and(evicted),
        }
    }
    result
}
