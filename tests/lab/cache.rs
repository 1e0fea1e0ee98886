//! What is slow to make is kept between runs, outside the checkout.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::command::{CommandExt, command};

/// The folder that holds the cache and the disks of running hosts.
pub(crate) fn lab_dir() -> Result<PathBuf> {
    let dir =
        std::env::var_os("MUSTER_LAB_DIR").map_or_else(|| "/var/cache/muster-lab".into(), PathBuf::from);
    DirBuilder::new().recursive(true).mode(0o755).create(&dir)?;
    ensure!(dir.metadata()?.uid() == 0, "{} must belong to root, who runs what is in it", dir.display());
    Ok(dir.canonicalize()?)
}

/// Blocks until this process alone holds the lock at `path`. It is released with the file.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// The cached folder `key`. `make` creates it, unless an earlier call got to the end.
pub(crate) fn entry(key: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = lab_dir()?.join("cache");
    fs::create_dir_all(&cache)?;
    let _lock = lock(&cache.join(format!("{key}.lock")))?;
    let (dir, finished) = (cache.join(key), cache.join(format!("{key}.finished")));
    if !(finished.exists() && dir.exists()) {
        eprintln!("lab: preparing {}, once", dir.display());
        remove_tree(&finished)?;
        remove_tree(&dir)?;
        make(&dir)?;
        File::create(finished)?;
    }
    Ok(dir)
}

/// Deletes `path`, but nothing that is mounted below it.
pub(crate) fn remove_tree(path: &Path) -> Result<()> {
    command!("rm", "-rf", "--one-file-system", path).run().map(drop)
}
