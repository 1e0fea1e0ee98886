//! The images and loaders that are served, kept in step with their files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::image::{self, Image, Stamp};
use super::loader::Loader;
use super::settings::Settings;
use crate::host::Host;

/// For the machines that began to boot before a rebuild. Each holds its room on the disk meanwhile.
const EARLIER_KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_EARLIER: usize = 8;

#[derive(Clone, Default)]
pub struct Library {
    folders: HashMap<PathBuf, Folder>,
    earlier: Vec<(Arc<Image>, Instant)>,
    loaders: HashMap<Loader, Bytes>,
    ipxe: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Folder {
    stamp: Stamp,
    /// The last sound one.
    image: Option<Arc<Image>>,
    fault: Option<String>,
}

impl Library {
    /// Blocks while it reads an image that is new.
    pub fn refreshed(mut self, host: &Host, settings: &Settings, now: Instant) -> Self {
        let before: Vec<_> = self.images().cloned().collect();
        let wanted = settings.images();
        self.folders.retain(|path, _| wanted.contains(&path.as_path()));
        for path in wanted {
            let (folder, stamp) =
                (self.folders.entry(path.to_owned()).or_default(), image::stamp(&host.path(path)));
            if folder.stamp != stamp {
                let opened = Image::open(&host.path(path));
                folder.fault = opened.as_ref().err().cloned();
                if let Ok(image) = opened {
                    tracing::info!(
                        "booting machines with {}, which is {} for {}",
                        path.display(),
                        image.id,
                        image.processor
                    );
                    if !image.arguments.contains("rd.muster.root-sha256=") {
                        tracing::warn!(
                            "warning: that image checks no hash and mounts no state disk; build it again"
                        );
                    }
                    folder.image = Some(Arc::new(image));
                }
                folder.stamp = stamp;
            }
        }
        let replaced: Vec<_> =
            before.into_iter().filter(|old| !self.images().any(|image| image.id == old.id)).collect();
        self.earlier.splice(..0, replaced.into_iter().map(|image| (image, now)));
        self.earlier.retain(|(_, since)| now - *since < EARLIER_KEPT_FOR);
        self.earlier.truncate(MOST_EARLIER);

        if self.ipxe != settings.ipxe {
            (self.ipxe, self.loaders) = (settings.ipxe.clone(), HashMap::new());
        }
        for loader in self.lacking_loaders() {
            self.loaders.extend(loader.read(host, self.ipxe.as_deref()).map(|bytes| (loader, bytes)));
        }
        self
    }

    fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.folders.values().filter_map(|folder| folder.image.as_ref())
    }

    fn lacking_loaders(&self) -> Vec<Loader> {
        let is_needed = |loader: &Loader| self.images().any(|image| image.processor == loader.processor());
        Loader::ALL
            .into_iter()
            .filter(|loader| is_needed(loader) && !self.loaders.contains_key(loader))
            .collect()
    }

    pub fn current(&self, folder: &Path) -> Option<Arc<Image>> {
        self.folders.get(folder)?.image.clone().filter(|image| image.is_intact())
    }

    pub fn with_id(&self, id: &str) -> Option<Arc<Image>> {
        self.images().chain(self.earlier.iter().map(|(image, _)| image)).find(|image| image.id == id).cloned()
    }

    pub fn loader(&self, loader: Loader) -> Option<Bytes> {
        self.loaders.get(&loader).cloned()
    }

    pub fn image_faults(&self) -> impl Iterator<Item = String> {
        // No fault of the file, which `fleet` reads too: a flag may name the image.
        let none = self
            .folders
            .is_empty()
            .then(|| "boot: it names no image; set boot.image or --boot-image".to_owned());
        self.folders.values().filter_map(|folder| folder.fault.clone()).chain(none)
    }

    pub fn loader_faults(&self) -> impl Iterator<Item = String> {
        self.lacking_loaders().into_iter().map(|loader| format!("boot: {}", loader.lack()))
    }
}
