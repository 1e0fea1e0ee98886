//! Which directories live on the state disk. Each step may be repeated.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::TOOL_TIME;
use crate::host::Host;
use crate::host::mounts::{self, Mount};

const TOP: &str = "/run/muster-disk";
const VERSION: &str = "1";
const TIME_TO_CHECK: Duration = Duration::from_secs(3600);

/// Each is wholly on the disk, below the same path.
const DIRECTORIES: [(&str, u32); 7] = [
    ("/var/lib/containerd", 0o711),
    ("/var/lib/containers", 0o755),
    ("/var/lib/etcd", 0o700),
    ("/var/lib/kubelet", 0o755),
    (OWN, 0o700),
    ("/var/lib/rancher", 0o755),
    ("/var/log/pods", 0o755),
];
/// The disk keeps only what the node changes in these, so a new image's files show through.
const OVERLAID: [&str; 2] = ["/etc/kubernetes", "/etc/rancher"];
/// The agent writes units, mirrors and sysctls here, which a root in memory would forget.
const OVERLAID_IN_MEMORY: [&str; 4] =
    ["/etc/containerd", "/etc/containers", "/etc/sysctl.d", "/etc/systemd/system"];
/// An image brings these, and the disk would hide them.
const BAKED_IMAGES: [&str; 2] = ["/var/lib/rancher/k3s/agent/images", "/var/lib/rancher/rke2/agent/images"];
/// A reset leaves volumes here.
const VOLUMES: [(&str, &str); 3] =
    [("/var/lib/kubelet", "pods"), ("/var/lib/kubelet", "plugins"), ("/var/lib/rancher", "k3s/storage")];
const OWN: &str = crate::host::store::DIRECTORY;

/// A directory that may hold volumes, and that the disk would cover.
pub fn hidden_volumes(host: &Host) -> io::Result<Option<String>> {
    let table = host.system.mounts()?;
    for (directory, below) in VOLUMES.into_iter().filter(|(directory, _)| !is_mounted(&table, directory)) {
        let path = format!("{directory}/{below}");
        if !host.list(&path)?.is_empty() {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

pub async fn mount(host: &Host, partition: &str, is_reused: bool) -> io::Result<()> {
    let run =
        async |program, arguments: &[&str]| host.system.run(program, arguments, TOOL_TIME).await.map(drop);
    let table = host.system.mounts()?;
    if !table.iter().any(|mount| mount.point == Path::new(TOP)) {
        mount_top(host, partition).await?;
    }
    for images in BAKED_IMAGES
        .into_iter()
        .filter(|path| host.path(path).is_dir() && !is_mounted(&table, "/var/lib/rancher"))
    {
        host.system.run("cp", &["--archive", "--update", "--parents", images, TOP], TIME_TO_CHECK).await?;
    }
    // So that the machine keeps its approval and its flags, and one that has left stays out.
    let (own, staged) = (format!("{TOP}{OWN}"), format!("{TOP}/staged"));
    if host.exists(OWN)? && !host.exists(&own)? && !is_mounted(&table, OWN) {
        host.create_directory(format!("{TOP}/var/lib"), 0o755)?;
        let copy = r#"cp -aT "$1" "$2" && sync -f "$2" && mv -T "$2" "$3""#;
        run("sh", &["-c", copy, "sh", OWN, &staged, &own]).await?;
    }
    for (directory, mode) in DIRECTORIES {
        if is_mounted(&table, directory) {
            tracing::warn!("warning: {directory} has a mount at or below it, and is left as it is");
            continue;
        }
        // A PXE image has a tmpfs where a runtime keeps its layers.
        for below in table
            .iter()
            .rev()
            .filter(|mount| mount.point.parent().is_some_and(|it| it.starts_with(directory)))
        {
            run("umount", &[&below.point.to_string_lossy()]).await?;
        }
        let on_disk = format!("{TOP}{directory}");
        [directory, &on_disk].iter().try_for_each(|path| host.create_directory(path, mode))?;
        run("mount", &["--bind", &on_disk, directory]).await?;
    }
    let is_in_memory =
        mounts::holding(&table, Path::new("/etc")).is_some_and(|root| root.file_system == "overlay");
    let overlaid = OVERLAID.iter().chain(OVERLAID_IN_MEMORY.iter().filter(|_| is_in_memory));
    for directory in overlaid.clone().filter(|directory| !is_mounted(&table, directory)) {
        let (upper, work) = (format!("{TOP}{directory}"), format!("{TOP}/work{directory}"));
        [directory, upper.as_str(), &work].iter().try_for_each(|path| host.create_directory(path, 0o755))?;
        // With any of the last four, the image below could not change between boots.
        let options = format!(
            "lowerdir={directory},upperdir={upper},workdir={work},index=off,metacopy=off,redirect_dir=off,xino=off"
        );
        run("mount", &["-t", "overlay", "-o", &options, "overlay", directory]).await?;
    }
    if host.exists("/sys/fs/selinux/enforce")? {
        // Not what is below them: containers' files have labels of their own.
        let directories = DIRECTORIES.iter().map(|(directory, _)| directory).chain(overlaid);
        run("restorecon", &directories.copied().collect::<Vec<_>>()).await?;
    }
    if is_reused && is_in_memory {
        run("systemctl", &["daemon-reload"]).await?;
        run("systemctl", &["try-restart", "systemd-sysctl.service"]).await?;
        // For the units that were enabled in an earlier boot.
        run("systemctl", &["start", "--no-block", "multi-user.target"]).await?;
    }
    Ok(())
}

/// By an earlier try, or by the site, whose mount stays.
fn is_mounted(table: &[Mount], directory: &str) -> bool {
    table.iter().any(|mount| mount.point.starts_with(directory) && mount.file_system != "tmpfs")
}

async fn mount_top(host: &Host, partition: &str) -> io::Result<()> {
    // Below 4, all that it found has been repaired.
    host.system
        .run("sh", &["-c", r#"e2fsck -p "$1" >&2; [ $? -lt 4 ]"#, "sh", partition], TIME_TO_CHECK)
        .await?;
    host.create_directory(TOP, 0o700)?;
    // Private, so that pods' volumes are not mounted a second time below it.
    host.system.run("mount", &["-t", "ext4", "--make-private", partition, TOP], TOOL_TIME).await?;
    let file = format!("{TOP}/version");
    match host.read_value(&file) {
        Some(version) if version != VERSION => {
            host.system.run("umount", &[TOP], TOOL_TIME).await?;
            Err(io::Error::other(format!("a later release has laid {partition} out; boot a newer image")))
        }
        _ => host.write(&file, format!("{VERSION}\n"), 0o644),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn volumes_that_a_reset_left_are_found() {
        let test = TestHost::new();
        test.put("/var/lib/rancher/k3s/agent/images/airgap.tar", "");
        assert_eq!(hidden_volumes(&test.host).unwrap(), None);
        test.put("/var/lib/rancher/k3s/storage/pvc-1/data", "");
        assert_eq!(hidden_volumes(&test.host).unwrap().unwrap(), "/var/lib/rancher/k3s/storage");
    }
}
