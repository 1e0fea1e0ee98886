"""Both ends of the proof of identity, as docs/security.md tells it, on top of tpm2-tools.

ask CHALLENGER SERVICE PIN NAME CASE: asks for a certificate with one thing wrong, and prints the answer.
serve PIN: a config service that gives its document for a right proof.
"""

import base64
import hashlib
import hmac
import json
import os
import ssl
import subprocess
import sys
import time
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PURPOSE = "muster proof 1"
CREDENTIAL_HEAD = bytes.fromhex("badcc0de00000001")
SUBJECTS = {
    "another name": "/O=system:nodes/CN=system:node:cp1",
    "another group": "/O=system:nodes/O=system:masters/CN=system:node:{}",
    "another field": "/O=system:nodes/OU=more/CN=system:node:{}",
    "two names": "/O=system:nodes/CN=system:node:{}/CN=system:node:cp1",
}
EXTENSIONS = {
    "a DNS name": "-addext subjectAltName=DNS:kubernetes",
    "an address": "-addext subjectAltName=IP:10.77.0.100",
    "an extension": "-addext basicConstraints=CA:TRUE",
}
# The place of each field in a ticket, and another value for it.
TICKET_FIELDS = {
    "kind": (1, "disk"),
    "fingerprint": (2, "0" * 64),
    "second key": (3, "000b" + "0" * 64),
    "end": (4, "9999999999"),
}


def run(command: str) -> bytes:
    return subprocess.run(command.split(), check=True, capture_output=True).stdout


def in_tpm(command: str) -> None:
    """With no resource manager, each tool leaves its keys loaded."""
    try:
        run(command)
    finally:
        run("tpm2_flushcontext -t")


def sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def tag(secret: bytes, parts: list[str]) -> str:
    digests = b"".join(hashlib.sha256(part.encode()).digest() for part in parts)
    return hmac.new(secret, digests, "sha256").hexdigest()


def send(host: str, path: str, body: str, headers: dict[str, str]) -> tuple[int, str]:
    connection = HTTPSConnection(host, 9443, context=ssl._create_unverified_context())
    connection.request("POST" if body else "GET", path, body, headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def open_challenge(host: str, case: str) -> tuple[str, bytes]:
    if not Path("ak.pub").exists():
        in_tpm("tpm2_createek -G rsa -c ek.ctx -u ek.pub")
        attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|sign"
        in_tpm(f"tpm2_createprimary -C e -G ecc256:ecdsa-sha256:null -a {attributes} -c ak.ctx")
        in_tpm("tpm2_readpublic -c ak.ctx -o ak.pub")
    endorsement = Path("ek.pub").read_bytes()
    if case == "another TPM":
        endorsement = bytes.fromhex(Path("claimed.hex").read_text())
    keys = {
        "kind": "tpm",
        "endorsement": encoded(endorsement[2:]),
        "attestation": encoded(Path("ak.pub").read_bytes()[2:]),
    }
    challenge = json.loads(send(host, "/v1/challenge", json.dumps(keys), {})[1])
    parts = [base64.b64decode(challenge[key]) for key in ("credential", "encrypted")]
    Path("credential").write_bytes(CREDENTIAL_HEAD + b"".join(map(sized, parts)))
    run("tpm2_startauthsession --policy-session -S session")
    try:
        run("tpm2_policysecret -S session -c e")
        in_tpm("tpm2_activatecredential -c ak.ctx -C ek.ctx -i credential -o secret -P session:session")
    finally:
        run("tpm2_flushcontext session")
    return challenge["ticket"], Path("secret").read_bytes()


def dated(ticket: str, end: int) -> tuple[str, bytes]:
    """What the service would have made at another time."""
    ticket = f"{ticket.rpartition('.')[0]}.{end}"
    key = base64.b64decode(Path("serve.pem").read_text().split("PRIVATE KEY-----")[1].split("-----")[0])
    return ticket, hmac.digest(key, f"muster challenge {ticket}".encode(), "sha256")


def signing_request(name: str, case: str) -> str:
    subject = SUBJECTS.get(case, "/O=system:nodes/CN=system:node:{}").format(name)
    der = run(
        "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout node.key "
        f"-outform der -subj {subject} {EXTENSIONS.get(case, '')}"
    )
    return json.dumps({"request": encoded(der)})


def ask(challenger: str, host: str, pin: str, name: str, case: str) -> tuple[int, str]:
    try:
        ticket, secret = open_challenge(challenger, case)
    except subprocess.CalledProcessError as error:
        return 0, f"{error.cmd[0]} failed: {error.stderr}"
    if case in ("dated", "expired"):
        ticket, secret = dated(ticket, int(time.time()) + (60 if case == "dated" else -1))
    if case in TICKET_FIELDS:
        fields = ticket.split(".")
        place, value = TICKET_FIELDS[case]
        ticket = ".".join([*fields[:place], value, *fields[place + 1 :]])
    path, body = "/v1/certificate", signing_request(name, case)
    if case in ("config", "dated"):
        path, body = "/v1/config", ""
    introduction = f"hostname={name}"
    covered = [
        "muster proof 2" if case == "purpose" else PURPOSE,
        "sha256:" + "0" * 64 if case == "pin" else pin,
        ticket,
        "/v1/report" if case == "path" else path,
        "hostname=cp1" if case == "introduction" else introduction,
        signing_request(name, case) if case == "another key" else body,
    ]
    headers = {"Muster-Machine": introduction}
    if case != "no proof":
        proof = tag(os.urandom(32) if case == "secret" else secret, covered)
        headers["Muster-Proof"] = f"{ticket} {proof}"
    return send(host, path, body, headers)


class Service(BaseHTTPRequestHandler):
    secret = os.urandom(32)

    def answer(self, status: int, body: object) -> None:
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("WWW-Authenticate", "Muster-Identity")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self) -> None:
        covered = [PURPOSE, sys.argv[2], "ticket", self.path, self.headers["Muster-Machine"], ""]
        if self.headers["Muster-Proof"] == f"ticket {tag(self.secret, covered)}":
            self.answer(200, {"node-name": "proved-by-tpm"})
        else:
            self.answer(401, {})

    def do_POST(self) -> None:
        keys = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Path("sent.pub").write_bytes(sized(base64.b64decode(keys["endorsement"])))
        Path("secret").write_bytes(self.secret)
        name = "000b" + hashlib.sha256(base64.b64decode(keys["attestation"])).hexdigest()
        run(f"tpm2_makecredential -T none -u sent.pub -s secret -n {name} -o made")
        made = Path("made").read_bytes().removeprefix(CREDENTIAL_HEAD)
        end = 2 + int.from_bytes(made[:2])
        sealed = {"credential": encoded(made[2:end]), "encrypted": encoded(made[end + 2 :])}
        self.answer(200, {"ticket": "ticket", "seconds": 60, **sealed})


if sys.argv[1] == "ask":
    print(json.dumps(ask(*sys.argv[2:])))
else:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("serve.pem")
    server = HTTPServer(("127.0.0.1", 9443), Service)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
