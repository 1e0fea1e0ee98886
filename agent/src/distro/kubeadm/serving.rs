//! The kubelet's self-signed serving certificate. Left to make its own, a kubelet spends a fifth of its
//! first start on two RSA keys, and never starts again if their files were left half written.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, date_time_ymd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Map, Value};

use super::{CONFIG, FLAGS};
use crate::distro::{Applicant, Joining};
use crate::host::Host;
use crate::kube::NodeCertificate;
use crate::model::{Credentials, FileChange, yaml};

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
/// Where the kubelet keeps one that the cluster has signed.
pub const SERVING_IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const HOUR: Duration = Duration::from_secs(3600);
/// Where a kubelet is told of a certificate, whose key may then be anywhere.
const SETTINGS: [&str; 4] = [CONFIG, FLAGS, "/etc/default/kubelet", "/etc/sysconfig/kubelet"];
const DROP_INS: &str = "/etc/systemd/system/kubelet.service.d";

/// Nothing if the kubelet has either file, or must choose for itself.
pub fn files(joining: &Joining<'_>) -> io::Result<Vec<FileChange>> {
    let Applicant { host, settings, name, .. } = joining.applicant;
    if joining.credentials_only
        || are_whole(host)?.contains(&true)
        || is_customised(joining.kubelet_config, &settings.kubelet_args)
    {
        return Ok(Vec::new());
    }
    self_signed(name).map_err(io::Error::other)
}

/// So that the kubelet makes a new pair. It would not in place of a site's own.
pub fn clear_if_damaged(host: &Host) -> io::Result<Vec<FileChange>> {
    let settings = SETTINGS.iter().map(PathBuf::from).chain(host.list(DROP_INS)?);
    let mut texts = settings.filter_map(|path| host.read_value(path));
    if are_whole(host)? == [true; 2]
        || texts.any(|text| text.contains("tlsCertFile") || text.contains("tls-cert-file"))
    {
        return Ok(Vec::new());
    }
    let set_aside = |path: &str| {
        let copy =
            host.read_value(path).map(|text| FileChange::write(format!("{path}.old"), text + "\n", 0o600));
        copy.into_iter().chain([FileChange::Remove { path: path.into() }])
    };
    Ok([CERTIFICATE, KEY].into_iter().flat_map(set_aside).collect())
}

pub fn awaits_serving_certificate(host: &Host) -> bool {
    let pem = host.read(SERVING_IDENTITY).ok().flatten().unwrap_or_default();
    if NodeCertificate::parse(&pem)
        .is_some_and(|certificate| certificate.credentials() == Credentials::Usable)
    {
        return false;
    }
    let flags = SETTINGS[1..].iter().map(PathBuf::from).chain(host.list(DROP_INS).unwrap_or_default());
    let flags: String = flags.filter_map(|path| host.read_value(path)).map(|text| text + "\n").collect();
    let lines = flags.lines().filter(|line| !line.trim_start().starts_with('#'));
    let by_flag = lines.filter_map(|line| line.rsplit_once("--rotate-server-certificates")).next_back();
    let configs = [CONFIG.into()].into_iter().chain(host.list(super::files::DROP_INS).unwrap_or_default());
    let by_config =
        |path: PathBuf| yaml::parse::<Value>(&host.read(path).ok()??).ok()?["serverTLSBootstrap"].as_bool();
    by_flag.map(|(_, rest)| !rest.starts_with("=false")).or_else(|| configs.rev().find_map(by_config))
        == Some(true)
}

/// The certificate and the key, by their form alone: the kubelet may know kinds that we do not.
fn are_whole(host: &Host) -> io::Result<[bool; 2]> {
    let (certificate, key) =
        (host.read(CERTIFICATE)?.unwrap_or_default(), host.read(KEY)?.unwrap_or_default());
    Ok([CertificateDer::from_pem_slice(&certificate).is_ok(), PrivateKeyDer::from_pem_slice(&key).is_ok()])
}

/// The kubelet gets its certificate elsewhere, or has a list of ciphers that may need an RSA key.
fn is_customised(config: &Map<String, Value>, arguments: &[String]) -> bool {
    let is_set = |key: &&str| config.get(*key).is_some_and(|value| *value != false && *value != "");
    let flags = ["rotate-server-certificates", "tls-cert-file", "tls-cipher-suites"];
    ["serverTLSBootstrap", "tlsCertFile", "tlsCipherSuites"].iter().any(is_set)
        || arguments.iter().any(|argument| flags.iter().any(|flag| argument.starts_with(flag)))
}

/// With the name, use and lifetime that the kubelet would give it.
fn self_signed(name: &str) -> Result<Vec<FileChange>, rcgen::Error> {
    let now = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - HOUR, now + HOUR * 24 * 365);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok(vec![
        FileChange::write(KEY, key.serialize_pem(), 0o600),
        FileChange::write(CERTIFICATE, params.self_signed(&key)?.pem(), 0o644),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn a_pair_is_cleared_only_if_one_of_its_files_is_cut_short() {
        for (damaged, end) in [("/elsewhere", ""), (CERTIFICATE, ".old"), (KEY, ".old")] {
            let test = TestHost::new();
            test.host.apply(&self_signed("w1").unwrap()).unwrap();
            test.put(damaged, "-----BEGIN CERTIFICATE-----\nMIIB");
            test.host.apply(&clear_if_damaged(&test.host).unwrap()).unwrap();
            assert_eq!(
                test.host.list("/var/lib/kubelet/pki").unwrap(),
                [CERTIFICATE, KEY].map(|path| PathBuf::from(format!("{path}{end}"))),
                "{damaged}"
            );
        }
    }

    #[test]
    fn a_sites_certificate_stays_though_its_key_is_elsewhere() {
        let test = TestHost::new();
        test.host.apply(&self_signed("w1").unwrap()[1..]).unwrap();
        test.put("/etc/default/kubelet", format!("KUBELET_EXTRA_ARGS=--tls-cert-file={CERTIFICATE}"));
        assert!(clear_if_damaged(&test.host).unwrap().is_empty());
    }

    #[test]
    fn a_kubelet_with_tls_settings_chooses_for_itself() {
        let customised =
            |config: Value, flag: &str| is_customised(config.as_object().unwrap(), &[flag.into()]);
        assert!(!customised(json!({"serverTLSBootstrap": false, "tlsCertFile": ""}), "max-pods=9"));
        assert!(customised(json!({"serverTLSBootstrap": true}), ""));
        assert!(customised(json!({"tlsCipherSuites": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"]}), ""));
        assert!(customised(json!({}), "tls-cert-file=/etc/site.crt"));
    }
}
