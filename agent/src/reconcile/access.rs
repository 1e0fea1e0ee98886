//! Asks the kubelet's own cluster what it makes of the kubelet's credentials.

use std::io;

use super::memory::Memory;
use super::observe::Pass;
use crate::decide::{known_ca, own_record, own_server, present_name, renews_unregistered};
use crate::distro::Inspection;
use crate::kube::{ApiError, Client, NodeWatch};
use crate::model::{Access, Balancing, Endpoint, Facts, Lease, Registration};
use crate::net::http::Failure;

/// With the client that was accepted, if one was.
pub async fn ask(pass: &Pass, memory: &mut Memory) -> (Access, Option<Client>) {
    let Pass { backend, facts, inspection, .. } = pass;
    // With damaged credentials the request is anonymous, and still shows whose cluster is there.
    let name = facts.state.name.as_deref().or(present_name(facts));
    let (Some(server), Some(name), Some(ca)) = (own_server(facts), name, known_ca(facts)) else {
        return (Access::Unclear(io::Error::other("the kubelet's kubeconfig is incomplete").into()), None);
    };
    let key = (server.clone(), name.to_owned(), ca.clone());
    let watch = memory.watch.take().filter(|(opened_for, watch)| *opened_for == key && watch.is_live());
    let Inspection { identity, server_name, local_server, .. } = inspection;
    let ask = async {
        let lease_at = async |server: &Endpoint| {
            // A new client each pass, so that a name is resolved anew.
            let client = backend.client(server, ca, identity.as_ref(), server_name.as_deref())?;
            Ok::<_, ApiError>((client.lease(name).await?, client))
        };
        // Until the unit has started its own balancer, where the join found the API.
        let found = own_record(facts).filter(|_| facts.quirks().balancing == Balancing::BuiltIn);
        let found = found.and_then(|record| record.control_planes.first());
        let (lease, client) = match (lease_at(server).await, local_server.as_ref().or(found)) {
            (Err(error), Some(other)) if error.is_absence() => lease_at(other).await.or(Err(error))?,
            (answer, _) => answer?,
        };
        let watch = match watch {
            Some((_, watch)) if may_lag(facts, &lease, &watch) => {
                // Only the old watch can tell how a Node was when it was deleted.
                Some(client.node(name).await?).filter(|fresh| fresh.node.is_some()).unwrap_or(watch)
            }
            Some((_, watch)) => watch,
            None => client.node(name).await?,
        };
        Ok::<_, ApiError>((client, lease, watch))
    };
    let answer = ask.await;
    let error = answer.as_ref().err();
    let is_anonymous = identity.is_none();
    let is_refusal =
        |error: &ApiError| error.code() == Some(401) || (is_anonymous && error.code() == Some(403));
    let refused_for = memory.refused.observe(error.is_some_and(is_refusal));
    let silent_for = memory.silent.observe(error.is_some_and(ApiError::is_silence));
    let access = match answer {
        Ok(_) if is_anonymous => Access::Refused(refused_for),
        Ok((client, lease, watch)) => {
            let last_seen = own_record(facts).and_then(|record| record.last_seen.as_ref());
            let since = last_seen
                .filter(|seen| seen.boot_id == facts.machine.boot_id)
                .and_then(|seen| memory.lost_version.as_deref().or(seen.version.as_deref()));
            let deleted = match (&watch.node, &watch.deleted, since) {
                (None, None, Some(since)) => client.deletion_since(name, since).await,
                _ => watch.deleted.clone(),
            };
            let (node, version) = (watch.node.clone(), watch.version().to_owned());
            memory.watch = Some((key, watch));
            let registration = Box::new(Registration { node, lease, deleted, version });
            return (Access::Accepted(registration), Some(client));
        }
        Err(error) if is_refusal(&error) => Access::Refused(refused_for),
        Err(ApiError::Transport(Failure::OtherCa)) => Access::OtherCa,
        Err(error) if error.is_silence() => Access::Silent(silent_for, error.problem(server)),
        Err(error) => Access::Unclear(error.problem(server)),
    };
    (access, None)
}

/// The Lease was read just now, but news of the Node may be unread, or held up on its way.
fn may_lag(facts: &Facts, lease: &Option<Lease>, watch: &NodeWatch) -> bool {
    let (node, lease) = (watch.node.clone(), lease.clone());
    renews_unregistered(facts, &Registration { node, lease, ..Registration::default() })
}
