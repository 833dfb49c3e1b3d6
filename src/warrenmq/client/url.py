"""Where a broker is, and how to log in."""

from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote, urlsplit

from warrenmq.perf.errors import PerfError

AMQP_PORT: Final = 5672
_FORMS: Final = "give amqp://USER:PASSWORD@HOST:PORT/VHOST, HOST:PORT, or a port on this machine"


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = AMQP_PORT
    user: str = "guest"
    password: str = "guest"
    vhost: str = "/"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Errors never quote the text, which may hold a password."""
    if text.isdecimal():
        text = f"127.0.0.1:{text}"
    try:
        url = urlsplit(text if "://" in text else f"amqp://{text}")
        port = url.port
    except ValueError:
        raise PerfError(f"the broker's host or port is not valid: {_FORMS}") from None
    if url.scheme == "amqps":
        raise PerfError("TLS is not supported: give an amqp:// URL")
    if url.scheme != "amqp" or not url.hostname or url.query or url.fragment:
        raise PerfError(f"the broker's address is not valid: {_FORMS}")
    address = Address(
        url.hostname,
        AMQP_PORT if port is None else port,
        "guest" if url.username is None else unquote(url.username),
        "guest" if url.password is None else unquote(url.password),
        unquote(url.path[1:]) or "/",
    )
    if len(address.vhost.encode()) > 255:
        raise PerfError("a vhost's name holds at most 255 bytes")
    return address
