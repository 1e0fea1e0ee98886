//! Reading the files that hold settings and secrets.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::host::Host;
use crate::model::yaml;

type Content = Result<Option<Vec<u8>>, String>;

#[derive(Clone)]
pub struct Files {
    host: Host,
    /// What pipes such as /dev/stdin gave, since they can be read only once.
    piped: HashMap<PathBuf, Content>,
}

impl Files {
    /// Reads those of the paths that are pipes. Any other pipe is refused, as it might never end.
    pub fn new(host: Host, may_be_pipes: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut files = Self { host, piped: HashMap::new() };
        for path in may_be_pipes {
            if (path.starts_with("/dev/stdin") || path.starts_with("/dev/fd") || files.is_special(&path))
                && !files.piped.contains_key(&path)
            {
                let content = files.read_any(&path);
                files.piped.insert(path, content);
            }
        }
        files
    }

    /// The bytes, or `None` if there is no such file. Errors name the path.
    pub fn read(&self, path: &Path) -> Content {
        match self.piped.get(path) {
            Some(content) => content.clone(),
            // A link to /dev/null masks a file, as it does a unit.
            None if self.host.path(path).read_link().is_ok_and(|to| to == Path::new("/dev/null")) => Ok(None),
            None if self.is_special(path) => {
                Err(format!("cannot read {}: not a regular file", path.display()))
            }
            None => self.read_any(path),
        }
    }

    /// The trimmed text, or `None` if the file is absent or blank.
    pub fn text(&self, path: &Path) -> Result<Option<String>, String> {
        let bytes = self.read(path)?.unwrap_or_default();
        let text = yaml::decode(&bytes).map_err(|cause| format!("{}: {cause}", path.display()))?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// Takes what was fetched, to be read under its URL as a pipe's content is.
    pub fn provide(&mut self, url: &str, bytes: Vec<u8>) {
        self.piped.insert(url.into(), Ok(Some(bytes)));
    }

    pub fn is_piped(&self, path: &Path) -> bool {
        self.piped.contains_key(path)
    }

    fn is_special(&self, path: &Path) -> bool {
        self.host.path(path).metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir())
    }

    fn read_any(&self, path: &Path) -> Content {
        self.host.read(path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => format!("{error}; run this as root"),
            _ => error.to_string(),
        })
    }
}
