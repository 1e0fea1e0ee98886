"""Simulated machines on loopback: each has its own address, and makes two TLS connections, as an agent does.

usage: fleet.py COUNT KEY CERTIFICATE_FILE

Each machine is a generator that yields the socket it waits to read.
Threads or asyncio would cost more than the service.
"""

import json
import multiprocessing
import os
import select
import socket
import ssl
import sys
import time
from collections.abc import Callable, Generator
from typing import TypeVar

T = TypeVar("T")
Waiting = Generator[ssl.SSLSocket, None, T]

AT_ONCE = 200
PROCESSES = 2
AGENT_DEADLINE = 5
count, key = int(sys.argv[1]), sys.argv[2]
with open(sys.argv[3]) as pem:
    pinned = ssl.PEM_cert_to_DER_cert(pem.read().partition(ssl.PEM_FOOTER)[0] + ssl.PEM_FOOTER)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
tls.set_ecdh_curve("X25519")  # the agent's first choice


def when_readable(stream: ssl.SSLSocket, step: Callable[[], T]) -> Waiting[T]:
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            yield stream


def ask(number: int, request: str, body: str = "") -> Waiting[bytes]:
    source, began = f"127.1.{number // 250}.{number % 250 + 1}", time.monotonic()
    plain = socket.create_connection(("127.0.0.1", 9443), AGENT_DEADLINE, (source, 0))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain.setblocking(False)
    with tls.wrap_socket(plain, do_handshake_on_connect=False) as stream:
        yield from when_readable(stream, stream.do_handshake)
        if stream.getpeercert(binary_form=True) != pinned:
            raise ValueError("another certificate")
        stream.sendall(
            f"{request} HTTP/1.1\r\nHost: 127.0.0.1:9443\r\nAuthorization: Bearer {key}\r\n"
            f"Muster-Machine: mac={0x525401000000 + number:012x}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        whole = b""
        while part := (yield from when_readable(stream, lambda: stream.recv(16384))):
            whole += part
    if time.monotonic() - began > AGENT_DEADLINE:
        raise ValueError("an agent would have given up")
    head, _, answer = whole.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise ValueError(head)
    return answer


def machine(number: int) -> Waiting[None]:
    document = json.loads((yield from ask(number, "GET /v1/config")))
    if document["node-name"] != f"sim{number}" or len(document["token"]) != 23:
        raise ValueError(f"sim{number} got another machine's document")
    status = dict(version=1, node=document["node-name"], registered=True, ready=True, schedulable=True)
    status.update(reason="Ready", message="the node is ready", next="", attempts=1)
    yield from ask(number, "POST /v1/report", json.dumps(status))


def simulate(numbers: list[int]) -> list[str]:
    """Gives the errors."""
    poller = select.epoll()
    waiting: dict[int, Waiting[None]] = {}
    errors: list[str] = []

    def resume(run: Waiting[None]) -> None:
        try:
            if stream := next(run, None):
                waiting[stream.fileno()] = run
                poller.register(stream, select.EPOLLIN)
        except (OSError, ValueError, KeyError) as error:
            errors.append(repr(error))

    while numbers or waiting:
        while numbers and len(waiting) < AT_ONCE / PROCESSES:
            resume(machine(numbers.pop()))
        ready = poller.poll(AGENT_DEADLINE) if waiting else []
        if waiting and not ready:
            raise TimeoutError("the service has stopped answering")
        for descriptor, _ in ready:
            poller.unregister(descriptor)
            resume(waiting.pop(descriptor))
    return errors


start = time.monotonic()
with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
    errors = sum(pool.map(simulate, [list(range(first, count, PROCESSES)) for first in range(PROCESSES)]), [])
seconds, cpu = time.monotonic() - start, os.times().children_user + os.times().children_system
print(json.dumps({"seconds": seconds, "cpu": cpu, "errors": len(errors), "first": errors[:3]}))
