//! Gets the node's certificate from a config service that knows the machine by its identity.

use async_trait::async_trait;

use super::post::post;
use crate::distro::{Applicant, Issuer};
use crate::kube::CertificateRequest;
use crate::model::{Binary, Problem, Reason, ReportTarget, Result, Secret, SigningAnswer, SigningRequest};

pub struct ConfigService(pub ReportTarget);

#[async_trait]
impl Issuer for ConfigService {
    async fn issue(&self, applicant: Applicant<'_>, request: &mut CertificateRequest) -> Result<Secret> {
        let name = applicant.name;
        let failed = |cause: &str| {
            let message = format!("the config service gives no certificate for {name}: {cause}");
            Problem::new(Reason::CsrPending, message, "see this machine in `muster-agent fleet`")
        };
        let reply = post(&self.0, &SigningRequest { request: Binary(request.der.clone()) }).await;
        match serde_json::from_slice(&reply.map_err(|failure| failed(&failure.to_string()))?.body) {
            Ok(SigningAnswer::Issued { certificate }) => Ok(request.identity(&certificate)),
            Ok(SigningAnswer::Pending { message, next }) => {
                Err(Problem::new(Reason::CsrPending, message, next))
            }
            Err(_) => Err(failed("its answer is not understood")),
        }
    }
}
