//! `approve-serving-certificates`. A request that is in doubt stays pending: a denial is final, and another
//! approver may know better.

mod rule;

use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};

use self::rule::{ApiServer, Known};
use super::{PendingRequest, Shared, one_line};
use crate::kube::{ApiError, Client, Collection, REQUESTS};
use crate::model::Endpoint;
use crate::net::http::CONNECT_DEADLINE;

const KEY: &str = "approve-serving-certificates";
const SELECTOR: &str = "spec.signerName=kubernetes.io/kubelet-serving";
const PERIOD: Duration = Duration::from_secs(1);
const ADDRESSES_FRESH_FOR: Duration = Duration::from_secs(30);
const MOST_SHOWN: usize = 100;

/// With the settings as they are now.
pub async fn keep(shared: &Shared) -> Infallible {
    shared.lock().set_cluster_fault(KEY, None);
    let client = shared.lock().client.clone();
    let Some(client) = client.filter(|_| shared.lock().site.settings.approves_serving_certificates) else {
        shared.lock().pending_requests.clear();
        return std::future::pending().await;
    };
    loop {
        let Err(error) = follow(shared, &client).await;
        shared.wait_after(KEY, error).await;
    }
}

fn if_pending(request: Value) -> Option<Value> {
    request["status"]["conditions"].as_array().is_none_or(Vec::is_empty).then_some(request)
}

async fn follow(shared: &Shared, client: &Client) -> Result<Infallible, ApiError> {
    let mut requests = Collection::list(client, REQUESTS, SELECTOR, if_pending).await?;
    let (mut api, mut asked_at) = (api_server(shared, client).await?, Instant::now());
    loop {
        if !requests.objects.is_empty() && asked_at.elapsed() > ADDRESSES_FRESH_FOR {
            (api, asked_at) = (api_server(shared, client).await?, Instant::now());
        }
        let mut pending = Vec::new();
        let verdicts: Vec<_> = {
            let service = shared.lock();
            let proved = service.fleet.proved_addresses(std::time::Instant::now()).collect();
            let serves_tokens = !service.grant.as_ref().is_ok_and(|grant| grant.token.is_none());
            let known = Known { api: &api, inventory: &service.site.inventory, proved, serves_tokens };
            requests
                .objects
                .iter()
                .map(|(name, request)| (name.clone(), known.judge(&request["spec"])))
                .collect()
        };
        for (name, verdict) in verdicts {
            let Some(request) = requests.objects.get(&name) else { continue };
            let requester = one_line(request["spec"]["username"].as_str().unwrap_or_default(), 100);
            if let Err(reason) = verdict {
                pending.push(PendingRequest {
                    name: one_line(&name, 253),
                    requester,
                    reason: one_line(&reason, 300),
                });
                continue;
            }
            match client.approve(request.clone(), "Its name and addresses are the node's own").await {
                Ok(()) => {
                    tracing::info!("approved the serving certificate {} of {requester}", one_line(&name, 253))
                }
                // It has changed or gone since, and the watch will say so.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => return Err(error),
            }
            requests.objects.remove(&name);
        }
        pending.truncate(MOST_SHOWN);
        shared.lock().pending_requests = pending;
        shared.lock().set_cluster_fault(KEY, None);
        requests.follow(PERIOD).await?;
    }
}

/// Every name and address by which anything may reach the API.
async fn api_server(shared: &Shared, client: &Client) -> Result<ApiServer, ApiError> {
    let settings = shared.lock().site.settings.clone();
    let mut endpoints = settings.node.settings_of(None).servers;
    endpoints.extend(client.published_endpoint().await?.into_iter().chain([client.endpoint().clone()]));
    let mut shared_addresses: Vec<_> =
        client.api_service_addresses().await?.iter().filter_map(|ip| ip.parse().ok()).collect();
    for endpoint in &endpoints {
        // A name that only the nodes can resolve leaves the rule that an address must be known as the node's.
        let resolved = timeout(CONNECT_DEADLINE, lookup_host((endpoint.host(), endpoint.port()))).await;
        shared_addresses.extend(
            resolved.into_iter().flatten().flatten().map(|address| address.ip()).chain(endpoint.ip()),
        );
    }
    Ok(ApiServer {
        names: endpoints.iter().map(|endpoint| endpoint.host().to_owned()).collect(),
        shared_addresses,
        own_addresses: client.control_planes().await?.iter().filter_map(Endpoint::ip).collect(),
    })
}
