"""The settings of a run. The fields are the options of `warrenmq perf`, which describes them."""

# Interpreted: the parts that move messages copy what they need of it.

import ssl
from dataclasses import dataclass
from typing import Final

from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.url import AMQP_PORTS, BrokerUrl, parse_url
from warrenmq.perf.errors import PerfError

# Every body starts with its sequence number and the time at which it was sent.
STAMP_BYTES: Final = 16
# Leaves room in a routing key's 255 bytes for what is added to the name.
NAME_MAX_BYTES: Final = 200


@dataclass(frozen=True)
class Scenario:
    publish: list[BrokerUrl]
    consume: list[BrokerUrl]
    declare: list[BrokerUrl]
    tls: ssl.SSLContext | None
    mode: str
    name: str
    queues: int
    arguments: dict[str, object]
    # None in mode drain is whatever a queue holds.
    count: int | None
    seconds: float
    rate: int
    size: int
    persistent: bool
    confirm: int
    prefetch: int
    ack: int
    backlog: int
    topic: bool
    keys: int
    fanout: bool
    priorities: int
    dead_letter: bool
    keep: bool
    timeout: float

    def check(self) -> None:
        if len(self.name.encode()) > NAME_MAX_BYTES:
            raise PerfError(f"--name holds at most {NAME_MAX_BYTES} bytes")
        if self.prefetch and self.ack > self.prefetch:
            raise PerfError(f"--ack {self.ack} would wait for ever with --prefetch {self.prefetch}")
        if self.topic and self.fanout:
            raise PerfError("choose one of --topic and --fanout")

    def connect(self, url: BrokerUrl) -> BlockingConnection:
        return BlockingConnection(url, "warrenmq perf", self.timeout, self.tls)

    @property
    def exchange_type(self) -> str:
        """Empty for the default exchange."""
        return "topic" if self.topic else "fanout" if self.fanout else ""

    @property
    def exchange(self) -> str:
        """One of the run's own, so that its messages reach nobody else's queues."""
        return f"{self.name}.{self.exchange_type}" if self.exchange_type else ""

    def queue(self, index: int) -> str:
        return f"{self.name}{index}"

    def entry_queue(self, index: int) -> str:
        """The queue in which messages for `queue(index)` arrive first."""
        return f"{self.queue(index)}-expiring" if self.dead_letter else self.queue(index)


def parse_broker(text: str) -> BrokerUrl:
    """A URL, HOST:PORT or a port. Errors never quote the text, which may hold a password."""
    if text.isdecimal():
        text = f"127.0.0.1:{text}"
    url = parse_url(text if "://" in text else f"amqp://{text}", AMQP_PORTS)
    if url is None:
        raise PerfError(
            "the broker's address is not valid: "
            "give amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, HOST:PORT, or a port on this machine"
        )
    if len(url.vhost.encode()) > 255:
        raise PerfError("a vhost's name holds at most 255 bytes")
    return url


def round_robin(urls: list[BrokerUrl], index: int) -> BrokerUrl:
    return urls[index % len(urls)]
