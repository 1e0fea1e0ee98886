//! Runs every check, with whatever the cluster will tell.

use futures_util::future::join_all;

use super::locate::{NO_SERVER, Search, token};
use super::memory::Memory;
use super::observe::Pass;
use super::{address, layout, preflight};
use crate::checks::{self, Check, Verdict};
use crate::decide::{is_disowned, node_name};
use crate::kube::Client;
use crate::model::{Cluster, Endpoint, Question, Trust};

pub async fn examine(mut pass: Pass, memory: &mut Memory) -> Vec<Check> {
    let Search { endpoints, trust } = Search::new(&pass.loaded, &pass.facts);
    let reach = |endpoint| checks::reach_endpoint(&*pass.backend, endpoint, &trust, token(&pass.loaded).ok());
    let mut by_endpoint = join_all(endpoints.iter().map(reach)).await.concat();
    if pass.facts.state.server.is_some() && !is_disowned(&pass.facts) {
        pass.answer(&Question::Standing, memory).await;
    }
    if by_endpoint.iter().any(|check| check.name == "certificate-names" && check.result == Verdict::Pass) {
        pass.answer(&Question::Cluster, memory).await;
    }
    let may_send_token = |cluster: &Cluster| cluster.obstacle.is_none() && trust != Trust::FirstUse;
    if let Some(cluster) =
        pass.facts.found_cluster().cloned().filter(|it| may_send_token(it) && pass.member().is_none())
    {
        // The endpoint's checks tell of a failure.
        let _ = layout::learn(&mut pass, &cluster, "", memory).await;
    }
    if pass.addresses == Default::default() {
        let peers: Vec<_> = endpoints.iter().filter_map(Endpoint::ip).collect();
        pass.set_addresses(address::choose(&pass, &peers));
    }
    // Tokens expire, and a joined node needs none until it is repaired.
    let is_needless = |check: &&mut Check| {
        check.name == "token" && check.result == Verdict::Fail && pass.member().is_some()
    };
    by_endpoint.iter_mut().filter(is_needless).for_each(|check| check.result = Verdict::Warn);
    let own = vec![
        config_check(&pass, &endpoints),
        checks::name(node_name(&pass.settings, &pass.facts)),
        preflight::address_check(&pass),
    ];
    [own, by_endpoint, host_checks(&pass).await].concat()
}

fn config_check(pass: &Pass, endpoints: &[Endpoint]) -> Check {
    let to_join = pass.member().is_none();
    let overridden =
        || pass.backend.check_site(&pass.host, pass.unit.as_ref().ok().filter(|_| to_join)?).err();
    let own_fault = pass.host_fault.as_ref().or(pass.facts.unreadable_record.as_ref());
    let invalid = crate::model::Finding::fatal(&pass.settings.kubelet_findings, None);
    let broken = pass.settings.incomplete.as_ref().or(own_fault).or(invalid.as_ref());
    let no_token = token(&pass.loaded).err().filter(|_| pass.loaded.tokenless_issuer().is_none());
    let lacking = preflight::awaited_file(pass).or(no_token).filter(|_| to_join);
    match (broken.cloned().or_else(overridden), lacking) {
        (None, _) if endpoints.is_empty() => Check::fail("config", NO_SERVER, "set server"),
        (Some(problem), _) | (_, Some(problem)) => Check::failed("config", &problem),
        (None, None) => Check::pass("config", "the settings are valid"),
    }
}

async fn host_checks(pass: &Pass) -> Vec<Check> {
    let with_token = || {
        let cluster = pass.facts.found_cluster().filter(|cluster| cluster.obstacle.is_none())?;
        let token = token(&pass.loaded).ok().filter(|_| !pass.facts.quirks().logs_in_at_start)?;
        Client::for_bootstrap(&cluster.server, &cluster.ca, token).ok()
    };
    let survey = preflight::survey(pass, None).await;
    let Some(client) = pass.member().map(|(client, _)| client.clone()).or_else(with_token) else {
        return preflight::checks(pass, &survey, None, None);
    };
    let environment = preflight::environment(pass, &client, &survey, "").await.ok();
    preflight::checks(pass, &survey, environment.as_ref(), client.version().await.ok().as_deref())
}
