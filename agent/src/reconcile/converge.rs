//! Brings the node's files to what is rendered for it: at a join, for a new address or server, or
//! after a correction.

use std::io;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};

use super::memory::Memory;
use super::observe::Pass;
use super::{kubelet, preflight};
use crate::config;
use crate::distro::{Baseline, Changes, NodeSpec, runtime};
use crate::kube::ApiError;
use crate::model::{Endpoint, Environment, Family, Inputs, NodeAddress, Problem, Reason, Record, Settings};

/// Pure.
pub fn render(pass: &Pass, inputs: &Inputs) -> NodeSpec {
    let settings = config::place(inputs.to_settings(), inputs.environment.address.as_ref());
    pass.backend.render(&settings, &inputs.environment)
}

/// What else the host needs for those files to work.
pub fn prepare(
    Pass { host, backend, settings, .. }: &Pass,
    environment: &Environment,
) -> io::Result<Changes> {
    Ok([
        backend.prepare(host, settings),
        runtime::prepare(host, settings, environment.runtime_socket.as_deref())?,
    ]
    .concat())
}

/// The record, as it is once files rendered from the present settings and `inputs` are in place.
pub fn with_applied(record: Record, pass: &Pass, inputs: Inputs) -> Record {
    Record {
        runtime_socket: inputs.environment.runtime_socket.clone(),
        applied: Some(without_secrets(inputs)),
        applied_by_hand: pass.facts.request.by_hand && pass.loaded.origins.has_flags(),
        applied_sources: pass.loaded.origins.lasting(),
        change: None,
        failed_change: None,
        ..record
    }
}

/// A hash still shows a change.
pub fn without_secrets(mut inputs: Inputs) -> Inputs {
    let hash = |text: &str| hex::encode(digest(&SHA256, text.as_bytes()));
    for (_, value) in inputs.settings.passed_through().filter(|(key, _)| config::holds_secret(key)) {
        *value = hash(&value.to_string()).into();
    }
    let urls =
        inputs.settings.proxy.iter_mut().flat_map(|proxy| proxy.http.iter_mut().chain(&mut proxy.https));
    urls.filter(|url| url.contains('@')).for_each(|url| *url = hash(url));
    inputs.environment.server = None;
    inputs
}

/// The settings that were applied, for files that are written anew. Only their secrets are today's.
pub fn applied_again(pass: &Pass, applied: &Inputs, environment: Environment) -> Inputs {
    let Inputs { settings, environment } = Inputs::new(&pass.loaded, environment);
    Inputs { settings: applied.settings.clone().with_secrets_of(settings, config::holds_secret), environment }
}

/// Takes away the mirrors and the proxy, which lie outside the node's state.
pub fn runtime_files_removed(pass: &Pass, applied: &Inputs) -> io::Result<Changes> {
    let settings = Settings { registry_mirrors: Default::default(), proxy: None, ..applied.to_settings() };
    let without = Inputs::new(&settings, applied.environment.clone());
    render(pass, &without).update(&pass.host, &render(pass, applied), Baseline::Recorded)
}

/// What a member's files would be rendered from now, if the host is fit for that. It keeps its name and address.
pub async fn present_inputs(pass: &Pass, memory: &mut Memory) -> Result<Inputs, Problem> {
    let held_back = |why: &str| Problem::new(Reason::KubeletFailed, why, "");
    let record = pass.record();
    let has_address = pass
        .facts
        .address
        .iter()
        .chain(&pass.facts.second_address)
        .map(|address| address.ip)
        .eq(record.addresses());
    let member = pass.member().filter(|_| has_address);
    let (client, name) = member.ok_or_else(|| held_back("the host no longer has the node's address"))?;
    let survey = preflight::survey(pass, memory.kubelet_version.take()).await;
    memory.kubelet_version = survey.version.as_ref().ok().cloned();
    let failed = |error: ApiError| error.problem(client.endpoint());
    let environment = preflight::environment(pass, client, &survey, name).await.map_err(failed)?;
    let checks =
        preflight::checks(pass, &survey, Some(&environment), Some(&client.version().await.map_err(failed)?));
    preflight::obstacle_to_writing(pass, &survey, &checks).map_or(Ok(()), Err)?;
    if record.has_worked() && environment.runtime_socket != record.runtime_socket {
        return Err(held_back("the node's pods are in another runtime than the one that it would get"));
    }
    let inputs = without_secrets(Inputs::new(&pass.loaded, environment));
    let (tried, backoff) = &memory.rewrites;
    if *tried == inputs && record.applied.as_ref() != Some(tried) && backoff.wait(pass.facts.now).is_some() {
        return Err(held_back("they could not be written, or not recorded, a moment ago"));
    }
    Ok(inputs)
}

