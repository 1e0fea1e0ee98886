"""Flags, from the environment, the config file, its drop-ins and the command line."""

import os
import time
from pathlib import Path

import yaml

from .product import PRODUCT, FatalError, log

NAME_FROM_CLOUD = "node-name-from-cloud-provider-metadata"
SWITCHES = {
    "cluster-init",
    "debug",
    "docker",
    "protect-kernel-defaults",
    "selinux",
    "with-node-id",
    NAME_FROM_CLOUD,
}
OF_AGENTS = {
    *("server", "token", "token-file", "node-name", "node-ip", "node-external-ip", "node-label"),
    *("node-taint", "kubelet-arg", "kube-proxy-arg", "resolv-conf", "private-registry", "snapshotter"),
    *("container-runtime-endpoint", "lb-server-port", "protect-kernel-defaults", "selinux", "debug"),
    *(
        ("flannel-iface", "flannel-conf", "docker", "vpn-auth")
        if PRODUCT == "k3s"
        else ("profile", "cloud-provider-name", NAME_FROM_CLOUD)
    ),
}
OF_SERVERS = OF_AGENTS | {
    *("agent-token", "tls-san", "cluster-cidr", "service-cidr", "disable", "write-kubeconfig-mode"),
    "cluster-init" if PRODUCT == "k3s" else "cni",
}
VARIABLES = {"URL": "server", "TOKEN": "token", "TOKEN_FILE": "token-file", "NODE_NAME": "node-name"}


class Flags:
    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self.pairs = pairs

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def get(self, name: str, default: str = "") -> str:
        return [default, *self.all(name)][-1]

    def is_on(self, name: str) -> bool:
        return self.get(name).lower() in ("true", "t", "1")

    def token(self) -> str:
        if not self.get("token-file"):
            return self.get("token")
        path = Path(self.get("token-file"))
        for _ in range(120):
            if path.exists():
                return path.read_text().strip()
            log(f"Waiting for file {path} to be available")
            time.sleep(2)
        raise FatalError("Timeout while trying to read the file")


def read(command: str, arguments: list[str]) -> Flags:
    known = OF_SERVERS if command == "server" else OF_AGENTS
    variables = {name: os.environ.get(f"{PRODUCT.upper()}_{end}") for end, name in VARIABLES.items()}
    pairs = [(name, value) for name, value in variables.items() if value]
    for name, values in merged_files().items():
        if name not in known and (PRODUCT, command) != ("k3s", "agent"):
            log(f"Unknown flag --{name} found in config.yaml, skipping")
        else:
            pairs += [(name, value) for value in values]
    words = iter(arguments)
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        pairs.append((name, value if equals else "true" if name in SWITCHES else next(words, "")))
    for name, value in pairs:
        if name not in known:
            raise FatalError(f"flag provided but not defined: -{name}")
        if name in SWITCHES and value.lower() not in ("true", "t", "1", "false", "f", "0"):
            raise FatalError(f'invalid boolean value "{value}" for -{name}')
    return Flags(pairs)


def merged_files() -> dict[str, list[str]]:
    """A later key replaces an earlier one, unless it ends in a plus."""
    main = Path(os.environ.get(f"{PRODUCT.upper()}_CONFIG_FILE", f"/etc/rancher/{PRODUCT}/config.yaml"))
    drop_ins = sorted(p for p in Path(f"{main}.d").glob("*") if p.suffix.lower() in (".yaml", ".yml"))
    merged: dict[str, list[str]] = {}
    for path in filter(Path.is_file, [main, *drop_ins]):
        try:
            # YAML 1.1, as in k3s: a bare 0644 or `on` changes its meaning.
            document = yaml.safe_load(path.read_bytes()) or {}
        except yaml.YAMLError as error:
            raise FatalError(f"{path}: {error}") from error
        for key, value in document.items():
            name = key.removesuffix("+")
            values = [spelling(item) for item in (value if isinstance(value, list) else [value])]
            merged[name] = (merged.get(name, []) if name != key else []) + values
    return merged


def spelling(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
