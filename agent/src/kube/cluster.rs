//! What a cluster says about itself.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{ApiError, Client};
use crate::model::Endpoint;

impl Client {
    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ApiError> {
        text(&self.get::<Value>("/version").await?["gitVersion"])
    }

    /// One key of a ConfigMap in `kube-system`.
    pub async fn system_config(&self, name: &str, key: &str) -> Result<String, ApiError> {
        let map: Value = self.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}")).await?;
        text(&map["data"][key])
    }

    /// The decoded entries of a Secret in `kube-system`.
    pub async fn system_secret(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>, ApiError> {
        let secret: Value = self.get(&format!("/api/v1/namespaces/kube-system/secrets/{name}")).await?;
        let decode = |(key, value): (&String, &Value)| {
            Some((key.clone(), BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).ok()?))
        };
        let decoded = secret["data"].as_object().and_then(|data| data.iter().map(decode).collect());
        decoded.ok_or_else(ApiError::garbled)
    }

    /// Each API server's own address. A node may read Endpoints, but not EndpointSlices.
    pub async fn control_planes(&self) -> Result<Vec<Endpoint>, ApiError> {
        let endpoints: Value = self.get("/api/v1/namespaces/default/endpoints/kubernetes").await?;
        let mut found = Vec::new();
        for subset in endpoints["subsets"].as_array().into_iter().flatten() {
            let endpoint = |address: &Value| {
                let ip: IpAddr = address["ip"].as_str()?.parse().ok()?;
                let port = subset["ports"][0]["port"].as_u64()?.try_into().ok()?;
                SocketAddr::new(ip, port).to_string().parse::<Endpoint>().ok()
            };
            found.extend(subset["addresses"].as_array().into_iter().flatten().filter_map(endpoint));
        }
        Ok(found)
    }
}

fn text(value: &Value) -> Result<String, ApiError> {
    value.as_str().map(str::to_owned).ok_or_else(ApiError::garbled)
}
