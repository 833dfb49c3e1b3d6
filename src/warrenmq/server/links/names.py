"""Node names, `prefix@host`, and the addresses that they stand for."""

import re
import socket
from collections.abc import Mapping
from typing import Final, NamedTuple

DEFAULT_CLUSTER_PORT: Final = 25672

# A name is also a file name, so neither part may hold a slash.
# A machine's further cores have their number after the prefix.
_NAME: Final = re.compile(
    r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}(~[1-9][0-9]?)?@[A-Za-z0-9_][A-Za-z0-9_.-]{0,149}"
)


class Address(NamedTuple):
    host: str
    port: int
    # If set, whoever answers must have this name: a port may have passed to another node.
    node: str = ""

    def __str__(self) -> str:
        endpoint = endpoint_text(self.host, self.port)
        return f"{self.node} at {endpoint}" if self.node else endpoint


def endpoint_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise ValueError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def short_hostname() -> str:
    return socket.gethostname().partition(".")[0]


def full_name(text: str) -> str:
    """Check a name, and complete a bare prefix with this machine's name."""
    name = text if "@" in text else f"{text}@{short_hostname()}"
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{text!r} is not a node name: use prefix@host, of letters, digits, '_', '-' and '.'"
        )
    return name


def default_name(environ: Mapping[str, str]) -> str:
    return full_name(environ.get("RABBITMQ_NODENAME", "").strip() or "rabbit")


def host_of(name: str) -> str:
    return name.partition("@")[2]
