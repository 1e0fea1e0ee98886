"""What every node does: fetch its certificates, start containerd and a real kubelet, and signal readiness."""

import json
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from . import pki
from .balancer import Balancer
from .client import Client, RefusedError, address_of, request, trusting
from .flags import Flags
from .product import DATA, PREFIX, PRODUCT, FatalError, addresses_on, log, signal_ready, write

T = TypeVar("T")

AGENT = DATA / "agent"
IDENTITY = (AGENT / "client-kubelet.crt", AGENT / "client-kubelet.key")
PASSWORD = Path("/etc/rancher/node/password")
RUNTIME_STATE = Path("/run/k3s/containerd")
RUNTIME_SOCKET = RUNTIME_STATE / "containerd.sock"
LAB_RUNTIME_CONFIG = Path("/etc/containerd/config.toml")


def run_agent(flags: Flags) -> NoReturn:
    token, url = flags.token(), flags.get("server")
    if not url or not (token or IDENTITY[0].exists()):
        raise FatalError("--token is required" if url else "--server is required")
    host, _ = address_of(url)
    host = f"[{host}]" if ":" in host else host
    supervisor = api = Balancer(f"{PRODUCT}-agent", int(flags.get("lb-server-port", "6444")), url)
    failure = f"Failed to validate connection to cluster at {url}"
    client = until_it_works(failure, 2, lambda: Client(supervisor.address, token))
    node = Node(flags, client)
    if node.config["HTTPSPort"] != node.config["SupervisorPort"]:
        api_url = f"https://{host}:{node.config['HTTPSPort']}"
        api = Balancer(f"{PRODUCT}-api-server-agent", supervisor.address[1] - 1, api_url)
    servers = json.loads(until_it_works("No API servers", 2, lambda: client.get(f"{PREFIX}/apiservers")))
    supervisor.learn([f"{server.rpartition(':')[0]}:{node.config['SupervisorPort']}" for server in servers])
    api.learn(servers)
    node.start(api.address)
    signal_ready(f"{PRODUCT} agent is up and running")
    node.keep_running()


def until_it_works(failure: str, pause: float, attempt: Callable[[], T]) -> T:
    """An agent never gives up, whatever the cause, so `systemctl start` blocks meanwhile."""
    while True:
        try:
            return attempt()
        except RefusedError as error:
            log(f"{failure}: {error}")
            time.sleep(pause)


def name_of(flags: Flags) -> str:
    if flags.is_on("node-name-from-cloud-provider-metadata") or flags.get("cloud-provider-name") == "aws":
        # With no metadata service to ask, RKE2 takes the host's own name.
        return socket.getfqdn().lower()
    return (flags.get("node-name") or socket.gethostname()).lower()


def addresses_in(flags: Flags) -> list[str]:
    if flags.get("node-ip"):
        return flags.get("node-ip").split(",")
    interface = flags.get("flannel-iface", "eth0")
    return addresses_on(interface, "inet")[:1] + addresses_on(interface, "inet6")[:1]


def address_in(flags: Flags) -> str:
    return addresses_in(flags)[0]


def spawn(*command: str | Path) -> subprocess.Popen[bytes]:
    """A child that ends with this process, as the embedded kubelet and containerd do. Shims do not."""
    return subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command])


