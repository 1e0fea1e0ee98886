"""The HTTPS ports of a server: the supervisor's routes, and the Kubernetes API behind them."""

import http.client
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from . import pki
from .client import RefusedError
from .cluster import User
from .product import API_PORT, PRODUCT, SUPERVISOR_PORT, write
from .supervisor import TLS, Call, Supervisor, starting_stage

# One line of JSON for each request, from which scenarios learn what a host really sent.
REQUEST_LOG = Path("/run/lab-requests.log")
# Where the lab has put this file, it holds an address at which this is a server with etcd alone.
ETCD_ONLY = Path("/etc/lab-etcd-only")
PASSED_ON = ("accept", "content-type", "user-agent")


def listen(supervisor: Supervisor, further_names: list[str]) -> None:
    key, chain = TLS / "dynamic.key", TLS / "dynamic.crt"
    names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1"]
    names += [socket.gethostname(), supervisor.address, *further_names]
    write(
        chain, supervisor.server_ca.issue(pki.key_at(key).public_key(), pki.subject(PRODUCT, PRODUCT), names)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, key)
    context.load_verify_locations(supervisor.client_ca.path)
    context.verify_mode = ssl.CERT_OPTIONAL
    for port in {SUPERVISOR_PORT, API_PORT}:
        threading.Thread(target=Listener(port, context, supervisor).serve_forever, daemon=True).start()


def plain(address: str) -> str:
    return address.removeprefix("::ffff:")


class Listener(ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 128

    def __init__(self, port: int, context: ssl.SSLContext, supervisor: Supervisor) -> None:
        super().__init__(("::", port), Handler)
        self.context, self.supervisor = context, supervisor

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Callers hang up at any time, and some on purpose in the handshake.
        with suppress(OSError, http.client.HTTPException), self.context.wrap_socket(request, True) as secured:
            Handler(secured, client_address, self)


class Handler(BaseHTTPRequestHandler):
    server: Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream: http.client.HTTPSConnection | None = None

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.path.partition("?")[0], self.headers, body, self.certified())
        port = self.server.server_port
        try:
            if starting_stage() == "starting":
                raise RefusedError("starting", 503)
            if port == SUPERVISOR_PORT and (answer := self.server.supervisor.answer(call)) is not None:
                self.reply(200, "text/plain", answer)
            elif port == API_PORT:
                self.relay(call)
            else:
                raise RefusedError("not found", 404)
        except RefusedError as error:
            code = error.code or 503
            status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": str(error)}
            self.reply(code, "application/json", json.dumps({**status, "code": code}).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def certified(self) -> User | None:
        fields = [
            field for part in (self.connection.getpeercert() or {}).get("subject", ()) for field in part
        ]
        groups = tuple(value for kind, value in fields if kind == "organizationName")
        return User(dict(fields)["commonName"], groups) if fields else None

    def reply(self, code: int, kind: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def relay(self, call: Call) -> None:
        supervisor = self.server.supervisor
        if starting_stage():
            raise RefusedError("apiserver not ready", 503)
        if ETCD_ONLY.exists() and ETCD_ONLY.read_text() == plain(self.connection.getsockname()[0]):
            raise RefusedError("apiserver disabled", 503)
        answer = self.ask_api(call)
        kind = answer.headers.get("Content-Type", "text/plain")
        if "watch=" in self.path and answer.status == 200:
            self.stream(kind, answer)
            return
        body = answer.read()
        if call.path == "/api/v1/nodes" and answer.status == 201 and call.certified:
            supervisor.cluster.tie_to_node(call.certified.node() or "")
        if "/endpoint" in call.path:
            # To a node, this server is the API server.
            body = body.replace(f'"{supervisor.cluster.host}"'.encode(), f'"{supervisor.address}"'.encode())
        self.reply(answer.status, kind, body)

    def ask_api(self, call: Call) -> http.client.HTTPResponse:
        headers = [(name, value) for name, value in self.headers.items() if name.lower() in PASSED_ON]
        if call.certified:
            headers.append(("X-Remote-User", call.certified.name))
            headers += [("X-Remote-Group", group) for group in call.certified.groups]
        elif self.headers.get("Authorization", "").startswith("Bearer "):
            headers.append(("Authorization", self.headers["Authorization"]))
        else:
            raise RefusedError("Unauthorized", 401)
        self.upstream = self.upstream or self.server.supervisor.cluster.connect(bool(call.certified))
        self.upstream.putrequest(self.command, self.path)
        for header in [*headers, ("Content-Length", str(len(call.body)))]:
            self.upstream.putheader(*header)
        self.upstream.endheaders(call.body)
        return self.upstream.getresponse()

    def stream(self, kind: str, answer: http.client.HTTPResponse) -> None:
        self.send_response(answer.status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        while part := answer.read1():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        headers = getattr(self, "headers", {})
        user = self.certified()
        entry = {
            "from": plain(self.client_address[0]),
            "verb": self.command,
            "uri": getattr(self, "path", ""),
            "user": user.name if user else "",
            "has_secret": "Authorization" in headers or f"{PRODUCT}-Node-Password" in headers,
            "user_agent": headers.get("User-Agent", ""),
            "code": int(code),
            "time": time.time(),
        }
        with REQUEST_LOG.open("a") as log:
            log.write(json.dumps(entry) + "\n")
