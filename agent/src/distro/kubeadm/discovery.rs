//! Finds a cluster's CA through `cluster-info`. A secret goes only to a server that has proved a pinned CA.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;

use super::token::{NEW_TOKEN, try_token};
use crate::distro::{Contact, untrusted_ca};
use crate::kube::{ApiError, CLUSTER_INFO, Client, Kubeconfig, clock_skew};
use crate::model::{CaBundle, Endpoint, Problem, Reason, Secret, Trust};
use crate::net::http::{Failure, PASS_TLS_THROUGH, Reply};

struct ClusterInfo {
    data: BTreeMap<String, String>,
    server: Endpoint,
    ca: CaBundle,
}

/// Asks the endpoint which CA it claims, checks that against `trust`, and has it prove the claim.
pub async fn contact(endpoint: &Endpoint, trust: &Trust, token: Option<&Secret>) -> Result<Contact, Problem> {
    let failed = |error: ApiError| error.problem(endpoint);
    let client = match trust {
        Trust::Ca(ca) => Client::new(endpoint, ca, None),
        _ => Client::unverified(endpoint),
    };
    let client = client.map_err(failed)?;
    let reply = client.fetch(CLUSTER_INFO).await.map_err(failed)?;
    let anchors = match trust {
        Trust::Ca(ca) => ca.clone(),
        _ => {
            let claimed = ClusterInfo::from(&reply).map_err(|error| unpublished(endpoint, &error))?;
            trusted_part(endpoint, claimed.ca, trust)?
        }
    };
    // First, since a wrong clock makes the proof fail with less to say.
    clock_skew(reply.date()).map_or(Ok(()), Err)?;
    if !matches!(trust, Trust::Ca(_)) {
        client.verify_answers(&anchors).map_err(|error| match error {
            ApiError::Transport(Failure::OtherCa) => unproven(endpoint),
            error => failed(error),
        })?;
    }
    let mut contact = Contact::new(endpoint, &reply, anchors);
    match (ClusterInfo::from(&reply), trust) {
        (Ok(info), _) => {
            if !matches!(trust, Trust::Ca(_)) {
                contact.token_problem = token_problem(&info, &contact, trust, token).await;
            }
            if info.ca.shares_a_key_with(&contact.ca) {
                (contact.ca, contact.advertised) = (info.ca, Some(info.server));
            }
        }
        // With the CA in hand, a cluster may keep `cluster-info` to itself.
        (Err(error), Trust::Ca(_)) if matches!(error.code(), Some(401 | 403 | 404)) => {}
        (Err(error), _) => return Err(unpublished(endpoint, &error)),
    }
    Ok(contact)
}

impl ClusterInfo {
    fn from(reply: &Reply) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct ConfigMap {
            data: BTreeMap<String, String>,
        }
        let ConfigMap { data } = ApiError::decode(reply)?;
        let (server, ca) = Kubeconfig::published(data.get("kubeconfig").map_or("", String::as_str))?;
        Ok(Self { data, server, ca })
    }
}

fn trusted_part(endpoint: &Endpoint, claimed: CaBundle, trust: &Trust) -> Result<CaBundle, Problem> {
    if *trust == Trust::FirstUse {
        return Ok(claimed);
    }
    let next = "if `kubeadm token create --print-join-command` shows the same hash, set ca-cert-hash to it; \
                if not, correct the address, or the CA in the ConfigMap kube-public/cluster-info";
    claimed.pinned(&trust.pins()).ok_or_else(|| untrusted_ca(endpoint, &claimed.describe(), trust, next))
}

fn unproven(endpoint: &Endpoint) -> Problem {
    let message =
        format!("the certificate of {endpoint} is not signed by the CA that its cluster-info holds");
    let next = format!("{PASS_TLS_THROUGH}; else correct the CA in the ConfigMap kube-public/cluster-info");
    Problem::new(Reason::CaMismatch, message, next)
}

fn unpublished(endpoint: &Endpoint, error: &ApiError) -> Problem {
    match error.code() {
        Some(401 | 403 | 404) => Problem::new(
            Reason::ServerUnreachable,
            format!("{endpoint} does not publish cluster-info: {error}"),
            "a cluster that is starting soon will; for one that never does, set ca-file in place of the pin",
        ),
        _ => error.problem(endpoint),
    }
}

/// Under a pin the signature vouches for nothing, and a token that has none may work all the same.
async fn token_problem(
    info: &ClusterInfo,
    contact: &Contact,
    trust: &Trust,
    token: Option<&Secret>,
) -> Option<Problem> {
    let (token, problem) = (token?, signature_problem(&info.data, token?)?);
    if *trust == Trust::FirstUse || info.data.contains_key(&signature_key(token)) {
        return Some(problem);
    }
    let refusal = try_token(&contact.endpoint, &contact.ca, token).await.err()?;
    let message =
        format!("the cluster has no token with the id {}: it has expired, or was never made", id_of(token));
    (refusal.reason == Reason::TokenRejected).then(|| Problem::new(refusal.reason, message, NEW_TOKEN))
}

fn id_of(token: &Secret) -> &str {
    token.expose().split_once('.').unwrap_or_default().0
}

fn signature_key(token: &Secret) -> String {
    format!("jws-kubeconfig-{}", id_of(token))
}

/// The cluster signs `cluster-info` with each live token, so a token is checked without being sent.
fn signature_problem(data: &BTreeMap<String, String>, token: &Secret) -> Option<Problem> {
    let (id, secret) = token.expose().split_once('.').unwrap_or_default();
    let content = data.get("kubeconfig").map_or("", String::as_str);
    let message = match data.get(&signature_key(token)) {
        None => format!(
            "the cluster has not signed for a token with the id {id}: it has expired, was never made, \
             is only seconds old, or lacks the usage signing, which it needs without a pin"
        ),
        Some(signature) if is_signed(content, signature, secret) => return None,
        Some(_) => format!("the cluster's token {id} has another secret"),
    };
    Some(Problem::new(Reason::TokenRejected, message, NEW_TOKEN))
}

/// A detached JWS, always taken as HS256 whatever its header says.
fn is_signed(content: &str, jws: &str, secret: &str) -> bool {
    let Some((header, signature)) = jws.split_once("..") else { return false };
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(content));
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    BASE64_URL_SAFE_NO_PAD
        .decode(signature)
        .is_ok_and(|tag| hmac::verify(&key, signed.as_bytes(), &tag).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_binds_token_and_content() {
        let problem = |content: &str, token: &str| {
            let jws = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..jGfh3cAKffhbjQqP1x03VRxdhcDip6Xp1PFxbB0P9vg";
            let data = [("kubeconfig", content), ("jws-kubeconfig-abcdef", jws)];
            let data = data.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            signature_problem(&data, &Secret::new(token)).map(|problem| problem.message)
        };
        assert_eq!(problem("hello\n", "abcdef.0123456789abcdef"), None);
        assert!(problem("hello", "abcdef.0123456789abcdef").is_some());
        assert!(problem("hello\n", "abcdef.0123456789abcde0").unwrap().contains("another secret"));
        assert!(problem("hello\n", "zzzzzz.0123456789abcdef").unwrap().contains("expired"));
    }
}
