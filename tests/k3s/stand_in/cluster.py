"""The real API server behind the supervisor, which takes the supervisor's word for who is calling."""

import base64
import hashlib
import hmac
import http.client
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .client import RefusedError, request, trusting
from .product import API_PORT, PRODUCT

SECRETS = "/api/v1/namespaces/kube-system/secrets"
# There is no etcd of the stand-in's own, so a ConfigMap stands for each member.
MEMBERS = "/api/v1/namespaces/kube-system/configmaps"


class User(NamedTuple):
    name: str
    groups: tuple[str, ...]

    def node(self) -> str | None:
        is_node = "system:nodes" in self.groups and self.name.startswith("system:node:")
        return self.name.removeprefix("system:node:") if is_node else None


class Cluster:
    def __init__(self, host: str, tls: Path, identifier: str) -> None:
        self.host, self.identifier = host, identifier
        front_proxy = (tls / "client-auth-proxy.crt", tls / "client-auth-proxy.key")
        self.context = trusting((tls / "lab-ca.crt").read_bytes(), front_proxy)
        self.plain_context = trusting((tls / "lab-ca.crt").read_bytes())

    def connect(self, vouching: bool) -> http.client.HTTPSConnection:
        context = self.context if vouching else self.plain_context
        return http.client.HTTPSConnection(self.host, API_PORT, context=context)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """As the administrator. `None` stands for a 404."""
        headers = {
            "X-Remote-User": f"system:{PRODUCT}-supervisor",
            "X-Remote-Group": "system:masters",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        content = None if body is None else json.dumps(body).encode()
        try:
            return json.loads(request((self.host, API_PORT), self.context, path, headers, content, method))
        except RefusedError as error:
            if error.code == 404:
                return None
            raise

    def user_of(self, token: str) -> User | None:
        review = self.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
        status = review["status"]
        return (
            User(status["user"]["username"], status["user"]["groups"])
            if status.get("authenticated")
            else None
        )

    def node(self, name: str) -> Any:
        return self.call("GET", f"/api/v1/nodes/{name}")

    def accepts_password(self, node: str, password: str) -> bool:
        """The first password seen for a name wins."""
        name = f"{node}.node-password.{PRODUCT}"
        secret = self.call("GET", f"{SECRETS}/{name}")
        if secret is None:
            data = {"hash": base64.b64encode(salted(password, os.urandom(8))).decode()}
            secret = self.call("POST", SECRETS, {"metadata": {"name": name}, "immutable": True, "data": data})
            self.tie_to_node(node)
        known = base64.b64decode(secret["data"]["hash"])
        return hmac.compare_digest(known, salted(password, known[:8]))

    def members(self) -> list[dict[str, Any]]:
        found = self.call("GET", f"{MEMBERS}?labelSelector=etcd-member-of={self.identifier}")
        return [{"name": item["data"]["name"], "peerURLs": [item["data"]["peer"]]} for item in found["items"]]

    def add_member(self, node: str, name: str, peer_url: str) -> None:
        metadata = {"name": f"{node}.etcd-member", "labels": {"etcd-member-of": self.identifier}}
        self.call("POST", MEMBERS, {"metadata": metadata, "data": {"name": name, "peer": peer_url}})

    def tie_to_node(self, name: str) -> None:
        """Has the password and the etcd member go when the Node does."""
        with suppress(RefusedError):
            if node := self.node(name):
                owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
                for path in (f"{SECRETS}/{name}.node-password.{PRODUCT}", f"{MEMBERS}/{name}.etcd-member"):
                    self.call("PATCH", path, {"metadata": {"ownerReferences": [owner]}})


def salted(password: str, salt: bytes) -> bytes:
    return salt + hashlib.scrypt(password.encode(), salt=salt, n=16, r=8, p=1)
