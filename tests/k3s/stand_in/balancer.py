"""An agent's forwarder on loopback, through which all its requests go."""

import json
import socket
import threading
from contextlib import suppress

from .client import address_of
from .product import DATA, write


class Balancer:
    def __init__(self, name: str, port: int, url: str) -> None:
        self.address, self.url = ("127.0.0.1", port), url
        self.cache = DATA / f"agent/etc/{name}-load-balancer.json"
        self.servers: list[str] = []
        with suppress(OSError, ValueError):
            cached = json.loads(self.cache.read_text())
            # Reused whenever the URL is the same, also if another cluster now answers there.
            self.servers = cached["ServerAddresses"] if cached["ServerURL"] == url else []
        threading.Thread(target=self.accept, args=[socket.create_server(self.address)], daemon=True).start()

    def learn(self, servers: list[str]) -> None:
        self.servers = servers
        write(self.cache, json.dumps({"ServerURL": self.url, "ServerAddresses": servers}))

    def accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self.forward, args=[listener.accept()[0]], daemon=True).start()

    def forward(self, caller: socket.socket) -> None:
        with caller:
            for url in [*(f"https://{server}" for server in self.servers), self.url]:
                with suppress(OSError), socket.create_connection(address_of(url), timeout=5) as server:
                    server.settimeout(None)
                    threading.Thread(target=copy, args=[caller, server], daemon=True).start()
                    copy(server, caller)
                    return


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
