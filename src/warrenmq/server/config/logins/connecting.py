"""How a backend's server is reached: its URL, TLS and timeouts."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

from yarl import URL

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile

_VERSIONS: Final = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
_HOUR_MS: Final = 60 * 60 * 1000


class ClientTls(NamedTuple):
    verifies: bool
    # None for the system's authorities.
    cacertfile: Path | None
    certfile: Path | None
    keyfile: Path | None
    versions: tuple[ssl.TLSVersion, ...]
    context: ssl.SSLContext


def url(*schemes: str) -> Callable[[str], str]:
    def read(value: str) -> str:
        parsed = URL(value)
        if parsed.scheme not in schemes or not parsed.host or " " in value:
            raise ValueError(f"expected a URL that begins with {':// or '.join(schemes)}://")
        return value

    return read


def seconds(value: str) -> float:
    """From milliseconds. Nothing may wait for ever, so "infinity" is an hour."""
    return (_HOUR_MS if value == "infinity" else values.integer(1, _HOUR_MS)(value)) / 1000


def client_tls(file: ConfigFile, prefix: str, takes_password: bool = True) -> ClientTls:
    """The server's certificate and name are checked, unless `verify` says not to."""
    modes = values.one_of("verify_peer", "verify_none")
    older = file.take(f"{prefix}.peer_verification", modes, "verify_peer")
    verifies = file.take(f"{prefix}.verify", modes, older) == "verify_peer"
    cacertfile, certfile, keyfile = (
        file.take(f"{prefix}.{name}", values.existing_file, None)
        for name in ("cacertfile", "certfile", "keyfile")
    )
    password = file.take(f"{prefix}.password", values.text, "") if takes_password else ""
    names = file.take_all(f"{prefix}.versions", values.one_of(*_VERSIONS)).values()
    versions = tuple(_VERSIONS[name] for name in names or _VERSIONS)
    # The name is checked under both values: only `verify_none` turns that off.
    file.take(f"{prefix}.hostname_verification", values.one_of("wildcard", "none"), None)
    file.take(prefix, values.one_of("none"), None)
    try:
        context = ssl.create_default_context(cafile=cacertfile)
    except ssl.SSLError:
        raise file.error(f"{prefix}.cacertfile", "expected PEM certificates") from None
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if keyfile and not certfile:
        raise file.error(f"{prefix}.keyfile", f"this needs {prefix}.certfile")
    if certfile:
        try:
            context.load_cert_chain(certfile, keyfile, password)
        except ssl.SSLError:
            problem = f"expected a PEM certificate that fits {prefix}.keyfile"
            raise file.error(f"{prefix}.certfile", problem) from None
    return ClientTls(verifies, cacertfile, certfile, keyfile, versions, context)
