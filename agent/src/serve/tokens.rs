//! Keeps what machines join with: one token that the cluster is known to accept, or the service's own right
//! to ask for their certificates.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::Retryable;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::files::Files;
use super::settings::{Admit, Settings};
use crate::kube::{ApiError, Client, Kubeconfig};
use crate::model::{CaBundle, Distribution, Endpoint, Secret, plain_text};
use crate::net::backoff;

const LIFETIME: Duration = Duration::from_secs(30 * 60);
const REPLACED_AFTER: Duration = Duration::from_secs(10 * 60);
const CHECKED_EVERY: Duration = Duration::from_secs(2);
/// A cluster that accepts no bootstrap token must not be flooded with new ones.
const KEPT_AT_LEAST: Duration = Duration::from_secs(30);
const USUAL_KUBECONFIGS: [&str; 3] =
    ["/etc/kubernetes/admin.conf", "/etc/rancher/k3s/k3s.yaml", "/etc/rancher/rke2/rke2.yaml"];

/// How the service reaches the cluster.
pub struct Access {
    client: Client,
    ca: CaBundle,
    server_name: Option<String>,
    distribution: Option<Distribution>,
    admit: Admit,
}

/// What a machine needs in order to join.
pub struct Grant {
    pub distribution: Distribution,
    /// As the service reaches it.
    pub server: Endpoint,
    pub ca: CaBundle,
    /// `None` where the service gets machines their certificates.
    pub token: Option<Token>,
}

pub struct Token {
    /// Its public half.
    pub id: String,
    pub secret: Secret,
}

struct Minted {
    grant: Arc<Grant>,
    /// Carries the token, if there is one.
    client: Client,
    made: Instant,
}

#[derive(Default)]
pub struct TokenManager {
    access: Option<Access>,
    current: Option<Minted>,
}

impl Access {
    pub fn read(files: &Files, settings: &Settings) -> Result<Self, String> {
        let exists = |path: &PathBuf| !matches!(files.read(path), Ok(None));
        let usual = || USUAL_KUBECONFIGS.map(PathBuf::from).into_iter().find(exists);
        let path = settings.kubeconfig.clone().or_else(usual).ok_or_else(|| {
            format!("kubeconfig: this host has none of {}; set kubeconfig", USUAL_KUBECONFIGS.join(", "))
        })?;
        let bytes = files.require("kubeconfig", &path)?;
        let read = || -> anyhow::Result<Self> {
            let config = Kubeconfig::parse(&bytes, path.parent().unwrap_or(Path::new("")))?;
            let ca = config.load_ca(|path| files.read(path))?;
            let client = config.client(&ca, |path| files.read(path))?;
            let distribution = settings.node.distribution();
            Ok(Self { client, ca, server_name: config.server_name, distribution, admit: settings.admit })
        };
        read().map_err(|cause| format!("kubeconfig: {}: {cause}", path.display()))
    }

    async fn mint(&self) -> Result<Minted, ApiError> {
        let reply = self.client.fetch("/version").await?;
        let version: Value = ApiError::decode(&reply)?;
        let distribution =
            self.distribution.unwrap_or_else(|| detect(version["gitVersion"].as_str().unwrap_or_default()));
        let (server, ca) = (self.client.endpoint().clone(), self.ca.clone());
        // The agents of k3s and RKE2 cannot do without a token.
        if self.admit == Admit::Identity && !distribution.is_rancher() {
            if !self.client.may_request_for_nodes().await? {
                let message = "the service may not ask for nodes' certificates".to_owned();
                return Err(ApiError::Status { code: 403, message, retry_after: None });
            }
            let grant = Arc::new(Grant { distribution, server, ca, token: None });
            return Ok(Minted { grant, client: self.client.clone(), made: Instant::now() });
        }
        // The cluster's clock is the one that ends the token.
        let end = reply.date().unwrap_or_else(SystemTime::now) + LIFETIME;
        let (id, secret) = self.client.create_token(distribution, Some(end)).await?;
        tracing::info!("made the token {id} for {distribution}");
        let client = Client::named_with_token(&server, &ca, &secret, self.server_name.as_deref())?;
        let grant = Arc::new(Grant { distribution, server, ca, token: Some(Token { id, secret }) });
        Ok(Minted { grant, client, made: Instant::now() })
    }

