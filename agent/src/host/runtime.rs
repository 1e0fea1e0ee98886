//! The container runtime: finding it, asking how it is, and removing its pods.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use serde_json::Value;

use super::Host;
use super::cri::{
    Containers, ImageFsInfoResponse, RuntimeConfigResponse, Sandbox, SandboxRequest, Sandboxes,
    StatusRequest, StatusResponse, StopContainerRequest,
};

const SOCKETS: &[&str] = &["/run/containerd/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock"];
const QUESTION_DEADLINE: Duration = Duration::from_secs(3);
const STOP_DEADLINE: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 64;

/// A runtime that has answered and calls itself ready.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub socket: PathBuf,
    /// `systemd` or `cgroupfs`, if it says.
    pub cgroup_driver: Option<&'static str>,
    /// It tells the kubelet its driver, so the two cannot differ.
    pub announces_driver: bool,
    /// Where it keeps images, if it says.
    pub directory: Option<PathBuf>,
    /// Its layers are overlay mounts.
    pub uses_overlay: bool,
    /// Where it looks for the pod network's config, if it says.
    pub cni_configs: Option<PathBuf>,
    /// And for that network's programs.
    pub cni_programs: Vec<PathBuf>,
}

impl Host {
    /// The runtime at `wanted`, or the only one that answers at a usual socket. A socket file is no
    /// proof: Docker's containerd has one, with the CRI switched off.
    pub async fn runtime(&self, wanted: Option<&Path>) -> io::Result<Runtime> {
        let usual = SOCKETS.iter().map(Path::new).filter(|socket| self.path(socket).exists());
        let sockets: Vec<_> = wanted.map_or_else(|| usual.collect(), |socket| vec![socket]);
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        for socket in sockets {
            match self.ask_runtime(socket).await {
                Ok(runtime) => found.push(runtime),
                Err(error) => errors.push(format!("{}: {error}", socket.display())),
            }
        }
        let (kind, cause) = match &found[..] {
            [only] => return Ok(only.clone()),
            [.., one, other] => {
                let (one, other) = (one.socket.display(), other.socket.display());
                let fix = "container-runtime-endpoint does not choose";
                (ErrorKind::Other, format!("both {one} and {other} answer, and {fix}"))
            }
            [] if errors.is_empty() => {
                (ErrorKind::NotFound, format!("there is no socket at {}", SOCKETS.join(" or ")))
            }
            [] => (ErrorKind::Other, errors.join("; ")),
        };
        Err(io::Error::new(kind, cause))
    }

