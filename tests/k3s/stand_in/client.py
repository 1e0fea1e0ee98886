"""A node's side of the supervisor's protocol: tokens, trust and requests."""

import base64
import http.client
import json
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from .pki import token_hash
from .product import FatalError

BOOTSTRAP_TOKEN = re.compile(r"[a-z0-9]{6}\.[a-z0-9]{16}")


class RefusedError(Exception):
    """A request that failed, with the HTTP status if one came."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Token:
    def __init__(self, text: str) -> None:
        self.hash, self.secret = "", text
        if text.startswith("K10"):
            self.hash, _, rest = text[3:].partition("::") if "::" in text else ("", "", text[3:])
            self.secret = rest if BOOTSTRAP_TOKEN.fullmatch(rest) else rest.partition(":")[2]
        if len(self.hash) not in (0, 64):
            raise RefusedError("invalid token CA hash length")
        if not self.secret:
            raise RefusedError("invalid token format")

    def authorization(self, user: str) -> str:
        if BOOTSTRAP_TOKEN.fullmatch(self.secret):
            return f"Bearer {self.secret}"
        return "Basic " + base64.b64encode(f"{user}:{self.secret}".encode()).decode()


def trusting(ca: bytes | None, identity: tuple[Path, Path] | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.load_verify_locations(cadata=ca.decode())
    if identity:
        context.load_cert_chain(*identity)
    return context


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise FatalError(f"only https:// URLs are supported, invalid scheme: {url}")
    return parts.hostname, parts.port or 443


def request(
    address: tuple[str, int],
    context: ssl.SSLContext,
    path: str,
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
    method: str | None = None,
) -> bytes:
    connection = http.client.HTTPSConnection(*address, context=context, timeout=10)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        answer = connection.getresponse()
        content = answer.read()
    except (OSError, http.client.HTTPException) as error:
        raise RefusedError(f"{path}: {error}") from error
    finally:
        connection.close()
    if answer.status >= 300:
        message = json.loads(content)["message"] if content.startswith(b"{") else content.decode()
        raise RefusedError(f"{path}: {answer.status} {message}", answer.status)
    return content


class Client:
    """Made only once the server has proved the token's hash, so no credential goes out before."""

    def __init__(self, address: tuple[str, int], token: str) -> None:
        self.address, self.token = address, Token(token)
        self.ca = request(address, trusting(None), "/cacerts")
        request(address, trusting(self.ca), "/cacerts")
        served = token_hash(self.ca)
        if self.token.hash not in ("", served):
            cause = "token CA hash does not match the Cluster CA certificate hash"
            raise RefusedError(f"{cause}: {self.token.hash} != {served}")
        self.identity: tuple[Path, Path] | None = None

    def get(
        self, path: str, user: str = "node", headers: dict[str, str] | None = None, body: bytes | None = None
    ) -> bytes:
        headers = {"Authorization": self.token.authorization(user), **(headers or {})}
        try:
            return request(self.address, trusting(self.ca, self.identity), path, headers, body)
        except RefusedError as error:
            if error.code != 401 or not self.identity:
                raise
        # The certificate's Node may be gone, which leaves the token.
        return request(self.address, trusting(self.ca), path, headers, body)
