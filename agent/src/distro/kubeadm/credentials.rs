//! The kubelet's credentials, laid out so that certificate rotation works.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{BOOTSTRAP_KUBECONFIG, CA, IDENTITY, KUBECONFIG, PKI};
use crate::distro::{Changes, Format, Keys, ManagedFile, SERVICE_NAME, YAML, to_yaml};
use crate::host::Host;
use crate::model::{CaBundle, Endpoint, FileChange, Secret, balancer, timestamp};

/// The CA, the certificate with its key, and last the kubeconfig.
pub fn files(host: &Host, server: &Endpoint, ca: &CaBundle, identity: &Secret) -> io::Result<Changes> {
    let now = timestamp(host.system.now().as_secs());
    let dated = Path::new(PKI)
        .join(format!("kubelet-client-{}.pem", now.trim_end_matches('Z').replace(['T', ':'], "-")));
    let mut kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "default-cluster",
            "cluster": { "certificate-authority-data": BASE64_STANDARD.encode(ca.to_pem()) },
        }],
        "users": [{ "name": "default-auth", "user": { "client-certificate": IDENTITY, "client-key": IDENTITY } }],
        "contexts": [{ "name": "default-context", "context": { "cluster": "default-cluster", "user": "default-auth" } }],
        "current-context": "default-context",
    });
    point_at(&mut kubeconfig, &server_keys(server));
    let is_client_certificate = |path: &std::path::PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubelet-client-"))
            && path != Path::new(IDENTITY)
    };
    let old = host.list(PKI)?.into_iter().filter(is_client_certificate).chain([BOOTSTRAP_KUBECONFIG.into()]);
    let mut changes: Vec<_> = old.map(|path| FileChange::Remove { path }).collect();
    changes.extend([
        FileChange::write(CA, ca.to_pem(), 0o644),
        FileChange::write(&dated, identity.expose(), 0o600),
        // Rotation fails if this is a regular file.
        FileChange::Link { path: IDENTITY.into(), target: dated.file_name().unwrap_or_default().into() },
        FileChange::write(KUBECONFIG, to_yaml(&kubeconfig)?, 0o600),
    ]);
    Ok(changes)
}

/// Of a kubeconfig that is in use, Muster owns only where it points.
pub fn kubeconfig(server: &Endpoint) -> ManagedFile {
    let write = |keys: &Keys, old: &[u8]| {
        let mut kubeconfig = Value::from((YAML.read)(old)?);
        point_at(&mut kubeconfig, keys);
        to_yaml(&kubeconfig)
    };
    let format = Format { read: |_| Ok(Keys::new()), write, ..YAML };
    ManagedFile { path: KUBECONFIG.into(), mode: 0o600, format, keys: server_keys(server) }
}

fn server_keys(server: &Endpoint) -> Keys {
    // A kubeadm API server's certificate does not name the balancer's address.
    let is_balancer = server.ip() == Some((*balancer::ADDRESS.ip()).into());
    let name = is_balancer.then(|| ("tls-server-name".to_owned(), SERVICE_NAME.into()));
    name.into_iter().chain([("server".to_owned(), json!(server))]).collect()
}

fn point_at(kubeconfig: &mut Value, keys: &Keys) {
    let clusters = kubeconfig.get_mut("clusters").and_then(Value::as_array_mut).into_iter().flatten();
    for cluster in clusters.filter_map(|entry| entry.get_mut("cluster")?.as_object_mut()) {
        cluster.extend(keys.clone());
    }
}
