//! The kubelet's self-signed serving certificate. Left to make its own, a kubelet spends a fifth of its
//! first start on two RSA keys, and never starts again if their files were left half written.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, date_time_ymd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::inspect::SITE_FLAGS;
use super::{CONFIG, DROP_INS, FLAGS};
use crate::distro::YAML;
use crate::host::Host;
use crate::kube::NodeCertificate;
use crate::model::{Credentials, FileChange};

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
/// Where the kubelet keeps one that the cluster has signed.
const SERVING_IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const HOUR: Duration = Duration::from_secs(3600);
const UNIT_DROP_INS: &str = "/etc/systemd/system/kubelet.service.d";

/// A new pair in place of one that is missing or damaged, unless the site has its own.
pub fn self_signed_if_needed(host: &Host, name: &str) -> io::Result<Vec<FileChange>> {
    // The key of a site's certificate may be anywhere.
    if are_whole(host)? == [true; 2] || is_set(host, "tls-cert-file", "tlsCertFile") {
        return Ok(Vec::new());
    }
    let set_aside = |path: &str| {
        let copy =
            host.read_value(path).map(|text| FileChange::write(format!("{path}.old"), text + "\n", 0o600));
        copy.into_iter().chain([FileChange::Remove { path: path.into() }])
    };
    let mut changes: Vec<_> = [CERTIFICATE, KEY].into_iter().flat_map(set_aside).collect();
    // A list of ciphers may need an RSA key, which the kubelet makes.
    if !asks_cluster(host) && !is_set(host, "tls-cipher-suites", "tlsCipherSuites") {
        changes.extend(self_signed(name).map_err(io::Error::other)?);
    }
    Ok(changes)
}

pub fn awaited_certificate(host: &Host) -> Option<&'static str> {
    let certificate = NodeCertificate::parse(&host.read(SERVING_IDENTITY).ok().flatten().unwrap_or_default());
    let is_valid = certificate.is_some_and(|certificate| certificate.credentials() == Credentials::Usable);
    (!is_valid && asks_cluster(host)).then_some(SERVING_IDENTITY)
}

fn asks_cluster(host: &Host) -> bool {
    is_set(host, "rotate-server-certificates", "serverTLSBootstrap")
}

/// Whether the kubelet would start with this setting on: by its last flag, or else its last config file.
fn is_set(host: &Host, flag: &str, key: &str) -> bool {
    let flags = [FLAGS].iter().chain(&SITE_FLAGS).map(PathBuf::from);
    let flags = flags.chain(host.list(UNIT_DROP_INS).unwrap_or_default());
    let flags: String = flags.filter_map(|path| host.read_value(path)).map(|text| text + "\n").collect();
    let lines = flags.lines().filter(|line| !line.trim_start().starts_with('#'));
    let by_flag = lines.filter_map(|line| line.rsplit_once(&format!("--{flag}"))).next_back();
    let configs = [CONFIG.into()].into_iter().chain(host.list(DROP_INS).unwrap_or_default());
    let by_config = |path: PathBuf| {
        let text = host.read_value(path).filter(|text| text.contains(key))?;
        // What cannot be read may well set it.
        (YAML.read)(text.as_bytes())
            .map_or(Some(true), |keys| keys.get(key).map(|value| *value != false && *value != ""))
    };
    by_flag.map(|(_, rest)| !rest.starts_with("=false")).or_else(|| configs.rev().find_map(by_config))
        == Some(true)
}

/// The certificate and the key, by their form alone: the kubelet may know kinds that we do not.
fn are_whole(host: &Host) -> io::Result<[bool; 2]> {
    let (certificate, key) =
        (host.read(CERTIFICATE)?.unwrap_or_default(), host.read(KEY)?.unwrap_or_default());
    Ok([CertificateDer::from_pem_slice(&certificate).is_ok(), PrivateKeyDer::from_pem_slice(&key).is_ok()])
}

/// With the name, use and lifetime that the kubelet would give it.
fn self_signed(name: &str) -> Result<Vec<FileChange>, rcgen::Error> {
    let now = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - HOUR, now + HOUR * 24 * 365);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    Ok(vec![
        FileChange::write(KEY, key.serialize_pem(), 0o600),
        FileChange::write(CERTIFICATE, params.self_signed(&key)?.pem(), 0o644),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    /// The files in the kubelet's `pki`, and whether the pair is whole, after a start.
    fn after_start(test: &TestHost) -> (usize, [bool; 2]) {
        test.host.apply(&self_signed_if_needed(&test.host, "w1").unwrap()).unwrap();
        (test.host.list("/var/lib/kubelet/pki").unwrap().len(), are_whole(&test.host).unwrap())
    }

    #[test]
    fn a_pair_is_set_aside_only_if_one_of_its_files_is_cut_short() {
        for (damaged, files) in [("/elsewhere", 2), (CERTIFICATE, 4), (KEY, 4)] {
            let test = TestHost::new();
            assert_eq!(after_start(&test), (2, [true; 2]));
            test.put(damaged, "-----BEGIN CERTIFICATE-----\nMIIB");
            assert_eq!(after_start(&test), (files, [true; 2]), "{damaged}");
        }
    }

    #[test]
    fn a_sites_certificate_stays_though_its_key_is_elsewhere() {
        for (path, text) in [
            ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--tls-cert-file=/a"),
            (CONFIG, "tlsCertFile: /a"),
            (CONFIG, "tlsCertFile: /a\nbroken: ["),
        ] {
            let test = TestHost::new();
            test.host.apply(&self_signed("w1").unwrap()[1..]).unwrap();
            test.put(path, text);
            assert_eq!(after_start(&test), (1, [true, false]), "{text}");
        }
    }

    #[test]
    fn a_kubelet_with_tls_settings_chooses_for_itself() {
        for (config, files) in [
            ("serverTLSBootstrap: false\ntlsCertFile: ''", 2),
            ("serverTLSBootstrap: true", 0),
            ("tlsCipherSuites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]", 0),
        ] {
            let test = TestHost::new();
            test.put(CONFIG, config);
            assert_eq!(after_start(&test).0, files, "{config}");
        }
    }
}
