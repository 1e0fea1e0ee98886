//! The supervisor's API: its CA, the token, and the node's certificate.

use std::io;

use aws_lc_rs::hmac;
use itertools::Itertools;
use reqwest::{Method, RequestBuilder};
use rustls::ClientConfig;
use serde::Deserialize;
use serde_json::Value;

use super::{K3s, PASSWORD};
use crate::distro::{Applicant, Contact, Issuer, SERVICE_NAME, untrusted_ca};
use crate::host::Host;
use crate::kube::{ApiError, CertificateRequest, clock_skew};
use crate::model::{
    CaBundle, Cluster, Endpoint, Family, K3sToken, K10Hash, Problem, Reason, Result, Secret, StaleMember,
    Trust,
};
use crate::net::http::{self, Failure, Reply};
use crate::net::tls::{self, Peer};

const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    /// Its node's, a dash and eight characters. Empty until it has started.
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
}

struct Session<'a> {
    http: reqwest::Client,
    endpoint: &'a Endpoint,
}

impl<'a> Session<'a> {
    fn new(endpoint: &'a Endpoint, tls: Result<ClientConfig, String>) -> Result<Self> {
        let http = http::direct_client(tls).map_err(|failure| ApiError::from(failure).problem(endpoint))?;
        Ok(Self { http, endpoint })
    }

    fn request(&self, method: Method, path: &str, login: Option<(&str, &K3sToken)>) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.endpoint));
        match login {
            None => request,
            Some((_, token)) if token.is_bootstrap => request.bearer_auth(token.secret.expose()),
            Some((user, token)) => request.basic_auth(user, Some(token.secret.expose())),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply, ApiError> {
        ApiError::check(http::send(request, LARGEST_ANSWER).await?)
    }

    async fn ca(&self) -> Result<(Reply, CaBundle)> {
        let fetch = async {
            let reply = self.send(self.request(Method::GET, "/cacerts", None)).await?;
            let no_ca = |_| Failure::Garbled("it serves no CA at /cacerts".to_owned());
            let ca = CaBundle::from_pem(&reply.body).map_err(no_ca)?;
            Ok((reply, ca))
        };
        fetch.await.map_err(|error: ApiError| match error.code() {
            Some(401 | 403 | 404) => Problem::new(
                Reason::ServerUnreachable,
                format!("{} is no k3s or RKE2 supervisor: {error}", self.endpoint),
                "check distribution, and the port: 6443 for k3s, 9345 for RKE2",
            ),
            _ => self.problem(&error),
        })
    }

    fn problem(&self, error: &ApiError) -> Problem {
        let problem = error.problem(self.endpoint);
        let (reason, next) = match (error.code(), problem.reason) {
            (Some(401), _) => (
                Reason::TokenRejected,
                "give an agent the server's agent-token file or a new `k3s token create`, and a server its token file",
            ),
            // A wrong token gets 401.
            (Some(403), _) => (
                Reason::ServerUnreachable,
                "a server that is starting refuses bootstrap tokens; if it lasts, check the token",
            ),
            (Some(503), reason) => (reason, "the server is still starting"),
            (_, Reason::CertificateNameMismatch) => {
                (problem.reason, "add this address to every server's tls-san")
            }
            _ => return problem,
        };
        Problem { reason, next: next.to_owned(), ..problem }
    }
}

