"""TLS for a listener, from `ssl_options.*` or its twins under `management` and `prometheus`."""

import ssl
from datetime import datetime
from pathlib import Path
from typing import Final

from cryptography import x509

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile

_VERSIONS: Final = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}


class ServerTls(ssl.SSLContext):
    """A listener's TLS context, with the path and expiry of the certificate that it loaded."""

    certfile: Path
    expires_at: datetime


def tls_context(file: ConfigFile, prefix: str, listener_key: str) -> ServerTls:
    """`listener_key` is the setting that asks for TLS, blamed if the certificate is missing."""
    context = ServerTls(ssl.PROTOCOL_TLS_SERVER)
    names = file.take_all(f"{prefix}.versions", values.one_of(*_VERSIONS)).values()
    versions = [_VERSIONS[name] for name in names or _VERSIONS]
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    _load_certificate(context, file, prefix, listener_key)
    _set_verification(context, file, prefix)
    return context


def _load_certificate(context: ServerTls, file: ConfigFile, prefix: str, listener_key: str) -> None:
    certificate = file.take(f"{prefix}.certfile", values.existing_file, None)
    if certificate is None:
        raise file.error(listener_key, f"a TLS listener needs {prefix}.certfile")
    key = file.take(f"{prefix}.keyfile", values.existing_file, None)
    # With no password at all, OpenSSL would wait for one at the terminal.
    password = file.take(f"{prefix}.password", values.text, "")
    try:
        context.load_cert_chain(certificate, key, password)
        chain = x509.load_pem_x509_certificates(certificate.read_bytes())
    except (ssl.SSLError, ValueError) as error:
        raise file.error(
            f"{prefix}.certfile",
            f"expected a PEM certificate that fits {prefix}.keyfile and {prefix}.password",
        ) from error
    context.certfile = certificate
    context.expires_at = min(each.not_valid_after_utc for each in chain)


def _set_verification(context: ssl.SSLContext, file: ConfigFile, prefix: str) -> None:
    authorities = file.take(f"{prefix}.cacertfile", values.existing_file, None)
    verify = file.take(f"{prefix}.verify", values.one_of("verify_peer", "verify_none"), None)
    required = file.take(f"{prefix}.fail_if_no_peer_cert", values.boolean, False)
    if authorities is not None:
        try:
            context.load_verify_locations(authorities)
        except ssl.SSLError as error:
            raise file.error(f"{prefix}.cacertfile", "expected PEM certificates") from error
    if verify == "verify_peer":
        if authorities is None:
            raise file.error(f"{prefix}.verify", f"verify_peer needs {prefix}.cacertfile")
        context.verify_mode = ssl.CERT_REQUIRED if required else ssl.CERT_OPTIONAL
    elif required:
        raise file.error(
            f"{prefix}.fail_if_no_peer_cert", f"this needs {prefix}.verify = verify_peer"
        )
