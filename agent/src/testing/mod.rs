//! What the unit tests of several modules share.

pub mod api;
pub mod kubelet;
pub mod machine;
pub mod network;
mod system;

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, CertifiedIssuer, DnType, IsCa,
    KeyPair,
};

use crate::host::Host;
use crate::model::CaBundle;

/// Property tests give the same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "kubernetes");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn bundle(&self) -> CaBundle {
        CaBundle::from_pem(self.0.pem().as_bytes()).unwrap()
    }

    pub fn sign(&self, request: &str) -> String {
        CertificateSigningRequestParams::from_pem(request).unwrap().signed_by(&self.0).unwrap().pem()
    }

    /// A certificate and its key, as one PEM text.
    pub fn issue(&self, params: &CertificateParams) -> String {
        let key = KeyPair::generate().unwrap();
        params.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }
}

/// A host whose root is a temporary directory.
pub struct TestHost {
    pub host: Host,
    _root: tempfile::TempDir,
}

impl TestHost {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { host: Host::at(root.path()), _root: root }
    }

    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.host.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
}
