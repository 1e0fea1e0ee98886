"""The names and paths of the product that this program was installed as, and its ties to the host."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

PRODUCT = Path(sys.argv[0]).name
DATA = Path("/var/lib/rancher", PRODUCT)
PREFIX = f"/v1-{PRODUCT}"
API_PORT = 6443
SUPERVISOR_PORT = 9345 if PRODUCT == "rke2" else API_PORT
# Taken away, so that containerd cannot signal readiness in our place.
NOTIFY_SOCKET = os.environ.pop("NOTIFY_SOCKET", None)


class FatalError(Exception):
    """Ends the process, which systemd then starts again."""


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def write(path: Path, content: str | bytes) -> None:
    """In place, as k3s does it, so a reader can meet half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def addresses_on(interface: str, family: str) -> list[str]:
    shown = json.loads(subprocess.check_output(["ip", "-json", "address", "show", interface]))[0]["addr_info"]
    return [entry["local"] for entry in shown if entry["family"] == family and entry["scope"] == "global"]


def signal_ready(message: str) -> None:
    log(message)
    if NOTIFY_SOCKET:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1\n", NOTIFY_SOCKET.replace("@", "\0", 1))
