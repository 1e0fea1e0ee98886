"""Keys and certificates, in the forms that k3s writes."""

import hashlib
import ipaddress
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .product import PRODUCT, write

PEM = serialization.Encoding.PEM
# Where the lab has put this file, it holds the days for which a server's certificates last.
LIFETIME = Path("/etc/lab-certificate-days")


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
            write(self.path, authority(name, self.key, name, self.key).public_bytes(PEM))
        self.pem = self.path.read_bytes()

    def rotate(self) -> tuple[str, str]:
        """A new CA under a new root, which the old CA cross-signs. Gives k3s's hash, and the first one's."""
        old = x509.load_pem_x509_certificate(self.pem)
        key, root_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        root = subject(f"{PRODUCT}-root-ca")
        first = authority(subject(f"{PRODUCT}-{self.kind}-ca-2"), key, root, root_key)
        roots = [authority(root, root_key, old.subject, self.key), authority(root, root_key, root, root_key)]
        bundle = b"".join(certificate.public_bytes(PEM) for certificate in [first, roots[0], old, roots[1]])
        write(self.path, bundle)
        form = serialization.PrivateFormat.TraditionalOpenSSL
        write(self.path.with_suffix(".key"), key.private_bytes(PEM, form, serialization.NoEncryption()))
        return token_hash(bundle), first.fingerprint(hashes.SHA256()).hex()

    def issue(self, key: CertificatePublicKeyTypes, name: x509.Name, hosts: Sequence[str] = ()) -> bytes:
        """The certificate, followed by this CA's."""
        days = int(LIFETIME.read_text()) if LIFETIME.exists() else 365
        draft = unsigned(name, x509.load_pem_x509_certificate(self.pem).subject, key, days)
        use = ExtendedKeyUsageOID.SERVER_AUTH if self.kind == "server" else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = draft.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        if hosts:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(alternative, hosts)), critical=False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM) + self.pem


def authority(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, signer: ec.EllipticCurvePrivateKey
) -> x509.Certificate:
    draft = unsigned(name, issuer, key.public_key(), days=3650)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return draft.sign(signer, hashes.SHA256())


def token_hash(served: bytes) -> str:
    """Of the nearest root that the first certificate leads to; without one, of all that was served."""
    first, *rest = x509.load_pem_x509_certificates(served)
    level = [first]
    for _ in rest:
        level = [above for above in rest if any(has_signed(above, below) for below in level)]
        for root in (above for above in level if above.subject == above.issuer):
            return root.fingerprint(hashes.SHA256()).hex()
    return hashlib.sha256(served).hexdigest()


def has_signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    with suppress(ValueError, InvalidSignature):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False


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