    async fn ask_runtime(&self, socket: &Path) -> io::Result<Runtime> {
        let (status, config, images) = tokio::join!(
            self.call(socket, "Status", &StatusRequest { verbose: true }, QUESTION_DEADLINE),
            self.call::<RuntimeConfigResponse>(socket, "RuntimeConfig", &(), QUESTION_DEADLINE),
            self.call::<ImageFsInfoResponse>(socket, "ImageFsInfo", &(), QUESTION_DEADLINE),
        );
        let StatusResponse { status, info } = status?;
        let conditions = status.unwrap_or_default().conditions;
        let ready =
            conditions.into_iter().find(|condition| condition.kind == "RuntimeReady").unwrap_or_default();
        if !ready.status {
            return Err(io::Error::other(format!("it is not ready: {}", ready.message)));
        }
        // containerd 1.x has no RuntimeConfig, but shows its settings here.
        let shown: Value =
            info.get("config").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let containerd = &shown["containerd"];
        let default = containerd["defaultRuntimeName"].as_str();
        let shown_systemd =
            default.map(|name| containerd["runtimes"][name]["options"]["SystemdCgroup"] == true);
        let announced_systemd =
            config.ok().and_then(|config| config.linux).map(|linux| linux.cgroup_driver == 0);
        let store = images.ok().and_then(|images| images.image_filesystems.into_iter().next()?.id);
        let store = store.map(|store| PathBuf::from(store.mountpoint));
        let path = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(PathBuf::from);
        let cni = &shown["cni"];
        Ok(Runtime {
            socket: socket.to_owned(),
            cgroup_driver: announced_systemd
                .or(shown_systemd)
                .map(|systemd| if systemd { "systemd" } else { "cgroupfs" }),
            announces_driver: announced_systemd.is_some(),
            uses_overlay: store.as_deref().is_none_or(is_overlay_store),
            directory: store.as_deref().and_then(Path::parent).map(Path::to_owned),
            cni_configs: path(&cni["confDir"]),
            cni_programs: cni["binDirs"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&cni["binDir"]])
                .filter_map(path)
                .collect(),
        })
    }

    pub async fn pod_count(&self, runtime: &Runtime) -> io::Result<usize> {
        Ok(self.sandboxes(&runtime.socket).await?.len())
    }

    /// Whether a pod runs that is not a static one.
    pub(crate) async fn runs_clusters_pods(&self, runtime: &Runtime) -> io::Result<bool> {
        let is_static = |pod: &Sandbox| {
            pod.annotations.get("kubernetes.io/config.source").is_some_and(|source| source != "api")
        };
        Ok(self.sandboxes(&runtime.socket).await?.iter().any(|pod| pod.state == 0 && !is_static(pod)))
    }

    /// Stops and removes every pod. Fails if a container may still run. A sandbox whose network
    /// plugin cannot tear it down, as when its cluster is gone, is only told of.
    pub async fn remove_pods(&self, runtime: &Runtime) -> io::Result<Vec<String>> {
        let socket = &runtime.socket;
        let stops = self.running_containers(socket).await?.into_iter().map(|id| async move {
            let request =
                StopContainerRequest { id, grace_seconds: super::shims::GRACE.as_secs().cast_signed() };
            self.call::<()>(socket, "StopContainer", &request, STOP_DEADLINE).await
        });
        let mut failures = failures_of(stops).await;
        let removals = self.sandboxes(socket).await?.into_iter().map(|sandbox| async move {
            let sandbox = SandboxRequest { id: sandbox.id };
            self.call::<()>(socket, "StopPodSandbox", &sandbox, STOP_DEADLINE).await?;
            self.call::<()>(socket, "RemovePodSandbox", &sandbox, STOP_DEADLINE).await
        });
        failures.extend(failures_of(removals).await);
        let count = self.running_containers(socket).await?.len();
        let cause = failures.first().map_or("something starts them again", String::as_str);
        let still_running = io::Error::other(format!("{count} containers still run: {cause}"));
        if count == 0 { Ok(failures) } else { Err(still_running) }
    }

    async fn sandboxes(&self, socket: &Path) -> io::Result<Vec<Sandbox>> {
        Ok(self.call::<Sandboxes>(socket, "ListPodSandbox", &(), QUESTION_DEADLINE).await?.items)
    }

    async fn running_containers(&self, socket: &Path) -> io::Result<Vec<String>> {
        let all = self.call::<Containers>(socket, "ListContainers", &(), QUESTION_DEADLINE).await?.items;
        Ok(all.into_iter().filter(|container| container.state == 1).map(|container| container.id).collect())
    }
}

/// containerd names the directory after its snapshotter, and CRI-O after its driver.
fn is_overlay_store(directory: &Path) -> bool {
    directory.ends_with("io.containerd.snapshotter.v1.overlayfs") || directory.ends_with("overlay-images")
}

async fn failures_of(calls: impl Iterator<Item = impl Future<Output = io::Result<()>>>) -> Vec<String> {
    let results: Vec<_> = stream::iter(calls).buffer_unordered(AT_ONCE).collect().await;
    results.into_iter().filter_map(|result| Some(result.err()?.to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_overlay_stores_of_both_runtimes_count_as_such() {
        for (directory, is_overlay) in [
            ("/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs", true),
            ("/var/lib/containerd/io.containerd.snapshotter.v1.native", false),
            ("/var/lib/containerd/io.containerd.snapshotter.v1.fuse-overlayfs", false),
            ("/var/lib/containers/storage/overlay-images", true),
            ("/overlay/storage/vfs-images", false),
        ] {
            assert_eq!(is_overlay_store(Path::new(directory)), is_overlay, "{directory}");
        }
    }
}
