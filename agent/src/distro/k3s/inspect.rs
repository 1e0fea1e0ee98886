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
        let mut state = LocalState { present, configured, ca, server, ..LocalState::default() };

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
                break;
            }
            let cause = format!("{}'s certificate, CA or server is damaged or gone", self.product);
            state.credentials = Credentials::Corrupt(cause);
        }
        Ok(Inspection { state, identity, server_name: Some(SERVICE_NAME.to_owned()), local_server })
    }
}
