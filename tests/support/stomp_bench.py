"""STOMP clients of a `Bench`."""

from functools import partial

from tests.support.client_bench import Client
from tests.support.stomp_wire import frame, take_frame
from warrenmq.core.broker.statistics import LoginCounts
from warrenmq.protocols.stomp.connection.connection import StompConnection
from warrenmq.protocols.stomp.settings import StompSettings

# Long enough for the simulated disk.
DISK_MS = 50


class StompClient(Client):
    def __init__(self, bench, loopback=True, **settings):
        bench.broker.statistics.logins.setdefault("stomp", LoginCounts())
        connect = partial(StompConnection, StompSettings(**settings))
        super().__init__(bench, loopback, connect=connect)
        bench.clients.append(self)

    def send(self, command, body=b"", **headers):
        self.feed(frame(command, body, **headers))
        return self

    def frames(self, after_ms=DISK_MS):
        """What has arrived since the last look."""
        self._clock.run(after_ms)
        return list(iter(lambda: take_frame(self._incoming), None))

    def names(self):
        return [each.command for each in self.frames()]

    def open(self, **headers):
        assert self.send("CONNECT", accept_version="1.2", **headers).names() == ["CONNECTED"]
        return self
