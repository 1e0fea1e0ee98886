//! Reads what k3s or RKE2 has on this host.

use std::io;
use std::path::Path;

use super::{K3s, OWN_IDENTITY};
use crate::distro::{Inspection, PODS, SERVICE_NAME};
use crate::host::Host;
use crate::kube::{Kubeconfig, NodeCertificate};
use crate::model::{CaBundle, Credentials, LocalState, Secret};
use crate::net::tls;

impl K3s {
    pub(super) fn read_state(self, host: &Host) -> io::Result<Inspection> {
        let certificate = host.read_text(self.agent_file("client-kubelet.crt"))?;
        let (key, own) =
            (host.read_text(self.agent_file("client-kubelet.key"))?, host.read_text(OWN_IDENTITY)?);
        let configured = host.exists(self.drop_in())?;
        let present = certificate.is_some() || own.is_some() || configured || !host.list(PODS)?.is_empty();
        let served_ca =
            host.read(self.agent_file("server-ca.crt"))?.and_then(|pem| CaBundle::from_pem(&pem).ok());
        let ca = served_ca.or(host.record()?.filter(|_| own.is_some()).and_then(|record| record.ca));
        let kubeconfig = host.read(self.agent_file("kubelet.kubeconfig"))?;
        let local_server =
            kubeconfig.and_then(|file| Some(Kubeconfig::parse(&file, Path::new("/")).ok()?.server));
        // A founding server has none configured.
        let server = self.configured_server(host)?.or_else(|| local_server.clone());
        let token_hash = self.stored_token(host).and_then(|token| token.hash);
        let mut state = LocalState { present, configured, ca, server, token_hash, ..LocalState::default() };

        // The unit rewrites its pair in place at each start, so ours stands in while that is not whole.
        let theirs = certificate.map(|certificate| format!("{certificate}\n{}", key.unwrap_or_default()));
        let mut identity = None;
        for pem in [theirs, own].into_iter().flatten().map(Secret::new) {
            let read = NodeCertificate::parse(pem.expose().as_bytes());
            state.name = read.as_ref().map(|certificate| certificate.name.clone()).or(state.name);
            let whole = state.server.is_some()
                && state.ca.as_ref().is_some_and(|ca| tls::verified(ca, Some(&pem)).is_ok());
            if let Some(certificate) = read.filter(|_| whole) {
                (state.credentials, identity) = (certificate.credentials(), Some(pem));
                state.renewal_due_by = [Some(certificate.end()), self.end_of_servers_certificates(host)]
                    .into_iter()
                    .flatten()
                    .min();
                break;
            }
            let cause = format!("{}'s certificate, CA or server is damaged or gone", self.product);
            state.credentials = Credentials::Corrupt(cause);
        }
        Ok(Inspection { state, identity, server_name: Some(SERVICE_NAME.to_owned()), local_server })
    }

    /// They are made together and, unlike the kubelet's, renewed only near their end.
    fn end_of_servers_certificates(self, host: &Host) -> Option<u64> {
        let path = self.server_file("tls/serving-kube-apiserver.crt");
        let bundle = CaBundle::from_pem(&self.is_server.then(|| host.read(path).ok())???).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(bundle.certificates().next()?).ok()?;
        certificate.validity().not_after.timestamp().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestCa, TestHost};

    #[test]
    fn a_servers_own_certificates_may_end_before_its_kubelets() {
        let (test, ca, server) = (TestHost::new(), TestCa::new(), K3s { product: "k3s", is_server: true });
        let until = |year| {
            let mut parameters = rcgen::CertificateParams::default();
            parameters.distinguished_name.push(rcgen::DnType::CommonName, "system:node:s1");
            parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
            ca.issue(&parameters)
        };
        test.put(server.agent_file("client-kubelet.crt"), until(2101));
        test.put(server.agent_file("server-ca.crt"), ca.bundle().to_pem());
        test.put(server.drop_in(), "server: https://10.0.0.100:6443");
        test.put("/var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt", until(2100));
        assert_eq!(server.read_state(&test.host).unwrap().state.renewal_due_by, Some(4_102_444_800));
    }
}