impl K3s {
    /// A stock agent checks no address against the certificate, so a VIP need not be in `tls-san`
    /// for one. A joining server does.
    fn verified<'a>(self, at: &'a Endpoint, ca: &CaBundle, chain: Option<&CaBundle>) -> Result<Session<'a>> {
        let other_name = (!self.is_server).then_some(SERVICE_NAME);
        Session::new(at, tls::verified_peer(&Peer { ca, chain, other_name }, None))
    }

    pub(super) async fn contact_supervisor(
        self,
        endpoint: &Endpoint,
        trust: &Trust,
        token: Option<&Secret>,
    ) -> Result<Contact> {
        let parsed = token.map(parse).transpose()?;
        let token_hash = parsed.as_ref().and_then(|token| token.hash.as_ref());
        let (reply, claimed) = Session::new(endpoint, tls::unverified())?.ca().await?;
        let anchors = match trust {
            Trust::FirstUse => Some(claimed.clone()),
            Trust::K10(hash) => hash.vouches_for(&reply.body, &claimed),
            Trust::Ca(ca) => Some(ca.clone()),
            Trust::Pins(_) | Trust::Unset => claimed.pinned(&trust.pins()),
        };
        // A token with another hash is another cluster's, whatever else the settings trust.
        let anchors = anchors
            .filter(|_| token_hash.is_none_or(|hash| hash.vouches_for(&reply.body, &claimed).is_some()));
        let anchors = anchors.ok_or_else(|| mismatch(endpoint, trust, &reply.body, &claimed))?;
        clock_skew(reply.date()).map_or(Ok(()), Err)?;
        let (reply, ca) = self.verified(endpoint, &anchors, Some(&claimed))?.ca().await?;
        // The only one that k3s accepts. The token's may be of another certificate in the bundle.
        let hash = K10Hash::of(&reply.body, &ca);
        // On first use the token waits until the CA has been remembered.
        let token_problem = match token.filter(|_| *trust != Trust::FirstUse) {
            Some(token) => self.log_in(endpoint, &ca, token).await.err(),
            None => None,
        };
        // A server that is still starting must not win the race against one that is ready.
        token_problem.clone().filter(|why| why.reason != Reason::TokenRejected).map_or(Ok(()), Err)?;
        let lasting_token = parsed.map(|token| token.pinned_to(&hash, self.user()));
        Ok(Contact { lasting_token, token_problem, ..Contact::new(endpoint, &reply, ca) })
    }

    pub(super) fn user(self) -> &'static str {
        if self.is_server { "server" } else { "node" }
    }

    pub(super) async fn log_in(self, endpoint: &Endpoint, ca: &CaBundle, token: &Secret) -> Result {
        if self.is_server {
            return self.etcd_members(endpoint, ca, token).await.map(drop);
        }
        self.get_as_agent("readyz", endpoint, ca, token).await.map(drop)
    }

    /// Null if the answer is not JSON.
    async fn get_as_agent(
        self,
        route: &str,
        endpoint: &Endpoint,
        ca: &CaBundle,
        token: &Secret,
    ) -> Result<Value> {
        let supervisor = self.verified(endpoint, ca, None)?;
        let path = format!("/v1-{}/{route}", self.product);
        let request = supervisor.request(Method::GET, &path, Some(("node", &parse(token)?)));
        let reply = supervisor.send(request).await.map_err(|error| supervisor.problem(&error))?;
        Ok(serde_json::from_slice(&reply.body).unwrap_or_default())
    }

    pub(super) async fn families(self, cluster: &Cluster, token: &Secret) -> Result<Vec<Family>> {
        let config = self.get_as_agent("config", &cluster.server, &cluster.ca, token).await?;
        let ranges = config["ClusterIPRanges"].as_array().into_iter().flatten();
        Ok(ranges
            .filter_map(|range| Some(Family::of(range["IP"].as_str()?.parse().ok()?)))
            .unique()
            .collect())
    }

    pub(super) async fn listed_api_servers(self, cluster: &Cluster, token: &Secret) -> Result<Vec<Endpoint>> {
        let listed = self.get_as_agent("apiservers", &cluster.server, &cluster.ca, token).await?;
        Ok(listed
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|server| server.as_str()?.parse().ok())
            .collect())
    }

    async fn etcd_members(self, endpoint: &Endpoint, ca: &CaBundle, token: &Secret) -> Result<Vec<Member>> {
        let supervisor = self.verified(endpoint, ca, None)?;
        let request = supervisor.request(Method::GET, "/db/info", Some(("server", &parse(token)?)));
        let info = async { ApiError::decode::<Value>(&supervisor.send(request).await?) };
        let info = info.await.map_err(|error| match error.code() {
            Some(400 | 404) => Problem::new(
                Reason::ControlPlaneFailed,
                format!("{endpoint} has no embedded etcd for a server to join: {error}"),
                "restart the first server with cluster-init",
            ),
            // Without etcd the path is the API server's, which knows no password.
            Some(401) => supervisor.problem(&error).with_next(
                "give a server the token in server/token, not the agent token; the cluster must run on \
                 embedded etcd, not SQLite",
            ),
            _ => supervisor.problem(&error),
        })?;
        let members = info["members"].as_array().into_iter().flatten();
        Ok(members.filter_map(|member| Member::deserialize(member).ok()).collect())
    }

    /// A server whose old member is still listed would exit, and be restarted, for ever.
    pub async fn stale_member(self, applicant: Applicant<'_>, token: &Secret) -> Result<Option<StaleMember>> {
        let Applicant { cluster, name, address, .. } = applicant;
        let members = self.etcd_members(&cluster.server, &cluster.ca, token).await?;
        let is_ours = |url: &String| url.parse::<Endpoint>().is_ok_and(|url| url.ip() == Some(address));
        // One without a name is this server's own unfinished join, which it takes up again.
        let clashing = members.iter().find_map(|member| {
            let (node, _) = member.name.rsplit_once('-').filter(|(_, end)| end.len() == 8)?;
            (node == name || member.peer_urls.iter().any(is_ours)).then_some((member, node))
        });
        let Some((member, node)) = clashing else { return Ok(None) };
        let next =
            format!("if that server is gone, run `kubectl delete node {node}`, which removes its member");
        let message =
            format!("etcd still lists the member {} at {}", member.name, member.peer_urls.join(", "));
        Ok(Some(StaleMember {
            removable_id: None,
            problem: Problem::new(Reason::EtcdMemberStale, message, next),
        }))
    }
}

