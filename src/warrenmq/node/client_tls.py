"""TLS for clients, from the `ssl_options` keys."""

import ssl
from typing import Final

from warrenmq.node import config_values as values
from warrenmq.node.config_file import ConfigFile

_VERSIONS: Final = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}


def client_tls(file: ConfigFile, listener_key: str) -> ssl.SSLContext:
    """`listener_key` is the setting that asks for TLS, blamed if the certificate is missing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    names = file.take_all("ssl_options.versions", values.one_of(*_VERSIONS)).values()
    versions = [_VERSIONS[name] for name in names or _VERSIONS]
    context.minimum_version, context.maximum_version = min(versions), max(versions)

    certificate = file.take("ssl_options.certfile", values.existing_file, None)
    if certificate is None:
        raise file.error(listener_key, "a TLS listener needs ssl_options.certfile")
    key = file.take("ssl_options.keyfile", values.existing_file, None)
    # With no password at all, OpenSSL would wait for one at the terminal.
    password = file.take("ssl_options.password", values.text, "")
    try:
        context.load_cert_chain(certificate, key, password)
    except ssl.SSLError as error:
        raise file.error(
            "ssl_options.certfile",
            "expected a PEM certificate that fits ssl_options.keyfile and ssl_options.password",
        ) from error

    authorities = file.take("ssl_options.cacertfile", values.existing_file, None)
    verify = file.take("ssl_options.verify", values.one_of("verify_peer", "verify_none"), None)
    required = file.take("ssl_options.fail_if_no_peer_cert", values.boolean, False)
    if authorities is not None:
        try:
            context.load_verify_locations(authorities)
        except ssl.SSLError as error:
            raise file.error("ssl_options.cacertfile", "expected PEM certificates") from error
    if verify == "verify_peer":
        if authorities is None:
            raise file.error("ssl_options.verify", "verify_peer needs ssl_options.cacertfile")
        context.verify_mode = ssl.CERT_REQUIRED if required else ssl.CERT_OPTIONAL
    elif required:
        raise file.error(
            "ssl_options.fail_if_no_peer_cert", "this needs ssl_options.verify = verify_peer"
        )
    return context