class Node:
    def __init__(self, flags: Flags, client: Client) -> None:
        self.flags, self.client, self.name = flags, client, name_of(flags)
        self.children: list[subprocess.Popen[bytes]] = []
        failure = "Waiting to retrieve agent configuration; server is not ready"
        for directory in (DATA, AGENT):
            directory.mkdir(0o700 if PRODUCT == "k3s" else 0o750, parents=True, exist_ok=True)
        self.config = until_it_works(failure, 5, self.fetch)
        ranges = [network["IP"] for network in self.config["ClusterIPRanges"]]
        self.addresses = addresses_in(flags)[: len(ranges)]
        if [":" in address for address in self.addresses] != [":" in address for address in ranges]:
            raise FatalError(
                f"cluster-cidr: {ranges} and node-ip: {self.addresses}, must share the same IP version"
            )

    def fetch(self) -> Any:
        try:
            trusting(None, IDENTITY)
            self.client.identity = IDENTITY
        except (OSError, ssl.SSLError):
            self.client.identity = None
        config = json.loads(self.client.get(f"{PREFIX}/config"))
        for name in ("client-ca.crt", "server-ca.crt"):
            write(AGENT / name, self.client.get(f"{PREFIX}/{name}"))
        if not PASSWORD.exists():
            write(PASSWORD, os.urandom(16).hex() + "\n")
        headers = {
            f"{PRODUCT}-Node-Name": self.name,
            f"{PRODUCT}-Node-Password": PASSWORD.read_text().strip(),
            f"{PRODUCT}-Node-IP": ",".join([address_in(self.flags), *self.flags.all("node-external-ip")]),
        }
        for name in ("serving-kubelet", "client-kubelet"):
            csr = pki.request_for(pki.key_at(AGENT / f"{name}.key"))
            try:
                write(AGENT / f"{name}.crt", self.client.get(f"{PREFIX}/{name}.crt", "node", headers, csr))
            except RefusedError as error:
                if error.code != 403:
                    raise
                raise RefusedError(
                    f"Node password rejected, duplicate hostname or wrong {PASSWORD}"
                ) from error
        return config

    def start(self, api: tuple[str, int]) -> None:
        """Returns once a Node of this name exists, which may be one from an earlier boot."""
        self.start_runtime()
        self.children.append(spawn("/usr/bin/kubelet", *self.kubelet_arguments(api)))
        annotations = {f"{PRODUCT}.io/external-ip": ",".join(self.flags.all("node-external-ip")) or None}
        if PRODUCT == "k3s":
            # Flannel looks at its own flag, else at the default route, and never at node-ip.
            public = addresses_on(self.flags.get("flannel-iface", "eth0"), "inet")
            annotations["flannel.alpha.coreos.com/public-ip"] = public[0] if public else None
        labels = dict(label.partition("=")[::2] for label in self.flags.all("node-label"))
        patch = json.dumps({"metadata": {"labels": labels, "annotations": annotations}}).encode()
        headers = {"Content-Type": "application/merge-patch+json"}
        context = trusting(self.client.ca, IDENTITY)

        def patch_node() -> None:
            self.check_children()
            request(api, context, f"/api/v1/nodes/{self.name}", headers, patch, "PATCH")

        until_it_works("Waiting for the Node", 1, patch_node)

    def keep_running(self, check: Callable[[], None] = lambda: None) -> NoReturn:
        while True:
            self.check_children()
            check()
            time.sleep(1)

    def check_children(self) -> None:
        for child in self.children:
            if child.poll() is not None:
                raise FatalError(f"containerd or the kubelet exited with {child.returncode}")

    def start_runtime(self) -> None:
        snapshotter = self.flags.get("snapshotter", "overlayfs")
        if snapshotter != "native":
            # A lab host's disk is itself an overlay, on which k3s stops in the same way.
            raise FatalError(f'"{snapshotter}" snapshotter cannot be enabled for "{AGENT}/containerd"')
        config = AGENT / "etc/containerd/config.toml"
        section = '[plugins."io.containerd.grpc.v1.cri".containerd]'
        write(config, f'{LAB_RUNTIME_CONFIG.read_text()}\n{section}\nsnapshotter = "{snapshotter}"\n')
        places = [f"--address={RUNTIME_SOCKET}", f"--state={RUNTIME_STATE}", f"--root={AGENT}/containerd"]
        self.children.append(spawn("containerd", "--log-level=error", f"--config={config}", *places))
        ctr = ["ctr", f"--address={RUNTIME_SOCKET}", "--namespace=k8s.io"]
        while subprocess.run([*ctr, "version"], capture_output=True, check=False).returncode:
            self.check_children()
            time.sleep(0.2)
        # Without --local, containerd 2 unpacks only for its default snapshotter.
        load = [*ctr, "images", "import", "--local", f"--snapshotter={snapshotter}"]
        for archive in sorted(AGENT.glob("images/*.tar")):
            subprocess.run([*load, archive], check=True)

    def kubelet_arguments(self, api: tuple[str, int]) -> list[str]:
        cluster = {"server": f"https://{api[0]}:{api[1]}", "certificate-authority": f"{AGENT}/server-ca.crt"}
        user = {"client-certificate": str(IDENTITY[0]), "client-key": str(IDENTITY[1])}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "user", "user": user}],
            "contexts": [{"name": "Default", "context": {"cluster": "local", "user": "user"}}],
            "current-context": "Default",
        }
        write(AGENT / "kubelet.kubeconfig", json.dumps(kubeconfig))
        write(AGENT / f"etc/kubelet.conf.d/00-{PRODUCT}-defaults.conf", json.dumps(self.kubelet_config()))
        arguments = {
            "config-dir": f"{AGENT}/etc/kubelet.conf.d",
            "kubeconfig": f"{AGENT}/kubelet.kubeconfig",
            "hostname-override": self.name,
            "node-ip": ",".join(self.addresses),
            "node-labels": ",".join(self.flags.all("node-label")),
            "register-with-taints": ",".join(self.flags.all("node-taint")),
        }
        own = [f"--{name}={value}" for name, value in arguments.items() if value]
        return own + [f"--{argument.lstrip('-')}" for argument in self.flags.all("kubelet-arg")]

    def kubelet_config(self) -> dict[str, object]:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": f"{AGENT}/client-ca.crt"}},
            "tlsCertFile": f"{AGENT}/serving-kubelet.crt",
            "tlsPrivateKeyFile": f"{AGENT}/serving-kubelet.key",
            "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
            "cgroupDriver": "systemd"
            if "SystemdCgroup = true" in LAB_RUNTIME_CONFIG.read_text()
            else "cgroupfs",
            "clusterDNS": [self.config["ClusterDNS"]],
            "clusterDomain": self.config["ClusterDomain"],
            "protectKernelDefaults": self.flags.is_on("protect-kernel-defaults")
            or self.flags.get("profile") == "cis",
            "failSwapOn": False,
            # The disk is the real machine's: however full it is, nothing may be evicted for it.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        }
