"""`server`, which joins a cluster or else founds one; and the lab's own first server."""

import json
import os
import signal
from contextlib import suppress
from typing import NoReturn

from . import pki
from .client import Client, RefusedError, address_of
from .flags import Flags
from .listener import listen
from .node import Node, address_in, name_of
from .product import API_PORT, DATA, PREFIX, PRODUCT, SUPERVISOR_PORT, FatalError, log, signal_ready, write
from .supervisor import SETTINGS, TLS, Supervisor

ETCD = DATA / "server/db/etcd"
WAL = ETCD / "member/wal/0.wal"
TOMBSTONE = ETCD / "tombstone"


def run_first() -> NoReturn:
    """A supervisor without a node, from the files that the lab has put on its disk."""
    listen(Supervisor(address_in(Flags([]))), [])
    idle()


def run(flags: Flags) -> NoReturn:
    if TOMBSTONE.exists():
        log("tombstone file has been detected, removing data dir to rejoin the cluster")
        ETCD.rename(ETCD.with_name(f"etcd-old-{os.urandom(4).hex()}"))
    if not WAL.exists() and not flags.get("server"):
        found(flags)
    try:
        supervisor = Supervisor(address_in(flags)) if WAL.exists() else join(flags)
        listen(supervisor, flags.all("tls-san"))
        client = Client(("127.0.0.1", SUPERVISOR_PORT), supervisor.settings["passwords"]["node"])
    except RefusedError as error:
        # Unlike an agent, a server exits.
        raise FatalError(f"starting kubernetes: preparing server: {error}") from error
    node = Node(flags, client)
    node.start(("127.0.0.1", API_PORT))
    roles = {f"node-role.kubernetes.io/{role}": "true" for role in ("control-plane", "etcd")}
    supervisor.cluster.call("PATCH", f"/api/v1/nodes/{node.name}", {"metadata": {"labels": roles}})
    signal_ready(f"{PRODUCT} is up and running")
    node.keep_running(lambda: exit_if_removed(supervisor))


def exit_if_removed(supervisor: Supervisor) -> None:
    with suppress(RefusedError):
        if (ETCD / "name").read_text() not in (member["name"] for member in supervisor.cluster.members()):
            write(TOMBSTONE, "")
            raise FatalError("This node has been removed from the cluster")


def found(flags: Flags) -> NoReturn:
    """Leaves what a new cluster would: a CA and a datastore. Nothing runs on them."""
    pki.Authority(TLS, "server")
    write(WAL if PRODUCT == "rke2" or flags.is_on("cluster-init") else DATA / "server/db/state.db", "")
    signal_ready("Founded a new cluster")
    idle()


def join(flags: Flags) -> Supervisor:
    ETCD.mkdir(parents=True, exist_ok=True)
    if not flags.token():
        raise FatalError("token is required to join a cluster")
    # With no forwarder between, the certificate must name the address in `server`.
    client = Client(address_of(flags.get("server")), flags.token())
    Client(client.address, flags.get("agent-token") or flags.token()).get(f"{PREFIX}/config")
    bootstrap = json.loads(client.get(f"{PREFIX}/server-bootstrap", "server"))
    for file, content in bootstrap["files"].items():
        write(TLS / file, content)
    write(SETTINGS, json.dumps(bootstrap["settings"]))
    name, members = name_of(flags), json.loads(client.get("/db/info", "server"))["members"]
    if any(member["name"].rpartition("-")[0] == name for member in members):
        raise FatalError("etcd cluster join failed: duplicate node name found")
    peer_url = f"https://{address_in(flags)}:2380"
    if any(peer_url in member["peerURLs"] for member in members):
        raise FatalError("etcd cluster join failed: etcdserver: Peer URLs already exists")
    supervisor, member = Supervisor(address_in(flags)), f"{name}-{os.urandom(4).hex()}"
    supervisor.cluster.add_member(name, member, peer_url)
    write(ETCD / "name", member)
    write(WAL, "")
    return supervisor


def idle() -> NoReturn:
    while True:
        signal.pause()
