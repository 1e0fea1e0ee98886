//! Reads what an earlier join left, whoever made it and however far it got.

use std::io;
use std::path::Path;

use super::{BOOTSTRAP_KUBECONFIG, CA, CONFIG, FLAGS, IDENTITY, KUBECONFIG};
use crate::distro::{Inspection, PODS};
use crate::host::Host;
use crate::kube::{Kubeconfig, KubeconfigError, NodeCertificate};
use crate::model::{CaBundle, Credentials, LocalState, Secret};
use crate::net::tls;

pub const SITE_FLAGS: [&str; 3] =
    ["/etc/default/kubelet", "/etc/sysconfig/kubelet", "/etc/kubernetes/kubelet.env"];

pub fn inspect(host: &Host) -> io::Result<Inspection> {
    let mut state = leavings(host)?;
    let damaged_ca = state.ca.is_none() && host.exists(CA)?;
    let mut server_name = None;
    let identity = match credentials(host, &mut state, &mut server_name) {
        Ok(_) if damaged_ca => Err(Credentials::Corrupt(format!("{CA} is damaged"))),
        Ok(identity) => Ok(identity),
        Err(KubeconfigError::Missing(_)) => Err(Credentials::Missing),
        Err(KubeconfigError::Damaged(cause)) => Err(Credentials::Corrupt(format!("{KUBECONFIG}: {cause}"))),
        Err(KubeconfigError::Unreadable(error)) => return Err(error),
    };
    let identity = identity.map_err(|fault| state.credentials = fault).ok();
    Ok(Inspection { state, identity, server_name, local_server: None })
}

/// What can be told without the kubeconfig.
fn leavings(host: &Host) -> io::Result<LocalState> {
    let mut present = !host.list(PODS)?.is_empty();
    for path in [KUBECONFIG, BOOTSTRAP_KUBECONFIG, IDENTITY] {
        present |= host.exists(path)?;
    }
    // With its key, the CA was put there for a control plane's join.
    present |= host.exists(CA)? && !host.exists(Path::new(CA).with_extension("key"))?;
    let flags = host.read_text(FLAGS)?.unwrap_or_default();
    let flags_whole = flags.trim_end().ends_with('"');
    let flagged_name = name_in(&flags).filter(|_| flags_whole);
    // A site's own flags come later on the command line, and win.
    let sites_name = SITE_FLAGS.iter().find_map(|path| name_in(&host.read_value(path)?));
    let certified_name =
        host.read(IDENTITY)?.and_then(|pem| NodeCertificate::parse(&pem)).map(|certificate| certificate.name);
    Ok(LocalState {
        present,
        configured: flags_whole && host.read(CONFIG)?.is_some_and(|config| !config.is_empty()),
        name: certified_name.or(sites_name.filter(|_| present)).or(flagged_name),
        ca: host.read(CA)?.and_then(|pem| CaBundle::from_pem(&pem).ok()),
        ..LocalState::default()
    })
}

fn name_in(flags: &str) -> Option<String> {
    let lines = flags.lines().filter(|line| !line.trim_start().starts_with('#'));
    let (_, rest) = lines.filter_map(|line| line.rsplit_once("--hostname-override")).next_back()?;
    rest.split([' ', '=', '"', '\'']).find(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Fills in what the kubeconfig says, as far as it can be read.
fn credentials(
    host: &Host,
    state: &mut LocalState,
    server_name: &mut Option<String>,
) -> Result<Secret, KubeconfigError> {
    let bytes = host.read(KUBECONFIG)?.ok_or_else(|| KubeconfigError::Missing(KUBECONFIG.to_owned()))?;
    let kubeconfig = Kubeconfig::parse(&bytes, Path::new("/etc/kubernetes"))?;
    if kubeconfig.certificate.is_none() && (kubeconfig.uses_plugin || kubeconfig.token.is_some()) {
        let cause = format!("{KUBECONFIG} uses no client certificate, so another tool manages it");
        return Err(io::Error::other(cause).into());
    }
    (state.server, *server_name) = (Some(kubeconfig.server.clone()), kubeconfig.server_name.clone());
    let ca = state.ca.insert(kubeconfig.load_ca(|path| host.read(path))?);
    let identity = kubeconfig.load_identity(|path| host.read(path))?;
    tls::verified(ca, Some(&identity)).map_err(KubeconfigError::Damaged)?;
    let no_node = || KubeconfigError::Damaged("its client certificate is not a node's".to_owned());
    let certificate = NodeCertificate::parse(identity.expose().as_bytes()).ok_or_else(no_node)?;
    (state.credentials, state.name) = (certificate.credentials(), Some(certificate.name));
    Ok(identity)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, date_time_ymd};

    use super::super::credentials;
    use super::*;
    use crate::testing::{TestCa, TestHost};

    fn inspect(host: &Host) -> Inspection {
        super::inspect(host).unwrap_or_else(Inspection::from)
    }

    fn joined(expiry_year: i32) -> TestHost {
        let (test, ca) = (TestHost::new(), TestCa::new());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "system:node:w1");
        params.not_after = date_time_ymd(expiry_year, 1, 1);
        let identity = Secret::new(ca.issue(&params));
        let files = credentials::files(&test.host, &"10.0.0.100".parse().unwrap(), &ca.bundle(), &identity);
        test.host.apply(&files.unwrap()).unwrap();
        test
    }

    #[test]
    fn what_a_join_writes_reads_back() {
        let state = inspect(&joined(2999).host).state;
        assert_eq!((state.credentials, state.name.unwrap()), (Credentials::Usable, "w1".to_owned()));
        assert_eq!(state.server.unwrap().to_string(), "https://10.0.0.100:6443");
        assert_eq!(inspect(&joined(2020).host).state.credentials, Credentials::Expired);
        assert!(!inspect(&TestHost::new().host).state.present);
    }

    #[test]
    fn a_file_cut_anywhere_is_damage_and_hides_neither_name_nor_ca() {
        let test = joined(2999);
        let ca = inspect(&test.host).state.ca;
        for path in [IDENTITY, KUBECONFIG, CA] {
            let whole = test.host.read(path).unwrap().unwrap();
            for length in (0..whole.len() - 10).step_by(7) {
                test.put(path, &whole[..length]);
                let state = inspect(&test.host).state;
                assert!(
                    matches!(state.credentials, Credentials::Corrupt(_) | Credentials::Missing),
                    "{path} at {length}"
                );
                assert!(state.name.is_none_or(|name| name == "w1") && state.ca == ca, "{path} at {length}");
            }
            test.put(path, whole);
        }
    }

    #[test]
    fn what_cannot_be_read_is_unknown_and_not_missing() {
        let test = TestHost::new();
        test.put(format!("{KUBECONFIG}/a-directory"), "");
        assert!(matches!(inspect(&test.host).state.credentials, Credentials::Unknown(_)));
    }
}
