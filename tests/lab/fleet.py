"""Simulated machines on loopback: each has its own address, and a TLS connection a request, as an agent has.

usage: fleet.py COUNT PIN (inventory | STEP...)

The service admits by identity. A machine's TPM is a public key alone, so its secret is derived from the
service's own key; the service does all its usual work.
Each machine is a generator that yields the socket it waits to read.
Threads or asyncio would cost more than the service.
"""

import base64
import hashlib
import hmac
import json
import multiprocessing
import select
import socket
import ssl
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Waiting = Generator[ssl.SSLSocket, None, T]

PROCESSES = 2
AGENT_DEADLINE = 5
# What comes before an RSA modulus in an endorsement key's public area, and around it in X.509.
ENDORSEMENT = bytes.fromhex(
    "0001000b000300b20020837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa"
    "00060080004300100800000000000100"
)
KEY_INFO = "30820122300d06092a864886f70d01010105000382010f003082010a0282010100{}0203010001"
ATTESTATION = bytes.fromhex("0023000b00040472000000100018000b00030010" + "000101" * 2)

count, pin, steps = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
pem = Path("/etc/muster/serve.pem").read_text()
service_key = base64.b64decode(pem.split("PRIVATE KEY-----")[1].split("-----")[0])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
tls.set_ecdh_curve("X25519")  # the agent's first choice


def address(number: int) -> str:
    return f"127.1.{number // 250}.{number % 250 + 1}"


def modulus(number: int) -> bytes:
    return b"\xff" + hashlib.shake_128(str(number).encode()).digest(254) + b"\x01"


def fingerprint(number: int) -> str:
    return hashlib.sha256(bytes.fromhex(KEY_INFO.format(modulus(number).hex()))).hexdigest()


def proof(number: int, path: str, introduction: str, body: str) -> str:
    ticket = f"1.tpm.{fingerprint(number)}.00.{int(time.time()) + 3600}"
    secret = hmac.digest(service_key, f"muster challenge {ticket}".encode(), "sha256")
    covered = ["muster proof 1", pin, ticket, path, introduction, body]
    digests = b"".join(hashlib.sha256(part.encode()).digest() for part in covered)
    return f"{ticket} {hmac.digest(secret, digests, 'sha256').hex()}"


def when_readable(stream: ssl.SSLSocket, step: Callable[[], T]) -> Waiting[T]:
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            yield stream


def ask(number: int, path: str, content: object = None) -> Waiting[Any]:
    method, body = ("GET", "") if content is None else ("POST", json.dumps(content))
    introduction, began = f"mac={0x525401000000 + number:012x}", time.monotonic()
    plain = socket.create_connection(("127.0.0.1", 9443), AGENT_DEADLINE, (address(number), 0))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain.setblocking(False)
    with tls.wrap_socket(plain, do_handshake_on_connect=False) as stream:
        yield from when_readable(stream, stream.do_handshake)
        stream.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:9443\r\nMuster-Machine: {introduction}\r\n"
            f"Muster-Proof: {proof(number, path, introduction, body)}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        whole = b""
        while part := (yield from when_readable(stream, lambda: stream.recv(16384))):
            whole += part
    if time.monotonic() - began > AGENT_DEADLINE:
        raise ValueError("an agent would have given up")
    head, _, answer = whole.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise ValueError(whole)
    return json.loads(answer) if b"application/json" in head else None


def prove(number: int) -> Waiting[None]:
    areas = {"endorsement": ENDORSEMENT + modulus(number), "attestation": ATTESTATION}
    keys = {name: base64.b64encode(area).decode() for name, area in areas.items()}
    challenge = yield from ask(number, "/v1/challenge", {"kind": "tpm", **keys})
    if fingerprint(number) not in challenge["ticket"]:
        raise ValueError(f"sim{number} got another machine's challenge")


def fetch(number: int) -> Waiting[None]:
    if (yield from ask(number, "/v1/config"))["node-name"] != f"sim{number}":
        raise ValueError(f"sim{number} got another machine's document")


def report(number: int, revision: str = "old") -> Waiting[None]:
    """With the revision `old`, it waits for its turn to change."""
    status = dict(version=1, node=f"sim{number}", registered=True, ready=True, schedulable=True)
    status.update(reason="Ready", message="the node is ready", next="", attempts=1, revision=revision)
    if revision == "old":
        status["change"] = dict(state="waiting", revision="new", message="it waits for its turn")
    yield from ask(number, "/v1/report", status)


def ask_for_turn(number: int, is_granted: bool) -> Waiting[None]:
    answer = yield from ask(number, "/v1/rollout", {"node": f"sim{number}", "revision": "new"})
    # The service itself may have been freeing a slot just then.
    if answer["message"] == "another machine asked first":
        yield from ask_for_turn(number, is_granted)
    elif answer["granted"] != is_granted:
        raise ValueError(f"sim{number} was told {answer}")


def change(number: int) -> Waiting[None]:
    yield from ask_for_turn(number, True)
    yield from report(number, "new")


STEPS: dict[str, Callable[[int], Waiting[None]]] = {
    "prove": prove,
    "fetch": fetch,
    "report": report,
    "wait": lambda number: ask_for_turn(number, number == 0),
    "change": change,
}


def machine(number: int) -> Waiting[None]:
    for step in steps:
        yield from STEPS[step](number)


def simulate(numbers: list[int], at_once: int = 100) -> list[str]:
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
        while numbers and len(waiting) < at_once:
            resume(machine(numbers.pop()))
        ready = poller.poll(AGENT_DEADLINE) if waiting else []
        if waiting and not ready:
            raise TimeoutError("the service has stopped answering")
        for descriptor, _ in ready:
            poller.unregister(descriptor)
            resume(waiting.pop(descriptor))
    return errors


if steps == ["inventory"]:
    print("name,identity,address,role")
    for number in range(count):
        print(f"sim{number},{fingerprint(number)},{address(number)},gpu")
    sys.exit()
# The first machine gets the only turn. To change, they go one after another.
alone = count if "change" in steps else 1
errors = simulate(list(reversed(range(alone))), at_once=1)
with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
    shares = [list(range(alone + first, count, PROCESSES)) for first in range(PROCESSES)]
    errors += sum(pool.map(simulate, shares), [])
sys.exit(f"{len(errors)} machines failed, such as: {errors[:3]}" if errors else 0)
