"""A throwaway certificate authority for client TLS tests."""

import datetime
import ssl
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    def __init__(self, folder: Path, parent=None):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.file = folder / "ca.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = f"authority-{folder.name}"
        is_authority = x509.BasicConstraints(ca=True, path_length=None)
        self.file.write_bytes((parent or self)._sign(_named(self._name), self._key, is_authority))
        # What a holder shows after its own certificate.
        self._chain = self.file.read_bytes() + parent._chain if parent else b""

    def issue(self, common_name, subject=None, address=None):
        """Return the paths of a new certificate, for localhost or `address`, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        host = x509.IPAddress(ip_address(address)) if address else x509.DNSName("localhost")
        hosts = x509.SubjectAlternativeName([host])
        certificate_file = self.folder / f"{common_name}.pem"
        name = x509.Name.from_rfc4514_string(subject) if subject else _named(common_name)
        certificate_file.write_bytes(self._sign(name, key, hosts) + self._chain)
        key_file = self.folder / f"{common_name}.key"
        key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
        )
        return certificate_file, key_file

    def client_context(self, certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        if certificate:
            context.load_cert_chain(*certificate)
        return context

    def revocation_list(self, *certificate_files):
        now = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
        builder = x509.CertificateRevocationListBuilder(
            _named(self._name), now, now + datetime.timedelta(days=1)
        )
        for file in certificate_files:
            serial = x509.load_pem_x509_certificate(file.read_bytes()).serial_number
            builder = builder.add_revoked_certificate(
                x509.RevokedCertificateBuilder(serial, now).build()
            )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def _sign(self, subject, key, extension):
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(_named(self._name))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(hours=1))
            .not_valid_after(now + datetime.timedelta(days=1))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )


def _named(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
