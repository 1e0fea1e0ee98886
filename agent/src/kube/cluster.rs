//! What a cluster says about itself.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::field;
use super::{ApiError, Client};
use crate::model::Endpoint;

pub(crate) const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

impl Client {
    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ApiError> {
        text(&self.get::<Value>("/version").await?["gitVersion"])
    }

    /// One key of a ConfigMap in `kube-system`.
    pub async fn system_config(&self, name: &str, key: &str) -> Result<String, ApiError> {
        let map: Value = self.get(&format!("{CONFIG_MAPS}/{name}")).await?;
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

    /// The endpoint that the cluster gives to joining nodes, if it publishes one.
    pub(crate) async fn published_endpoint(&self) -> Result<Option<Endpoint>, ApiError> {
        match self.get::<Value>(CLUSTER_INFO).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            info => Ok(Some(
                super::Kubeconfig::published(info?["data"]["kubeconfig"].as_str().unwrap_or_default())?.0,
            )),
        }
    }

    /// Where pods reach the API.
    pub(crate) async fn api_service_addresses(&self) -> Result<Vec<String>, ApiError> {
        let service: Value = self.get("/api/v1/namespaces/default/services/kubernetes").await?;
        Ok(field::<Vec<IpAddr>>(&service["spec"]["clusterIPs"]).iter().map(IpAddr::to_string).collect())
    }

    /// The entries and the resource version of a ConfigMap in `kube-system`, if there is one.
    pub(crate) async fn system_entries(
        &self,
        name: &str,
    ) -> Result<(BTreeMap<String, String>, Option<String>), ApiError> {
        match self.get::<Value>(&format!("{CONFIG_MAPS}/{name}")).await {
            Err(error) if error.code() == Some(404) => Ok(Default::default()),
            Err(error) => Err(error),
            Ok(map) => Ok((field(&map["data"]), Some(text(&map["metadata"]["resourceVersion"])?))),
        }
    }

    /// Merges `data` into it, unless it has changed since it was read.
    pub(crate) async fn swap_system_entries(
        &self,
        name: &str,
        version: Option<&str>,
        data: Value,
    ) -> Result<(), ApiError> {
        let map = json!({ "metadata": { "name": name, "resourceVersion": version }, "data": data });
        match version {
            Some(_) => self.patch::<IgnoredAny>(&format!("{CONFIG_MAPS}/{name}"), &map).await.map(drop),
            None => self.create::<IgnoredAny>(CONFIG_MAPS, &map).await.map(drop),
        }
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