    fn explain(&self, error: &ApiError, hint_if_refused: &str) -> String {
        let next = match error.code() {
            Some(401 | 403) => hint_if_refused,
            _ => "check that the control plane is up, and that the kubeconfig is this cluster's",
        };
        plain_text(&format!("{}: {error}; {next}", self.client.endpoint()))
    }
}

/// Talos does not mark its version.
fn detect(version: &str) -> Distribution {
    match version.split_once('+') {
        Some((_, build)) if build.starts_with("k3s") => Distribution::K3s,
        Some((_, build)) if build.starts_with("rke2") => Distribution::Rke2,
        _ => Distribution::Kubeadm,
    }
}

impl TokenManager {
    /// With the service's own rights.
    pub fn client(&self) -> Option<Client> {
        self.access.as_ref().map(|access| access.client.clone())
    }
    /// Takes up the kubeconfig as it was just read, unless it is broken.
    pub fn set_access(&mut self, read: Result<Access, String>) -> Result<(), String> {
        let new = read?;
        let is_same_cluster = self.access.as_ref().is_some_and(|old| {
            (&old.ca, old.client.endpoint(), &old.server_name, old.distribution, old.admit)
                == (&new.ca, new.client.endpoint(), &new.server_name, new.distribution, new.admit)
        });
        // One without a token has the old credentials.
        self.current.take_if(|current| !is_same_cluster || current.grant.token.is_none());
        self.access = Some(new);
        Ok(())
    }

    pub async fn run(&mut self, shared: &Shared) -> Infallible {
        loop {
            let grant = self.live_grant().await;
            let before = std::mem::replace(&mut shared.lock().grant, grant.clone());
            if before.as_ref().err() != grant.as_ref().err() {
                match grant {
                    Ok(grant) => match &grant.token {
                        Some(token) => tracing::info!("{} accepts the token {}", grant.server, token.id),
                        None => {
                            tracing::info!("{} lets the service ask for nodes' certificates", grant.server)
                        }
                    },
                    Err(cause) => tracing::warn!("warning: {}: {cause}", shared.lock().lack()),
                }
                shared.lock().tell_systemd();
            }
            sleep(CHECKED_EVERY).await;
        }
    }

    /// Tries the token each time: it goes with a rebuilt cluster, or when somebody deletes it.
    pub async fn live_grant(&mut self) -> Result<Arc<Grant>, String> {
        const ENABLE: &str = "see that the API server has --enable-bootstrap-token-auth";
        let access = self.access.as_ref().ok_or("there is no usable kubeconfig")?;
        let permit = match access.admit {
            Admit::Token => "the kubeconfig's user must be known, and may create Secrets in kube-system",
            Admit::Identity => "the kubeconfig's user needs rbac-identity.yaml, or on k3s and RKE2 rbac.yaml",
        };
        if let Some(current) = self.current.as_ref().filter(|current| current.made.elapsed() < REPLACED_AFTER)
        {
            match current.client.version().await {
                Ok(_) => return Ok(current.grant.clone()),
                Err(error) if error.code() == Some(401) && current.made.elapsed() > KEPT_AT_LEAST => {}
                Err(error) if current.grant.token.is_none() => return Err(access.explain(&error, permit)),
                Err(error) => return Err(access.explain(&error, ENABLE)),
            }
        }
        let current =
            self.current.insert(access.mint().await.map_err(|error| access.explain(&error, permit))?);
        // The API server learns of a new Secret through a watch.
        let accepted = (|| current.client.version())
            .retry(backoff::every(Duration::from_millis(100)))
            .when(|error| error.code() == Some(401) && current.made.elapsed() < CHECKED_EVERY);
        accepted.await.map(|_| current.grant.clone()).map_err(|error| access.explain(&error, ENABLE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_tells_k3s_and_rke2() {
        let found = ["v1.34.3+k3s1", "v1.34.3+rke2r1", "v1.34.3"].map(detect);
        assert_eq!(found, [Distribution::K3s, Distribution::Rke2, Distribution::Kubeadm]);
    }
}
