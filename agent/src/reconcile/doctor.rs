//! Runs every check, with whatever the cluster will tell.

use futures_util::future::join_all;

use super::memory::Memory;
use super::observe::Pass;
use crate::checks::{self, Check, Survey, Verdict};
use crate::decide::{is_disowned, node_name};
use crate::kube::Client;
use crate::model::{Endpoint, Question};

impl Pass {
    pub(super) async fn examine(mut self, memory: &mut Memory) -> Vec<Check> {
        let (endpoints, trust) = self.sought();
        let mut by_endpoint =
            join_all(endpoints.iter().map(|one| checks::endpoint(self.distro, one, &trust, self.token())))
                .await
                .concat();
        if self.facts.state.server.is_some() && !is_disowned(&self.facts) {
            self.answer(&Question::Standing, memory).await;
        }
        if by_endpoint.iter().any(|check| check.name == "certificate-names" && check.result == Verdict::Pass)
        {
            self.answer(&Question::Cluster, memory).await;
        }
        if self.facts.address.is_none() {
            self.set_address(
                self.choose_address(&endpoints.iter().filter_map(Endpoint::ip).collect::<Vec<_>>()),
            );
        }
        // Tokens expire, and a joined node needs none until it is repaired.
        for check in
            by_endpoint.iter_mut().filter(|check| check.name == "token" && check.result == Verdict::Fail)
        {
            check.result = if self.member().is_some() { Verdict::Warn } else { Verdict::Fail };
        }
        let mut all = vec![
            self.config_check(&endpoints),
            checks::name(node_name(&self.settings, &self.facts)),
            checks::address(&self.settings, self.facts.address.as_ref()),
        ];
        all.extend(by_endpoint);
        all.extend(self.host_checks().await);
        all
    }

    fn config_check(&self, endpoints: &[Endpoint]) -> Check {
        let fail = |message, next| Check::new("config", Verdict::Fail, message, next);
        let awaited = self.settings.wait_for_files.iter().find(|path| !self.host.path(path).exists());
        let unjoined = self.distro.k3s().zip(self.unit.as_ref().ok()).filter(|_| self.member().is_none());
        let overridden =
            unjoined.and_then(|(k3s, unit)| k3s.refuse_overrides(&self.host, unit.command()).err());
        match (
            self.settings
                .incomplete
                .as_ref()
                .or(self.blindness.as_ref())
                .or(self.facts.unreadable_record.as_ref())
                .or(overridden.as_ref()),
            awaited,
        ) {
            (Some(problem), _) => Check::failed("config", problem),
            _ if endpoints.is_empty() => {
                fail("no server is configured, and none was discovered".to_owned(), "set server")
            }
            _ if self.member().is_some() => Check::pass("config", "the settings are valid"),
            (_, Some(path)) => fail(format!("{} does not exist yet", path.display()), "see wait-for-files"),
            _ if self.token().is_none() => {
                fail("a join needs a token and a pin".to_owned(), "set token-file and ca-cert-hash")
            }
            _ => Check::pass("config", "the settings are valid"),
        }
    }

    async fn host_checks(&self) -> Vec<Check> {
        let with_token = || {
            let cluster = self
                .facts
                .cluster
                .iter()
                .flatten()
                .find(|cluster| cluster.obstacle.is_none() && self.distro.k3s().is_none())?;
            Client::with_token(&cluster.server, &cluster.ca, self.token()?).ok()
        };
        let survey =
            Survey::take(&self.host, self.distro, &self.settings, self.unit.as_ref().ok(), None).await;
        let (mut kubelet_config, mut server_version) = (None, None);
        if let Some(client) = self.member().map(|(client, _)| client.clone()).or_else(with_token) {
            kubelet_config = self.distro.published_config(&client).await.ok().map(|published| {
                self.distro.kubelet_config(&self.host, published, &self.settings, survey.cgroup_driver())
            });
            server_version = client.version().await.ok();
        }
        checks::host_checks(&self.subject(&survey, kubelet_config.as_ref(), server_version.as_deref()))
    }
}
