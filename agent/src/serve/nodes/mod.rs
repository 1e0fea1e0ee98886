//! `manage-nodes`: gives each Node the labels and taints of its binding, which a node cannot give itself.

mod patch;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use self::patch::{Change, Wanted};
use super::inventory::Entry;
use super::{RETRY, Service, Shared, now};
use crate::config::{ROLE_LABEL, is_protected_label};
use crate::kube::{ApiError, Client, Collection, NODES};
use crate::model::{self, Settings};

const KEY: &str = "manage-nodes";
const PERIOD: Duration = Duration::from_secs(1);

/// With the settings as they are now. An edit starts it anew, and with it each wait to take something away.
pub async fn keep(shared: &Shared) -> Infallible {
    shared.lock().set_cluster_fault(KEY, None);
    let client = shared.lock().client.clone();
    let Some(client) = client.filter(|_| shared.lock().site.settings.manages_nodes) else {
        return std::future::pending().await;
    };
    let mut surplus = HashMap::new();
    loop {
        let Err(error) = follow(shared, &client, &mut surplus).await;
        shared.wait_after(KEY, error).await;
    }
}

/// `surplus` tells since when each Node has had something that its binding lacks.
async fn follow(
    shared: &Shared,
    client: &Client,
    surplus: &mut HashMap<String, Instant>,
) -> Result<Infallible, ApiError> {
    let mut nodes = Collection::list(client, NODES, "", |node| Some(gist(&node))).await?;
    let mut roles = HashMap::new();
    loop {
        let (changes, mut failure) = (changes(&shared.lock(), &nodes, &mut roles, surplus), None);
        for (name, Change { patch, summary }) in changes {
            match client.merge_into_node(&name, &patch).await {
                Ok(node) => {
                    nodes.take(node);
                    tracing::info!(node = name, "{KEY}: {name}: {summary}");
                    let event = model::Entry::of_change(&format!("{summary} ({KEY})"), false, now());
                    let _ = client.post_change(&name, &event).await;
                }
                // It has changed or gone since, and the watch will say so.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                // One Node that a webhook guards must not hold up the rest.
                Err(error) if error.code().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        shared.lock().set_cluster_fault(KEY, failure.as_ref());
        nodes.follow(if failure.is_some() { RETRY * 6 } else { PERIOD }).await?;
    }
}

fn gist(node: &Value) -> Value {
    let metadata = &node["metadata"];
    json!({ "version": metadata["resourceVersion"], "made": metadata["creationTimestamp"],
        "given": metadata["annotations"][model::Node::TAINTS], "labels": metadata["labels"], "taints": node["spec"]["taints"] })
}

fn changes(
    service: &Service,
    nodes: &Collection,
    roles: &mut HashMap<Option<String>, Settings>,
    surplus: &mut HashMap<String, Instant>,
) -> Vec<(String, Change)> {
    let site = &service.site;
    // If names have slipped by a row, only what the nodes say of themselves shows it.
    let confirmed = service.fleet.confirmed_names(&site.inventory, std::time::Instant::now());
    let (earlier, mut changes) = (std::mem::take(surplus), Vec::new());
    for (name, node) in &nodes.objects {
        let is_followed = |entry: &&Entry| entry.retired.is_none() && !entry.has_lost_row;
        let Some(entry) = site.inventory.named(name).filter(is_followed) else { continue };
        let is_confirmed = confirmed.contains(name.as_str());
        if !is_confirmed && !patch::is_new(node, now()) {
            continue;
        }
        let role = site.settings.role_of(entry);
        if role.is_some_and(|role| !site.settings.node.role_names().contains(&role)) {
            continue;
        }
        let of_role =
            roles.entry(role.map(str::to_owned)).or_insert_with(|| site.settings.node.settings_of(role));
        let mut labels = site.settings.protected_labels.of(role);
        labels.extend(entry.labels.clone().into_iter().filter(|(key, _)| is_protected_label(key)));
        labels.extend(role.map(|role| (format!("{ROLE_LABEL}{role}"), String::new())));
        let wanted = Wanted { labels, taints: &of_role.taints, has_role: role.is_some() };
        let (gentle, whole) = (wanted.change(node, false, now()), wanted.change(node, true, now()));
        let since = (is_confirmed && service.broken_files.is_empty() && whole != gentle)
            .then(|| earlier.get(name).copied().unwrap_or_else(Instant::now));
        surplus.extend(since.map(|since| (name.clone(), since)));
        let is_due = since.is_some_and(|since| since.elapsed() >= of_role.remove_labels_after);
        changes.extend(if is_due { whole } else { gentle }.map(|change| (name.clone(), change)));
    }
    changes
}
