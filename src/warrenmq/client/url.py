"""A broker's URL: where it is, and how to log in."""

# Interpreted: no message comes this way.

from dataclasses import dataclass, field
from typing import Final
from urllib.parse import unquote, urlsplit

AMQP_PORTS: Final = {"amqp": 5672, "amqps": 5671}


@dataclass(frozen=True)
class BrokerUrl:
    """As text it has no user and no password, so errors and logs may quote it."""

    scheme: str = "amqp"
    host: str = "127.0.0.1"
    port: int = 5672
    user: str = "guest"
    password: str = field(default="guest", repr=False)
    # Still percent-encoded.
    path: str = ""

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def vhost(self) -> str:
        return unquote(self.path[1:]) or "/"

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_url(text: str, ports: dict[str, int], login: BrokerUrl | None = None) -> BrokerUrl | None:
    """None if it is not valid. `ports` has each scheme that is allowed, with its default port.

    A URL that names no user logs in as `login` does. What is still missing is "guest".
    """
    try:
        text.encode()
        url = urlsplit(text)
        host, port = url.hostname or "", url.port
        host.encode("idna")
    except ValueError:
        return None
    if url.scheme not in ports or not host or url.query or url.fragment:
        return None
    user, password = (login.user, login.password) if login else ("guest", "guest")
    if url.username is not None:
        user = unquote(url.username)
        password = "guest" if url.password is None else unquote(url.password)
    port = ports[url.scheme] if port is None else port
    return BrokerUrl(url.scheme, host, port, user, password, url.path)
