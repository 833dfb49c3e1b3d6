"""A TLS listener that WarrenMQ and RabbitMQ open with the same settings."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rabbitmq import LOOPBACK
from warrenmq.server.links.credentials import LinkCredentials, PemFiles
from warrenmq.testing.ports import reserve_port


@dataclass(frozen=True)
class TlsListener:
    port: int
    files: PemFiles

    @property
    def url(self) -> str:
        return f"amqps://{LOOPBACK}:{self.port}"

    @property
    def settings(self) -> dict[str, str]:
        return {
            "listeners.ssl.default": f"{LOOPBACK}:{self.port}",
            "ssl_options.cacertfile": str(self.files.ca),
            "ssl_options.certfile": str(self.files.certificate),
            "ssl_options.keyfile": str(self.files.key),
            "ssl_options.verify": "verify_none",
        }


@contextmanager
def tls_listener() -> Iterator[TlsListener]:
    """A reserved port, and a certificate from a throwaway authority."""
    with tempfile.TemporaryDirectory(prefix="warrenmq-") as folder, ExitStack() as ports:
        files = LinkCredentials(secrets.token_bytes()).write_pem(Path(folder), [LOOPBACK])
        yield TlsListener(reserve_port(ports), files)
