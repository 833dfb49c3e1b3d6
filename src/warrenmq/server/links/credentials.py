"""Mutual TLS from the cookie alone.

Whoever has the cookie derives the same authority key and signs a certificate of its own with
it. A peer whose certificate verifies therefore knows the cookie, which itself never travels.
"""

import hmac
import ipaddress
import os
import ssl
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from warrenmq.server.links.cookie import stretched

_P256_ORDER: Final = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
# The cookie does not expire, and a wrong clock must not split a cluster.
_VALID_FROM: Final = datetime(1970, 1, 1, tzinfo=UTC)
_VALID_UNTIL: Final = datetime(9999, 12, 31, tzinfo=UTC)
_AUTHORITY: Final = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "WarrenMQ cookie")])
_LEAF: Final = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "WarrenMQ node")])
# What a side hears when the other has rejected its certificate.
_REJECTION_ALERTS: Final = ("TLSV1_ALERT_UNKNOWN_CA", "TLSV1_ALERT_DECRYPT_ERROR")


class PemFiles(NamedTuple):
    ca: Path
    certificate: Path
    key: Path


class LinkCredentials:
    """The TLS contexts for both ends of a connection to a cluster port."""

    def __init__(self, cookie: bytes) -> None:
        seed = stretched(cookie)
        scalar = int.from_bytes(seed) % (_P256_ORDER - 1) + 1
        self._authority_key = ec.derive_private_key(scalar, ec.SECP256R1())
        # Signs the web UI's logins, which every node then accepts.
        self.session_key = hmac.digest(seed, b"web sessions", "sha256")
        # The ssl module takes keys only from files.
        with tempfile.TemporaryDirectory(prefix="warrenmq-") as folder:
            files = self.write_pem(Path(folder), ())
            self.dialling = _context(ssl.PROTOCOL_TLS_CLIENT, files)
            self.answering = _context(ssl.PROTOCOL_TLS_SERVER, files)
        self.answering.num_tickets = 0

    def write_pem(self, folder: Path, hosts: Iterable[str]) -> PemFiles:
        """Write the authority, and a new key with a certificate that is good for `hosts`."""
        key = ec.generate_private_key(ec.SECP256R1())
        authority = self._certificate(_AUTHORITY, self._authority_key).add_extension(
            x509.BasicConstraints(ca=True, path_length=0), critical=True
        )
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        leaf = self._certificate(_LEAF, key).add_extension(
            x509.ExtendedKeyUsage(usages), critical=False
        )
        if names := [_alternative_name(host) for host in hosts]:
            leaf = leaf.add_extension(x509.SubjectAlternativeName(names), critical=False)
        key_pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return PemFiles(
            _write_private(folder / "ca.pem", self._sign(authority)),
            _write_private(folder / "certificate.pem", self._sign(leaf)),
            _write_private(folder / "key.pem", key_pem),
        )

    def _certificate(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(
            self._authority_key.public_key()
        )
        return (
            x509.CertificateBuilder()
            .issuer_name(_AUTHORITY)
            .subject_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(_VALID_FROM)
            .not_valid_after(_VALID_UNTIL)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(signer, critical=False)
        )

    def _sign(self, certificate: x509.CertificateBuilder) -> bytes:
        signed = certificate.sign(self._authority_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)


def is_cookie_mismatch(error: BaseException) -> bool:
    """Whether a TLS handshake failed because the two sides hold different cookies."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return True
    return isinstance(error, ssl.SSLError) and error.reason in _REJECTION_ALERTS


def _context(protocol: int, files: PemFiles) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # Anyone with the cookie can sign any name, so names are checked in the greeting instead.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(files.ca)
    context.load_cert_chain(files.certificate, files.key)
    return context


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write_private(path: Path, content: bytes) -> Path:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    return path
