"""The TLS settings that a URI's query asks for."""

# Interpreted: it is not on a message's path.

import ssl
from pathlib import Path

from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError, cause_of
from warrenmq.client.tls import tls_context


def context_for(uri: BridgeUri) -> ssl.SSLContext:
    """It reads files, so call it in a thread. The peer is verified unless the URI says not to."""
    options = uri.tls
    for key in ("cacertfile", "certfile", "keyfile"):
        if key in options and not Path(options[key]).is_file():
            raise ClientError(f"the {key} of {uri} is not a file on this node")
    context = tls_context(Path(options["cacertfile"]) if "cacertfile" in options else None)
    is_verified = options.get("verify") != "verify_none"
    context.check_hostname = is_verified and options.get("server_name_indication") != "disable"
    if not is_verified:
        context.verify_mode = ssl.CERT_NONE
    if "certfile" in options:
        try:
            # Without a password, OpenSSL would ask for one at the terminal.
            password = options.get("password", "")
            context.load_cert_chain(options["certfile"], options.get("keyfile"), password)
        except OSError as error:
            raise ClientError(f"cannot use the certfile of {uri}: {cause_of(error)}") from None
    return context


def server_name_of(uri: BridgeUri) -> str:
    named = uri.tls.get("server_name_indication", "")
    return uri.host if named in ("", "disable") else named
