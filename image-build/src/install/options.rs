//! The options that `install` and `build` share, and the files that they name.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::config::{self, Document};
use crate::root::Root;
use crate::{program, tool};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("node").required(true))]
pub struct Options {
    /// Add this version of the kubelet, such as 1.34.3, with containerd and the CNI plugins
    #[arg(long, group = "node", value_name = "V", value_parser = |text: &str| version(text, ""))]
    pub kubernetes: Option<String>,
    /// Add this version of k3s, such as v1.34.1+k3s1
    #[arg(long, group = "node", value_name = "V", value_parser = |text: &str| version(text, "+k3s"))]
    pub k3s: Option<String>,
    /// Add this version of RKE2, such as v1.34.1+rke2r1
    #[arg(long, group = "node", value_name = "V", value_parser = |text: &str| version(text, "+rke2r"))]
    pub rke2: Option<String>,
    /// Add only the agent, its units and its config
    #[arg(long, group = "node")]
    pub agent_only: bool,
    /// Add flannel's CNI plugin, which the pod network of a Talos cluster expects on each node
    #[arg(long, requires = "kubernetes", conflicts_with_all = ["k3s", "rke2", "agent_only"])]
    pub flannel: bool,
    /// Take the releases' files from this folder, and download none
    #[arg(long, value_name = "DIR", conflicts_with = "mirror")]
    pub binaries: Option<PathBuf>,
    /// Download https://HOST/PATH from URL/HOST/PATH
    #[arg(long, value_name = "URL")]
    pub mirror: Option<url::Url>,
    /// The static agent [default: the one beside this program, or on the PATH]
    #[arg(long, value_name = "FILE")]
    pub agent: Option<PathBuf>,
    /// A config to bake in, as /usr/lib/muster/config.yaml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Bake in a token or key, which anyone who gets the image can then read
    #[arg(long)]
    pub allow_secrets: bool,
    /// A further package of the distribution; may be repeated
    #[arg(long = "package", value_name = "P", value_parser = package)]
    pub packages: Vec<String>,
    /// A file, or a folder's content, to copy in; may be repeated
    #[arg(long = "copy", value_name = "SRC:DST", value_parser = copy)]
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// A script file to run inside the image, last; may be repeated
    #[arg(long = "run", value_name = "SCRIPT")]
    pub scripts: Vec<PathBuf>,
}

/// Gives the release's tag. `edition` is what follows the Kubernetes version, before a number.
pub fn version(text: &str, edition: &str) -> Result<String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (base, revision) = match edition {
        "" => (text, "1"),
        _ => text.split_once(edition).unwrap_or((text, "1")),
    };
    let (numbers, candidate) = base.split_once('-').unwrap_or((base, "0"));
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    ensure!(
        numbers.split('.').count() == 3
            && numbers.split('.').chain([revision]).all(is_number)
            && candidate.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.'),
        "give a whole version, such as 1.34.3"
    );
    Ok(if edition.is_empty() { format!("v{base}") } else { format!("v{base}{edition}{revision}") })
}

fn package(text: &str) -> Result<String> {
    ensure!(
        text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains([' ', ',']),
        "give one package's name; repeat --package for more"
    );
    Ok(text.to_owned())
}

fn copy(text: &str) -> Result<(PathBuf, PathBuf)> {
    let (from, to) =
        text.rsplit_once(":/").context("give SRC:DST, where DST is an absolute path in the image")?;
    Ok((from.into(), format!("/{to}").into()))
}

/// The options, with all that can be checked before an image is touched.
pub struct Inputs<'a> {
    pub options: &'a Options,
    pub agent: Vec<u8>,
    pub agent_name: String,
    pub config: Option<Document>,
    pub scripts: Vec<(&'a Path, Vec<u8>)>,
}

impl<'a> Inputs<'a> {
    pub fn read(options: &'a Options) -> Result<Self> {
        let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let beside = std::env::current_exe()?.with_file_name("muster-agent");
        let agent_path = options
            .agent
            .clone()
            .or_else(|| beside.is_file().then_some(beside))
            .or_else(|| tool::find("muster-agent"))
            .context("there is no muster-agent beside this program or on the PATH; name one with --agent")?;
        let (agent, agent_name) = (read(&agent_path)?, agent_path.display().to_string());
        program::ensure_static(&agent, &agent_name)?;
        if let Some(dir) = &options.binaries {
            ensure!(dir.is_dir(), "--binaries: {} is not a folder", dir.display());
        }
        let config = options.config.as_deref().map(|path| Document::parse(read(path)?, path)).transpose()?;
        let scripts = options
            .scripts
            .iter()
            .map(|path| Ok((path.as_path(), read(path).context("--run takes a file")?)));
        let inputs = Self { options, agent, agent_name, config, scripts: scripts.collect::<Result<_>>()? };

        // A rehearsal, to find what the copies bring.
        let (stage, _guard) = Root::temporary()?;
        // The image may have this folder, and a file copied onto it would land inside.
        stage.make_dir(config::DROP_INS)?;
        inputs.copy_into(&stage)?;
        config::in_image(&stage)?.into_iter().try_for_each(|(_, document)| document.map(drop))?;
        inputs.refuse_secrets(&stage)?;
        Ok(inputs)
    }

    pub fn copy_into(&self, root: &Root) -> Result<()> {
        self.options.copies.iter().try_for_each(|(from, to)| {
            let is_folder = to.as_os_str().as_encoded_bytes().ends_with(b"/") || root.resolve(to)?.is_dir();
            let to = from
                .file_name()
                .filter(|_| is_folder && from.is_file())
                .map_or(to.clone(), |name| to.join(name));
            root.copy_in(from, &to).context("--copy")
        })
    }

    pub fn refuse_secrets(&self, root: &Root) -> Result<()> {
        match config::secret_in(root, self.config.as_ref())? {
            Some(secret) if !self.options.allow_secrets => bail!(
                "the image would hold a secret ({secret}), which anyone who gets the image could read; \
                 deliver it at boot, with cloud-init or config-url, or pass --allow-secrets"
            ),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::version;

    #[test]
    fn versions_become_release_tags() {
        for (text, edition, tag) in [
            ("1.34.3", "", Some("v1.34.3")),
            ("v1.35.0-rc.1", "", Some("v1.35.0-rc.1")),
            ("1.34.1", "+k3s", Some("v1.34.1+k3s1")),
            ("v1.34.1+rke2r2", "+rke2r", Some("v1.34.1+rke2r2")),
            ("v1.34.1+k3s1", "+rke2r", None),
            ("1.34", "", None),
            ("1.34.3-/../x", "", None),
        ] {
            assert_eq!(version(text, edition).ok().as_deref(), tag, "{text}");
        }
    }
}
