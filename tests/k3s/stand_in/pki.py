"""Keys and certificates, in the forms that k3s writes."""

import ipaddress
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .product import PRODUCT, write

PEM = serialization.Encoding.PEM


def key_at(path: Path) -> ec.EllipticCurvePrivateKey:
    """The key in the file, which is made if it is absent or unreadable."""
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    except (OSError, ValueError):
        pass
    made = ec.generate_private_key(ec.SECP256R1())
    form = serialization.PrivateFormat.TraditionalOpenSSL
    write(path, made.private_bytes(PEM, form, serialization.NoEncryption()))
    return made


def request_for(key: ec.EllipticCurvePrivateKey) -> bytes:
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return request.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)


def key_in_request(der: bytes) -> CertificatePublicKeyTypes | None:
    try:
        return x509.load_der_x509_csr(der).public_key()
    except ValueError:
        return None


class Authority:
    """The server CA or the client CA: k3s has one of each."""

    def __init__(self, directory: Path, kind: str) -> None:
        self.kind = kind
        self.path = directory / f"{kind}-ca.crt"
        self.key = key_at(directory / f"{kind}-ca.key")
        if not self.path.exists():
            name = subject(f"{PRODUCT}-{kind}-ca@{int(time.time())}")
            draft = unsigned(name, name, self.key.public_key(), days=3650)
            draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            write(self.path, draft.sign(self.key, hashes.SHA256()).public_bytes(PEM))
        self.pem = self.path.read_bytes()

    def issue(self, key: CertificatePublicKeyTypes, name: x509.Name, hosts: Sequence[str] = ()) -> bytes:
        """The certificate, followed by this CA's."""
        draft = unsigned(name, x509.load_pem_x509_certificate(self.pem).subject, key, days=365)
        use = ExtendedKeyUsageOID.SERVER_AUTH if self.kind == "server" else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = draft.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        if hosts:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(alternative, hosts)), critical=False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM) + self.pem


def subject(user: str, *groups: str) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, user)])


def alternative(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def unsigned(
    name: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(issuer, name, key, x509.random_serial_number(), now, now + timedelta(days))
