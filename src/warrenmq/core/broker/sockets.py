"""All that the core knows of a client's socket."""

from dataclasses import dataclass, field
from typing import Protocol


class Socket(Protocol):
    def write(self, data: bytes) -> None: ...

    def writelines(self, parts: list[bytes], /) -> None: ...

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def close(self) -> None:
        """Close once everything written has been sent."""

    def abort(self) -> None:
        """Close now."""


@dataclass(frozen=True)
class Certificate:
    """A client certificate that has been verified."""

    # Both as RabbitMQ spells a distinguished name.
    subject: str
    issuer: str
    common_names: tuple[str, ...]
    # Pairs of type ("dns", "ip", "email" or "uri") and name.
    alternative_names: tuple[tuple[str, str], ...]
    # As release 0.1.0 spelled the subject. It differs for e-mail addresses and beyond ASCII.
    former_subject: str


@dataclass(frozen=True)
class Endpoints:
    host: str
    port: int
    peer_host: str
    peer_port: int
    loopback: bool
    # Both empty without TLS.
    tls_version: str = ""
    tls_cipher: str = ""
    certificate: Certificate | None = None
    is_websocket: bool = False
    # That header of a WebSocket's upgrade request.
    authorization: str = field(default="", repr=False)

    def describe(self) -> str:
        """The connection's name, as RabbitMQ forms it."""
        return f"{_address(self.peer_host, self.peer_port)} -> {_address(self.host, self.port)}"


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
