"""Error messages for a connection that failed, the same for nodes and for `warrenctl`."""

import os
import socket
import ssl

from warrenmq.core.errors import OutcomeUnknownError
from warrenmq.server.links.credentials import is_cookie_mismatch
from warrenmq.server.links.errors import UnreachableError, WrongCookieError
from warrenmq.server.links.names import Address


def unreachable(address: Address, error: Exception) -> UnreachableError:
    if is_cookie_mismatch(error):
        return WrongCookieError(f"cannot connect to {address}: its cookie is not the same as ours")
    refused = isinstance(error, ConnectionRefusedError)
    return UnreachableError(f"cannot reach {address}: {cause_of(error)}", refused)


def unanswered(address: Address, error: Exception) -> OutcomeUnknownError:
    return OutcomeUnknownError(f"{address} did not answer: {cause_of(error)}")


def cause_of(error: Exception) -> str:
    match error:
        case ConnectionRefusedError():
            return "nothing listens there, so the node is not running or uses another port"
        case TimeoutError():
            return "timed out"
        case socket.gaierror() | UnicodeError():
            return "its host name is not in DNS or the hosts file"
        case ssl.SSLError():
            return f"TLS failed ({error.reason}), so that may not be a cluster port"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return str(error)
