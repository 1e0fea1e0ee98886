//! Gets a bound machine the certificate for its name. The cluster would sign any name, so this check is the only one.

use super::request::NodeRequest;
use super::signing;
use crate::kube::{CertificateRequest, Client, Issued};
use crate::model::{SigningAnswer, SigningRequest, plain_text};
use crate::serve::{Shared, one_line};

/// The request to pass on, or why there is none.
pub fn check(body: &[u8], name: &str) -> Result<CertificateRequest, String> {
    let SigningRequest { request } =
        serde_json::from_slice(body).map_err(|_| "it sent no certificate request")?;
    let unfit = |cause: &str| format!("its certificate request is refused: {cause}");
    match NodeRequest::parse(&request.0).map_err(unfit)? {
        NodeRequest { node, .. } if node != name => Err(format!(
            "it is bound to the name {name}, and asked for a certificate for {}",
            one_line(&node, 64)
        )),
        NodeRequest { dns_names, addresses, .. } if !dns_names.is_empty() || !addresses.is_empty() => {
            Err(unfit("it has alternative names"))
        }
        _ => Ok(CertificateRequest::passed_on(&request.0)),
    }
}

pub async fn submit(
    shared: &Shared,
    client: &Client,
    node: &str,
    mut request: CertificateRequest,
) -> SigningAnswer {
    let (submitted, object) =
        (signing::submit(shared, client, node, &mut request).await, &request.object_name);
    let (state, next) = match submitted {
        Ok(Issued::Identity(certificate)) => {
            return SigningAnswer::Issued { certificate: certificate.expose().to_owned() };
        }
        Ok(Issued::Pending) => {
            ("is not signed yet".to_owned(), "see that the controller manager runs".to_owned())
        }
        Ok(Issued::Denied(why)) => {
            (format!("was refused: {why}"), format!("fix the cause, then run `kubectl delete csr {object}`"))
        }
        Err(error) => (
            format!("cannot be submitted by the config service: {error}"),
            "check the control plane, and the service's rights".to_owned(),
        ),
    };
    SigningAnswer::Pending { message: plain_text(&format!("the certificate request {object} {state}")), next }
}
