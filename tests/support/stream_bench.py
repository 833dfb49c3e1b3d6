"""Stream clients of a broker in this process, on the simulated clock."""

from tests.support.client_bench import Bench
from tests.support.stream_wire import StreamWire
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.protocols.stream.connection import StreamConnection
from warrenmq.protocols.stream.service import StreamProtocolService
from warrenmq.protocols.stream.settings import StreamProtocolSettings

# Of simulated time, for a frame that a test waits for.
PATIENCE_MS = 20_000


def start_service(broker):
    return StreamProtocolService(broker, StreamProtocolSettings(address=(broker.peers.name, 5552)))


class StreamBench(Bench):
    def __init__(self, **options):
        super().__init__(**options)
        self.workbench.raise_level()
        self.streams = start_service(self.broker)
        self.wires = []

    def dial_stream(self, loopback=True):
        self.wires.append(BenchWire(self.clock, self.service, self.streams, loopback))
        return self.wires[-1]

    def open(self, **options):
        return self.dial_stream().open("/", **options)


class BenchWire(StreamWire):
    """Also the socket, as the broker sees it."""

    def __init__(self, timeline, clients, service, loopback=True):
        self._timeline = timeline
        self._incoming = bytearray()
        self._unsent = []
        self._last_correlation = 0
        self.unread = []
        self.socket = self
        self.is_read = self.is_reading = True
        self.is_closed = False
        self.connection = clients.accept(
            lambda _, *parts: StreamConnection(service, *parts),
            self,
            Endpoints("127.0.0.1", 5552, "client", 40000, loopback),
        )

    # The client's side.

    def sendall(self, data):
        self._unsent += [data[at : at + 2**17] for at in range(0, len(data), 2**17)]
        self._pass_on()

    def has_sent_all(self):
        return not self._unsent

    def has_unread(self, key):
        """Without waiting."""
        while len(self._incoming) >= 4 + int.from_bytes(self._incoming[:4]):
            self._receive()
        return any(each[0] == key for each in self.unread)

    def read_on(self):
        self.is_reading = True
        self.connection.set_stalled(False)

    def _receive(self):
        self._timeline.run(PATIENCE_MS, lambda: self._incoming or self.is_closed)
        if not self._incoming:
            raise EOFError("closed") if self.is_closed else TimeoutError("no frame came")
        end = 4 + int.from_bytes(self._incoming[:4])
        self._timeline.run(PATIENCE_MS, lambda: len(self._incoming) >= end)
        data, self._incoming[:end] = bytes(self._incoming[4:end]), b""
        self.unread.append((int.from_bytes(data[:2]), int.from_bytes(data[2:4]), data[4:]))

    def _pass_on(self):
        while self._unsent and self.is_read and not self.is_closed:
            self.connection.received(self._unsent.pop(0))

    # The broker's side.

    def write(self, data):
        self._incoming += data
        if not self.is_reading:
            self.connection.set_stalled(True)

    def writelines(self, parts):
        self.write(b"".join(parts))

    def pause_reading(self):
        self.is_read = False

    def resume_reading(self):
        self.is_read = True
        self._timeline.after(0, self._pass_on)

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self._timeline.after(0, lambda: self.connection.lost("closed"))

    abort = close
