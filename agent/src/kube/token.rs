//! Makes a bootstrap token, as `kubeadm token create` does.

use std::time::{Duration, SystemTime};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{ApiError, CLUSTER_INFO, Client, Kubeconfig};
use crate::model::{CaBundle, Distribution, Endpoint, Secret};
use crate::net::http::Failure;

/// All that a machine needs in order to join.
pub struct Invitation {
    pub server: Endpoint,
    pub ca: CaBundle,
    pub token: Secret,
    /// The token's public half.
    pub id: String,
    /// In RFC 3339.
    pub expires: Option<String>,
}

impl Client {
    /// Without a `lifetime` the token never expires.
    pub async fn invite(&self, lifetime: Option<Duration>) -> Result<Invitation, ApiError> {
        // An administrator may come through a tunnel or proxy, so the cluster is asked how nodes see it.
        let reply = self.fetch(CLUSTER_INFO).await?;
        let info: Value = ApiError::decode(&reply)?;
        let (public, ca) = Kubeconfig::published(info["data"]["kubeconfig"].as_str().unwrap_or_default())?;
        let server = if public.is_local_only() { self.endpoint().clone() } else { public };

        // The cluster's clock is the one that ends the token.
        let now = reply.date().unwrap_or_else(SystemTime::now);
        let end = lifetime.map(|lifetime| now + lifetime);
        let (id, token) = self.create_token(Distribution::Kubeadm, end).await?;
        Ok(Invitation { server, ca, token, id, expires: end.map(rfc3339).transpose()? })
    }

    /// The id and the whole of a new token, with the group and usages of the distribution's own.
    pub async fn create_token(
        &self,
        distribution: Distribution,
        end: Option<SystemTime>,
    ) -> Result<(String, Secret), ApiError> {
        let group = match distribution {
            Distribution::Talos => "system:bootstrappers:nodes".to_owned(),
            _ => format!("system:bootstrappers:{distribution}:default-node-token"),
        };
        let (id, secret) = (random_word(6)?, random_word(16)?);
        let mut data = json!({
            "token-id": id,
            "token-secret": secret,
            "description": "Made by muster-agent",
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": group,
        });
        if distribution != Distribution::Talos {
            data["usage-bootstrap-signing"] = "true".into();
        }
        if let Some(end) = end {
            data["expiration"] = rfc3339(end)?.into();
        }
        let object = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": data,
        });
        self.create::<IgnoredAny>("/api/v1/namespaces/kube-system/secrets", &object).await?;
        let token = Secret::new(format!("{id}.{secret}"));
        Ok((id, token))
    }
}

/// `to_string` would panic on a year past 9999.
fn rfc3339(time: SystemTime) -> Result<String, ApiError> {
    use std::fmt::Write;
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).map_err(|_| ApiError::garbled())?;
    Ok(text)
}

fn random_word(length: usize) -> Result<String, Failure> {
    let mut word = String::new();
    while word.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte)
            .map_err(|_| Failure::Garbled("this host gives no random numbers".into()))?;
        // Values past the 36 digits are drawn again, so that none is likelier than another.
        word.extend(char::from_digit(u32::from(byte[0] % 64), 36));
    }
    Ok(word)
}