/// The supervisor signs for whoever has the token and the node's password.
pub(super) struct Login(pub K3s, pub Secret);

#[async_trait::async_trait]
impl Issuer for Login {
    /// The first such request for a name makes the server remember the password.
    async fn issue(&self, applicant: Applicant<'_>, request: &mut CertificateRequest) -> Result<Secret> {
        let Self(k3s, token) = self;
        let Applicant { host, settings, cluster, name, address } = applicant;
        k3s.log_in(&cluster.server, &cluster.ca, token).await?;
        let token = parse(k3s.agent_token(host, settings).as_ref().unwrap_or(token))?;
        let supervisor = k3s.verified(&cluster.server, &cluster.ca, None)?;
        let unwritable = |error: io::Error| Problem::from(error).with_next("see that /etc is writable");
        let keep = |password: &Secret| {
            host.write(PASSWORD, format!("{}\n", password.expose()), 0o600).map_err(unwritable)
        };
        let stored = host.read_text(PASSWORD).map_err(unwritable)?;
        let stored = stored.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Secret::new);
        // A clone with a name of its own must not keep what lets it pose as its original. The new
        // password follows from the old one, so that a kill before it is stored loses nothing.
        let inherited = stored.as_ref().filter(|_| is_renamed_clone(host, name));
        let derived =
            settings.node_password_seed.as_ref().or(inherited).map(|seed| derived_password(seed, name));
        let mut passwords: Vec<_> = derived.into_iter().chain(stored).collect();
        if passwords.is_empty() {
            // On disk before it is sent: a password that only the server knows would lock the name.
            passwords.push(random_password().map_err(unwritable)?);
            passwords.iter().try_for_each(keep)?;
        }
        let path = format!("/v1-{}/client-kubelet.crt", k3s.product);
        for password in &passwords {
            let post = supervisor
                .request(Method::POST, &path, Some(("node", &token)))
                .header(format!("{}-Node-Name", k3s.product), name)
                .header(format!("{}-Node-Password", k3s.product), password.expose())
                .header(format!("{}-Node-IP", k3s.product), address.to_string())
                .body(request.der.clone());
            match supervisor.send(post).await {
                Ok(reply) => {
                    keep(password)?;
                    let pem = String::from_utf8_lossy(&reply.body);
                    // An older server ignores the request, and sends a key of its own.
                    let has_key = pem.contains("PRIVATE KEY");
                    return Ok(if has_key { Secret::new(pem) } else { request.identity(&pem) });
                }
                Err(ApiError::Status { code: 403, message, .. }) if message.contains("password") => {}
                Err(error) => return Err(supervisor.problem(&error)),
            }
        }
        let cause = "this host was re-imaged, or another has its name";
        let message = format!("the cluster knows {name} by another node password: {cause}");
        let next = format!(
            "if another machine has that name, rename this host. If it is gone for good, run `kubectl delete node {name}`, or with no such Node `kubectl -n kube-system \
             delete secret {name}.node-password.{}`; node-password-seed spares you this next time",
            k3s.product
        );
        Err(Problem::new(Reason::NodePasswordRejected, message, next))
    }
}

fn parse(token: &Secret) -> Result<K3sToken> {
    K3sToken::parse(token.expose())
        .map_err(|cause| Problem::new(Reason::InvalidConfig, format!("token: {cause}"), ""))
}

fn mismatch(endpoint: &Endpoint, trust: &Trust, served: &[u8], claimed: &CaBundle) -> Problem {
    let shown = format!("K10{} ({})", K10Hash::of(served, claimed), claimed.describe());
    let next = "if the server's token file starts with that hash, use the whole K10 token; if not, correct the \
                address. A short token needs ca-cert-hash or `trust-on-first-use: true`";
    untrusted_ca(endpoint, &shown, trust, next)
}

fn is_renamed_clone(host: &Host, name: &str) -> bool {
    host.record()
        .ok()
        .flatten()
        .is_some_and(|record| !host.is_own(&record.identity) && record.name.as_deref() != Some(name))
}

/// Nodes that joined with a seed are locked out if this ever changes.
fn derived_password(seed: &Secret, name: &str) -> Secret {
    let key = hmac::Key::new(hmac::HMAC_SHA256, seed.expose().as_bytes());
    let tag = hmac::sign(&key, format!("muster node password {name}").as_bytes());
    Secret::new(hex::encode(&tag.as_ref()[..16]))
}

fn random_password() -> io::Result<Secret> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
    Ok(Secret::new(hex::encode(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_password_that_it_always_gave() {
        // printf 'muster node password w1' | openssl dgst -sha256 -hmac seed
        assert_eq!(derived_password(&Secret::new("seed"), "w1").expose(), "8531d9aca3a0b361f5a1db39aad42d80");
    }
}
