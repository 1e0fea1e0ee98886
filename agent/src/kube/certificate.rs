//! What a node's client certificate says.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::time::ASN1Time;

use crate::model::Credentials;

pub struct NodeCertificate {
    pub name: String,
    expiry: ASN1Time,
}

impl NodeCertificate {
    /// The first certificate in the PEM text, if it is a node's.
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let name =
            certificate.subject().iter_common_name().next()?.as_str().ok()?.strip_prefix("system:node:")?;
        Some(Self { name: name.to_owned(), expiry: certificate.validity().not_after })
    }

    /// In Unix seconds.
    pub(crate) fn end(&self) -> u64 {
        self.expiry.timestamp().try_into().unwrap_or(0)
    }

    pub fn credentials(&self) -> Credentials {
        if self.expiry < ASN1Time::now() { Credentials::Expired } else { Credentials::Usable }
    }
}
