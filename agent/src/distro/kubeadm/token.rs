//! The requests that carry a bootstrap token.

use async_trait::async_trait;

use crate::distro::{Applicant, Issuer};
use crate::kube::{ApiError, CertificateRequest, Client, Issued};
use crate::model::{CaBundle, Endpoint, Problem, Reason, Result, Secret};

pub(super) const NEW_TOKEN: &str = "make one with `kubeadm token create`, and put it in the settings";

pub async fn try_token(endpoint: &Endpoint, ca: &CaBundle, token: &Secret) -> Result<()> {
    let ask = async { Client::for_bootstrap(endpoint, ca, token)?.version().await };
    ask.await.map(drop).map_err(|error| refusal(endpoint, &error))
}

/// Asks for a certificate as a kubelet that bootstraps would.
pub struct BootstrapToken(pub Secret);

#[async_trait]
impl Issuer for BootstrapToken {
    async fn issue(&self, applicant: Applicant<'_>, request: &mut CertificateRequest) -> Result<Secret> {
        let (Self(token), cluster) = (self, applicant.cluster);
        let submit =
            async { request.submit(&Client::for_bootstrap(&cluster.server, &cluster.ca, token)?).await };
        let issued = submit.await.map_err(|error| refusal(&cluster.server, &error))?;
        let object = &request.object_name;
        let (message, next) = match issued {
            Issued::Identity(identity) => return Ok(identity),
            Issued::Pending => (
                "is not signed yet".to_owned(),
                "see that the controller manager runs, or run `kubectl certificate approve",
            ),
            // The same request is asked about again, so that a refusal does not flood the cluster.
            Issued::Denied(why) => {
                (format!("was refused: {why}"), "fix the cause, then run `kubectl delete csr")
            }
        };
        let message = format!("the certificate request {object} {message}");
        Err(Problem::new(Reason::CsrPending, message, format!("{next} {object}`")))
    }
}

/// What the failure of a request that carried the token means.
pub(super) fn refusal(endpoint: &Endpoint, error: &ApiError) -> Problem {
    match error.code() {
        Some(401) => {
            Problem::new(Reason::TokenRejected, format!("{endpoint} does not accept the token"), NEW_TOKEN)
        }
        _ => error.problem(endpoint),
    }
}
