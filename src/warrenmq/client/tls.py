"""The TLS settings of a client."""

# Interpreted: no message comes this way.

import ssl
from pathlib import Path

from warrenmq.client.errors import ClientError, cause_of


def tls_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Checks the host's name, and trusts the system's authorities and those in `ca_file`."""
    try:
        context = ssl.create_default_context()
        if ca_file is not None:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise ClientError(f"cannot use {ca_file} as a CA file: {cause_of(error)}") from None
    # As before Python 3.13. Few private authorities' certificates meet the strict profile.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