/// Applies all that the settings and the cluster say now.
pub async fn rewrite(pass: &mut Pass, memory: &mut Memory) -> io::Result<()> {
    let Some(Ok(seen)) = pass.facts.inputs.clone() else { return Ok(()) };
    memory.forget_kubelet();
    memory.rewrites = (seen.clone(), memory.rewrites.1.after_one_more(pass.facts.now));
    let (mut wanted, record) = (Inputs::new(&pass.loaded, seen.environment), pass.record());
    wanted.environment.server.clone_from(&pass.facts.state.server);
    let spec = render(pass, &wanted);
    let files = match &record.applied {
        Some(applied) => spec.update(&pass.host, &render(pass, applied), Baseline::Recorded)?,
        None => spec.install(&pass.host, &NodeSpec::default())?,
    };
    let changes = [prepare(pass, &wanted.environment)?, files].concat();
    kubelet::restart(pass, &changes, with_applied(record, pass, wanted)).await
}

/// Takes back a rewrite that did not help: the crashes may have had another cause, which has passed.
pub async fn restore(pass: &mut Pass, memory: &mut Memory) -> io::Result<()> {
    let record = pass.record();
    let (Some(applied), Some(old)) = (&record.applied, record.last_working()) else { return Ok(()) };
    memory.forget_crash_loop();
    let environment = Environment { server: pass.facts.state.server.clone(), ..old.environment.clone() };
    let spec = render(pass, &applied_again(pass, &old, environment));
    let changes = spec.update(&pass.host, &render(pass, applied), Baseline::Recorded)?;
    kubelet::restart(pass, &changes, Record { applied: Some(old), ..record }).await
}

/// Gives the kubelet another server. `record` is saved once it has.
pub async fn change_server(pass: &mut Pass, server: &Endpoint, mut record: Record) -> io::Result<()> {
    let changes = change(pass, &mut record, |environment| environment.server = Some(server.clone()))?;
    kubelet::restart(pass, &changes, record).await
}

/// Gives the kubelet this address in place of the one of its family, and a new second one if it needs that too.
pub async fn change_address(pass: &mut Pass, new: IpAddr) -> io::Result<()> {
    let mut record = pass.record();
    let is_second = record.second_address.is_some_and(|second| Family::of(second) == Family::of(new));
    let Some(address) =
        (if is_second { pass.facts.address.clone() } else { pass.facts.machine.address(new).cloned() })
    else {
        return Ok(());
    };
    let (ip, second) = (
        address.ip,
        record.second_address.map(|old| pass.facts.second_address.as_ref().map_or(old, |new| new.ip)),
    );
    let changes = change(pass, &mut record, |environment| {
        (environment.address, environment.second_address) = (Some(address), second)
    })?;
    record.first_address = record.first_address.or(record.address).filter(|first| *first != ip);
    let record = Record { address: Some(ip), second_address: second, ..record };
    // Only the record lacks it. While that cannot be written, each pass would restart the kubelet.
    if changes.is_empty() && pass.facts.kubelet_process.is_some() {
        pass.save(record.clone())?;
        // Such a kubelet finds its new address by itself.
        if pass.addresses.automatic.is_some() {
            return Ok(());
        }
    }
    kubelet::restart(pass, &changes, record).await
}

/// Renders what was applied once more, with one thing changed. Whatever else is pending stays so.
fn change(pass: &Pass, record: &mut Record, edit: impl FnOnce(&mut Environment)) -> io::Result<Changes> {
    // Where Muster did not note what it applied, the settings are the best guess.
    let address = record.address.map(|ip| NodeAddress { ip, interface: String::new() });
    let guess = || Inputs::new(&pass.loaded, Environment { address, ..Environment::default() });
    let applied = record.applied.clone().unwrap_or_else(guess);
    let mut wanted = applied.clone();
    edit(&mut wanted.environment);
    let baseline = if record.applied.is_some() { Baseline::Recorded } else { Baseline::Guessed };
    let changes = render(pass, &wanted).update(&pass.host, &render(pass, &applied), baseline)?;
    if let Some(applied) = &mut record.applied {
        applied.environment = Environment { server: None, ..wanted.environment };
    }
    Ok(changes)
}
