"""The supervisor's routes: who may call each, and what it answers."""

import base64
import hashlib
import ipaddress
import json
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from . import pki
from .client import RefusedError
from .cluster import Cluster, User
from .product import API_PORT, DATA, PREFIX, PRODUCT, SUPERVISOR_PORT, addresses_on

TLS = DATA / "server/tls"
# What the lab sets for a cluster: its passwords, and the address of the real API server.
SETTINGS = DATA / "server/lab.json"
# While this file exists, the server is still starting. It holds the message of the 503.
STARTING = Path("/etc/lab-starting")
SHARED_FILES = [
    *(f"{kind}-ca.{part}" for kind in ("server", "client") for part in ("crt", "key")),
    *("client-auth-proxy.crt", "client-auth-proxy.key", "lab-ca.crt"),
]
AGENT_GROUPS = {f"{PRODUCT}:agent", "system:nodes", "system:bootstrappers"}
AGENT_ROUTES = {"readyz", "config", "apiservers", "server-ca.crt", "client-ca.crt"}
KUBELET_ROUTES = {"client-kubelet.crt", "serving-kubelet.crt"}


@dataclass
class Call:
    path: str
    headers: Message
    body: bytes
    # From the client certificate, once TLS has verified it.
    certified: User | None


def starting_stage() -> str:
    try:
        return STARTING.read_text().strip()
    except FileNotFoundError:
        return ""


def as_in_go(cidr: str) -> dict[str, str]:
    network = ipaddress.ip_network(cidr)
    return {"IP": str(network.network_address), "Mask": base64.b64encode(network.netmask.packed).decode()}


class Supervisor:
    def __init__(self, address: str) -> None:
        self.address = address
        self.settings = json.loads(SETTINGS.read_text())
        self.server_ca, self.client_ca = pki.Authority(TLS, "server"), pki.Authority(TLS, "client")
        self.hash = hashlib.sha256(self.server_ca.pem).hexdigest()
        self.cluster = Cluster(self.settings["api"], TLS, self.hash[:16])

    def answer(self, call: Call) -> bytes | None:
        """`None` if the path is not the supervisor's."""
        route = call.path.removeprefix(PREFIX + "/")
        if call.path in ("/ping", "/cacerts"):
            return b"pong" if call.path == "/ping" else self.server_ca.pem
        if call.path == "/db/info" or route == "server-bootstrap":
            self.authorize(call, {f"{PRODUCT}:server"})
            if route == "server-bootstrap":
                files = {name: (TLS / name).read_text() for name in SHARED_FILES}
                return json.dumps({"files": files, "settings": self.settings}).encode()
            return json.dumps({"members": self.cluster.members()}).encode()
        if route not in AGENT_ROUTES | KUBELET_ROUTES:
            return None
        user = self.authorize(call, AGENT_GROUPS)
        if route in ("server-ca.crt", "client-ca.crt"):
            return (TLS / route).read_bytes()
        if route == "config":
            config = {"HTTPSPort": API_PORT, "SupervisorPort": SUPERVISOR_PORT, "ClusterDNS": "10.96.0.10"}
            ranges = [as_in_go(text) for text in self.settings["cluster-cidr"]]
            return json.dumps(
                {**config, "ClusterDomain": "cluster.local", "ClusterIPRanges": ranges}
            ).encode()
        if starting_stage():
            raise RefusedError(starting_stage(), 503)
        if route == "apiservers":
            is_ipv6 = ":" in self.settings["cluster-cidr"][0]
            host = f"[{addresses_on('eth0', 'inet6')[0]}]" if is_ipv6 else self.address
            return json.dumps([f"{host}:{API_PORT}"]).encode()
        return b"ok" if route == "readyz" else self.kubelet_certificate(route, call, user)

    def authorize(self, call: Call, groups: set[str]) -> User:
        user = self.authenticate(call)
        if user is None or not groups.intersection(user.groups):
            raise RefusedError("forbidden", 403)
        return user

    def authenticate(self, call: Call) -> User | None:
        """By password, else by certificate, else by bootstrap token."""
        scheme, _, credential = call.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            name, _, password = base64.b64decode(credential).decode().partition(":")
            if self.settings["passwords"].get(name) == password:
                return User(name, (f"{PRODUCT}:{'server' if name == 'server' else 'agent'}",))
        if call.certified:
            return call.certified
        # Until its API server is up, a server does not know bootstrap tokens at all.
        if not scheme or (scheme == "Bearer" and starting_stage()):
            return None
        if scheme == "Bearer" and (user := self.cluster.user_of(credential)):
            return user
        raise RefusedError("not authorized", 401)

    def kubelet_certificate(self, route: str, call: Call, user: User) -> bytes:
        name = self.verified_node(call, user)
        key, appended = pki.key_in_request(call.body), b""
        if key is None:
            shared = TLS / route.replace(".crt", ".key")
            key, appended = pki.key_at(shared).public_key(), shared.read_bytes()
        if route == "client-kubelet.crt":
            return self.client_ca.issue(key, pki.subject(f"system:node:{name}", "system:nodes")) + appended
        try:
            listed = call.headers.get(f"{PRODUCT}-Node-IP", "").split(",")
            addresses = [str(ipaddress.ip_address(text)) for text in listed if text]
        except ValueError as error:
            raise RefusedError("invalid node IP address", 500) from error
        hosts = [name, "localhost", "127.0.0.1", *addresses]
        return self.server_ca.issue(key, pki.subject(name), hosts) + appended

    def verified_node(self, call: Call, user: User) -> str:
        name = call.headers.get(f"{PRODUCT}-Node-Name", "").lower()
        password = call.headers.get(f"{PRODUCT}-Node-Password", "")
        if not name or not password:
            raise RefusedError(f"node {'password' if name else 'name'} not set", 400)
        if user.node() not in (None, name):
            raise RefusedError("header node name does not match auth node name", 400)
        if user.node() and not self.cluster.node(name):
            raise RefusedError(f'unable to verify node identity: nodes "{name}" not found', 401)
        if not self.cluster.accepts_password(name, password):
            raise RefusedError(f"unable to verify password for node {name}: hash does not match", 403)
        return name
