//! Container images packed from local files, since no registry is in reach.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::binaries::architecture;
use crate::cache::remove_tree;
use crate::command::{CommandExt, command, sha256};

/// Holds busybox as `sh` and `sleep`. Sandboxes and the scenarios' pods run it.
pub const PAUSE: &str = "lab.invalid/pause:3.10.1";
pub(crate) const ETCD_TAG: &str = "3.5.16-0";
pub(crate) const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Writes `pause.tar`, `etcd.tar` and `control-plane.tar` into `out`, from the files of `root`.
pub(crate) fn pack_all(root: &Path, out: &Path, version: &str) -> Result<()> {
    fs::create_dir_all(out)?;
    let busybox = ["bin/sh", "bin/sleep"].map(|name| (name.to_owned(), root.join("usr/bin/busybox")));
    pack(&out.join("pause"), &[PAUSE.into()], &busybox)?;

    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let (loader_dir, loader) = match architecture() {
        "arm64" => ("lib", "ld-linux-aarch64.so.1"),
        _ => ("lib64", "ld-linux-x86-64.so.2"),
    };
    let library = |name: &str| root.join("usr").join(&libraries).join(name);
    let mut files = vec![
        (format!("{loader_dir}/{loader}"), library(loader)),
        (format!("{libraries}/libc.so.6"), library("libc.so.6")),
    ];
    // The static pods mount their programs from the host: unpacking 200 MB for each cluster is slow.
    let tags = CONTROL_PLANE.map(|name| format!("lab.invalid/{name}:{version}"));
    pack(&out.join("control-plane"), &tags, &files)?;

    files.extend(["bin/etcd", "bin/etcdctl"].map(|name| (name.to_owned(), root.join("usr").join(name))));
    pack(&out.join("etcd"), &[format!("lab.invalid/etcd:{ETCD_TAG}")], &files)
}

/// Writes a one-layer image, in the format of `docker save`, to `stage` with `.tar` appended.
pub(crate) fn pack(stage: &Path, tags: &[String], files: &[(String, PathBuf)]) -> Result<()> {
    for (name, source) in files {
        command!("install", "-D", source, stage.join("layer").join(name)).run()?;
    }
    command!("tar", "-cf", "layer.tar", "-C", "layer", ".").current_dir(stage).run()?;
    let digest = sha256(&fs::read(stage.join("layer.tar"))?)?;
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    fs::write(stage.join("config.json"), config.to_string())?;
    fs::write(stage.join("manifest.json"), manifest.to_string())?;
    command!("tar", "-cf", stage.with_extension("tar"), "layer.tar", "config.json", "manifest.json")
        .current_dir(stage)
        .run()
        .context("packing an image")?;
    remove_tree(stage)
}
