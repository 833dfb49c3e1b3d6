"""TLS for a listener, from `ssl_options.*` or its twins under `management` and `prometheus`."""

import os
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Final

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.tls import ServerTls, TlsFileError, TlsOptions

_TLS_1_2, _TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
_VERSIONS: Final = {"tlsv1.2": _TLS_1_2, "tlsv1.3": _TLS_1_3}
_CRL_CHECKS: Final = {
    "false": ssl.VERIFY_DEFAULT,
    "peer": ssl.VERIFY_CRL_CHECK_LEAF,
    "true": ssl.VERIFY_CRL_CHECK_CHAIN,
}


def tls_context(file: ConfigFile, prefix: str, listener_key: str) -> ServerTls:
    """`listener_key` is the setting that asks for TLS, blamed if the certificate is missing."""

    def path(name: str) -> Path | None:
        return file.take(f"{prefix}.{name}", values.existing_file, None)

    certfile, cacertfile = path("certfile"), path("cacertfile")
    if certfile is None:
        raise file.error(listener_key, f"a TLS listener needs {prefix}.certfile")
    ciphers = _ciphers(file, prefix)
    crl_check = file.take(f"{prefix}.crl_check", values.one_of(*_CRL_CHECKS), "false")
    options = TlsOptions(
        prefix=prefix,
        certfile=certfile,
        keyfile=path("keyfile"),
        # With no password at all, OpenSSL would wait for one at the terminal.
        password=file.take(f"{prefix}.password", values.text, ""),
        cacertfile=cacertfile,
        dhfile=path("dhfile"),
        versions=_versions(file, prefix, ciphers),
        verify_mode=_verify_mode(file, prefix, cacertfile),
        depth=file.take(f"{prefix}.depth", values.integer(0, 255), None),
        crl_check=_CRL_CHECKS[crl_check],
        crl_folders=_crl_folders(file, prefix),
        ciphers=tuple(ciphers.values()),
        honor_cipher_order=file.take(f"{prefix}.honor_cipher_order", values.boolean, True),
        client_renegotiation=file.take(f"{prefix}.client_renegotiation", values.boolean, True),
    )
    try:
        return ServerTls(options)
    except TlsFileError as error:
        raise file.error(f"{prefix}.{error.setting}", str(error)) from error


def _ciphers(file: ConfigFile, prefix: str) -> dict[str, str]:
    """Those that OpenSSL has, by their keys."""
    given = file.take_all(f"{prefix}.ciphers", values.text)
    if not given:
        return {}
    probe = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with suppress(ssl.SSLError):
        probe.set_ciphers(":".join(given.values()))
    available = {cipher["name"] for cipher in probe.get_ciphers()}
    ciphers = {f"{prefix}.ciphers.{number}": name for number, name in given.items()}
    if available.isdisjoint(given.values()):
        raise file.error(next(iter(ciphers)), "OpenSSL has none of the ciphers by those names")
    for key, name in ciphers.items():
        if name not in available:
            file.warn(key, f"OpenSSL does not offer {name}")
    return {key: name for key, name in ciphers.items() if name in available}


def _versions(file: ConfigFile, prefix: str, ciphers: dict[str, str]) -> list[ssl.TLSVersion]:
    """As in Erlang, a list of ciphers turns off the versions for which it has none."""
    names = file.take_all(f"{prefix}.versions", values.one_of(*_VERSIONS)).values()
    versions = {_VERSIONS[name] for name in names or _VERSIONS}
    if not ciphers:
        return sorted(versions)
    first_key = next(iter(ciphers))
    versions &= {_TLS_1_3 if name.startswith("TLS_") else _TLS_1_2 for name in ciphers.values()}
    if not versions:
        raise file.error(first_key, f"none of the ciphers is for one of {prefix}.versions")
    # Python cannot keep OpenSSL from choosing it, so nearly every client would be turned away.
    preferred = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).get_ciphers()[0]["name"]
    if _TLS_1_3 in versions and preferred not in ciphers.values():
        raise file.error(first_key, f"ciphers for TLS 1.3 must include {preferred}")
    return sorted(versions)


def _verify_mode(file: ConfigFile, prefix: str, cacertfile: Path | None) -> ssl.VerifyMode:
    verify = file.take(f"{prefix}.verify", values.one_of("verify_peer", "verify_none"), None)
    required = file.take(f"{prefix}.fail_if_no_peer_cert", values.boolean, verify == "verify_peer")
    if verify == "verify_peer":
        if cacertfile is None:
            raise file.error(f"{prefix}.verify", f"verify_peer needs {prefix}.cacertfile")
        return ssl.CERT_REQUIRED if required else ssl.CERT_OPTIONAL
    if required:
        raise file.error(
            f"{prefix}.fail_if_no_peer_cert", f"this needs {prefix}.verify = verify_peer"
        )
    return ssl.CERT_NONE


def _crl_folders(file: ConfigFile, prefix: str) -> list[Path]:
    folders = []
    for name in file.keys_below(f"{prefix}.crl_sources"):
        key = f"{prefix}.crl_sources.{name}"
        if name.endswith(".path"):
            folder = file.take(key, values.text, "")
            if not os.path.isdir(folder):
                raise file.error(key, f"{folder!r} is not a folder")
            folders.append(Path(folder))
        elif "." not in name and file.take(key, values.text, "") != "dir":
            raise file.error(key, "CRLs are not fetched: use `dir`, and keep that folder fresh")
    return folders
