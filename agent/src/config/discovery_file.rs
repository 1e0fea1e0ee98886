//! `discovery-file`: a kubeconfig that gives the server, the CA and perhaps a credential.

use std::path::Path;

use url::Url;

use super::sources::Files;
use super::values::Result;
use crate::kube::Kubeconfig;
use crate::model::{CaBundle, Endpoint, Secret, Settings, Token, Trust};

pub const KEY: &str = "discovery-file";

pub struct DiscoveryFile {
    pub server: Endpoint,
    pub ca: CaBundle,
    kubeconfig: Kubeconfig,
}

/// `None` if the text is a path.
pub fn url(text: &str) -> Option<Result<Url>> {
    let (scheme, _) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))?;
    let url = Url::parse(text)
        .ok()
        .filter(|url| scheme == "https" && url.password().is_none() && url.username().is_empty());
    Some(url.ok_or_else(|| "write a path, or an https:// URL with no user".to_owned()))
}

/// One that came from a server must not make the agent read a local file.
fn named_file(files: &Files, place: &str, path: &Path) -> std::io::Result<Option<Vec<u8>>> {
    match url(place) {
        Some(_) => {
            Err(std::io::Error::other("it names a file, which only a local kubeconfig may; embed the data"))
        }
        None => files.read(path).map_err(std::io::Error::other),
    }
}

impl DiscoveryFile {
    /// `None` while it is absent or empty, or has not been fetched.
    pub fn read(files: &Files, place: &str) -> Result<Option<Self>> {
        let path = Path::new(place);
        let is_unfetched = url(place).is_some() && !files.is_piped(path);
        let Some(text) = (if is_unfetched { None } else { files.text(path)? }) else { return Ok(None) };
        let parse = || {
            let kubeconfig = Kubeconfig::parse(text.as_bytes(), path.parent().unwrap_or(path))?;
            let ca = kubeconfig.load_ca(|path| named_file(files, place, path))?;
            anyhow::Ok(Self { server: kubeconfig.server.clone(), ca, kubeconfig })
        };
        parse()
            .map(Some)
            .map_err(|cause| format!("{cause}; give a kubeconfig with the cluster's server and CA"))
    }

    /// As for kubeadm, the file's server is kept, and its user serves only where no token is given.
    pub fn fill(self, files: &Files, place: &str, settings: &mut Settings) -> Result {
        if matches!(settings.token, Token::Unset) {
            settings.token = self.credential(files, place)?.map_or(Token::Unset, Token::Given);
        }
        if let Some(name) = &self.kubeconfig.server_name {
            settings
                .warnings
                .push(format!("{KEY}: tls-server-name {} has no effect", super::kubelet::quoted(name)));
        }
        settings.servers.retain(|server| *server != self.server);
        settings.servers.insert(0, self.server);
        (settings.trust, settings.keeps_server) = (Trust::Ca(self.ca), true);
        Ok(())
    }

    fn credential(&self, files: &Files, place: &str) -> Result<Option<Secret>> {
        let (user, read) = (&self.kubeconfig, |path: &Path| named_file(files, place, path));
        match (&user.certificate, &user.token_file, &user.token) {
            (Some(_), ..) => user.load_identity(read).map(Some).map_err(|error| error.to_string()),
            (_, Some(path), _) => {
                read(path).map_err(|error| error.to_string())?;
                Ok(files.text(path)?.map(Secret::new))
            }
            (_, _, None) if user.uses_plugin => {
                Err("no credential plugin is run; set token or token-file".to_owned())
            }
            (_, _, token) => Ok(token.clone()),
        }
    }
}
