//! Reads the cluster and user that a kubeconfig's current context names.

use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{ApiError, Client};
use crate::model::{CaBundle, Endpoint, Secret, yaml};

/// A file's bytes, or `None` if it is absent.
type Content = io::Result<Option<Vec<u8>>>;
type Result<T, E = KubeconfigError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Kubeconfig {
    pub server: Endpoint,
    pub server_name: Option<String>,
    pub ca: Option<Material>,
    pub certificate: Option<Material>,
    pub key: Option<Material>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    /// The user's credentials come from a program or a token file.
    pub uses_plugin: bool,
}

/// PEM text that a kubeconfig embeds or names.
#[derive(Debug)]
pub enum Material {
    Embedded(Secret),
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

impl Kubeconfig {
    /// `directory` is where relative paths start.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<Self> {
        let document: Value = yaml::parse(bytes).map_err(KubeconfigError::Damaged)?;
        let context = named(&document, "context", &document["current-context"]);
        let (cluster, user) =
            (named(&document, "cluster", &context["cluster"]), named(&document, "user", &context["user"]));
        let damaged = KubeconfigError::Damaged;
        let material = |section: &Value, key: &str| {
            let Some(data) = given(section, &format!("{key}-data")) else {
                return Ok(given(section, key).map(|path| Material::File(directory.join(path))));
            };
            let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            text.map(|text| Some(Material::Embedded(Secret::new(text))))
                .ok_or_else(|| damaged(format!("{key}-data is not base64")))
        };
        let server = cluster["server"]
            .as_str()
            .ok_or_else(|| damaged("its current context names no server".into()))?;
        let has = |key: &str| !user[key].is_null() && user[key] != "";
        Ok(Self {
            server: server.parse().map_err(damaged)?,
            server_name: given(cluster, "tls-server-name").map(str::to_owned),
            ca: material(cluster, "certificate-authority")?,
            certificate: material(user, "client-certificate")?,
            key: material(user, "client-key")?,
            token: given(user, "token").map(Secret::new),
            token_file: given(user, "tokenFile").map(|path| directory.join(path)),
            uses_plugin: ["exec", "auth-provider", "tokenFile"].into_iter().any(has),
        })
    }

    /// The server and CA of the one in `cluster-info`, which must not make the agent read a local file.
    pub(crate) fn published(text: &str) -> Result<(Endpoint, CaBundle), ApiError> {
        let kubeconfig = Self::parse(text.as_bytes(), Path::new("/")).map_err(|_| ApiError::garbled())?;
        Ok((kubeconfig.server.clone(), kubeconfig.load_ca(|_| Ok(None)).map_err(|_| ApiError::garbled())?))
    }

    pub fn load_ca(&self, read: impl Fn(&Path) -> Content) -> Result<CaBundle> {
        CaBundle::from_pem(load(self.ca.as_ref(), "CA", &read)?.expose().as_bytes())
            .map_err(KubeconfigError::Damaged)
    }

    /// A client for the user. As with kubectl, a certificate outranks a token file, and that a token.
    pub fn client(&self, ca: &CaBundle, read: impl Fn(&Path) -> Content) -> anyhow::Result<Client> {
        let name = self.server_name.as_deref();
        let token = match (&self.certificate, &self.token_file, &self.token) {
            (None, Some(path), _) => {
                Secret::new(load(Some(&Material::File(path.clone())), "tokenFile", &read)?.expose().trim())
            }
            (None, None, Some(token)) => token.clone(),
            (None, None, None) if self.uses_plugin => {
                anyhow::bail!("no credential plugin is run; give a client certificate, token or tokenFile")
            }
            _ => return Ok(Client::named(&self.server, ca, Some(&self.load_identity(read)?), name)?),
        };
        Ok(Client::named_with_token(&self.server, ca, &token, name)?)
    }

    /// The client certificate and its key, as one PEM text.
    pub fn load_identity(&self, read: impl Fn(&Path) -> Content) -> Result<Secret> {
        let certificate = load(self.certificate.as_ref(), "client certificate", &read)?;
        // Read once: the kubelet may rotate the file between two reads.
        if matches!((&self.certificate, &self.key), (Some(Material::File(a)), Some(Material::File(b))) if a == b)
        {
            return Ok(certificate);
        }
        let key = load(self.key.as_ref(), "client key", &read)?;
        Ok(Secret::new(format!("{}\n{}", certificate.expose(), key.expose())))
    }
}

/// To kubectl, an empty text is no value.
fn given<'a>(section: &'a Value, key: &str) -> Option<&'a str> {
    section[key].as_str().filter(|text| !text.is_empty())
}

/// The `kind` entry of this name, or the only one if no name is given.
fn named<'a>(document: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let entries = document[format!("{kind}s")].as_array().map(Vec::as_slice).unwrap_or_default();
    let entry = match (entries, name.as_str()) {
        ([only], None | Some("")) => Some(only),
        _ => entries.iter().find(|entry| entry["name"] == *name),
    };
    entry.map_or(&Value::Null, |entry| &entry[kind])
}

fn load(material: Option<&Material>, what: &str, read: &impl Fn(&Path) -> Content) -> Result<Secret> {
    match material {
        None => Err(KubeconfigError::Damaged(format!("it names no {what}"))),
        Some(Material::Embedded(text)) => Ok(text.clone()),
        Some(Material::File(path)) => match read(path) {
            // What a path that was cut short leads to.
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                Err(KubeconfigError::Damaged(error.to_string()))
            }
            Err(error) => Err(error.into()),
            Ok(Some(bytes)) => Ok(Secret::new(String::from_utf8_lossy(&bytes))),
            Ok(None) => Err(KubeconfigError::Missing(format!("its {what}, {}, is absent", path.display()))),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestCa;

    #[test]
    fn the_credential_is_the_one_that_kubectl_would_be_known_by() {
        let ca = TestCa::new();
        let identity = ca.issue(&rcgen::CertificateParams::default());
        let read = |path: &Path| Ok(Some(if path.ends_with("pem") { &identity } else { "filed\n" }.into()));
        for (user, expected) in [
            ("token: given", Some("Bearer given")),
            ("token: given, tokenFile: ''", Some("Bearer given")),
            ("token: given, tokenFile: t", Some("Bearer filed")),
            ("token: '', client-certificate: pem, client-key: pem", None),
            ("token: given, client-certificate: pem, client-key: pem", None),
        ] {
            let text = format!("clusters: [cluster: {{server: a}}]\nusers: [user: {{{user}}}]");
            let kubeconfig = Kubeconfig::parse(text.as_bytes(), Path::new("/")).unwrap();
            let client = kubeconfig.client(&ca.bundle(), read).unwrap();
            let request = client.request(reqwest::Method::GET, "/").build().unwrap();
            let sent = request.headers().get("authorization").map(|value| value.to_str().unwrap());
            assert_eq!(sent, expected, "{user}");
        }
    }
}
