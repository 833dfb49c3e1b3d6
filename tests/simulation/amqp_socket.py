"""A client's socket as a node sees it, which hands each frame on as soon as it is written."""

import pika.frame

from warrenmq.core.broker.sockets import Endpoints
from warrenmq.protocols.amqp091.codec.frames import OVERHEAD, PAYLOAD_AT
from warrenmq.protocols.amqp091.connection.connection import Connection

_ENDPOINTS = Endpoints("127.0.0.1", 5672, "client", 40000, loopback=True)


class ClientSocket:
    """It has no latency, so that the checker knows exactly what the node has sent and taken.

    Until it stalls: the node then keeps its output, and the client `is_behind`.
    """

    def __init__(self, node, buffer_bytes, on_frame, on_closed):
        self._node = node
        self._on_frame = on_frame
        self._on_closed = on_closed
        self.buffer_bytes = buffer_bytes
        self.is_open = True
        self.node_reads = True
        self.client_reads = True
        self.unread_bytes = 0
        self.is_behind = False
        self._is_stalled = self._is_taking = False
        self._incoming = b""
        self._unsent = []
        self.connection = node.clients.accept(Connection, self, _ENDPOINTS)

    @property
    def takes_input(self):
        return self.is_open and self.node_reads and self._node.is_running and not self._unsent

    def send(self, data):
        """Only while it `takes_input`. Some sends arrive as two reads."""
        random = self._node.world.random
        if random.random() < 0.2:
            cut = random.randrange(len(data))
            self.connection.received(data[:cut])
            data = data[cut:]
        if self.is_open:
            self.connection.received(data)

    def send_soon(self, data):
        """For answers, which must not reach the node while it is writing."""
        self._unsent.append(data)
        self._node.call_soon(self._send_unsent)

    def stop_reading(self):
        self.client_reads = False

    def read_on(self):
        self.client_reads, self.unread_bytes = True, 0
        if self._is_stalled and self.is_open:
            self._is_stalled = False
            self.connection.set_stalled(False)
            self._node.call_later(1, self._caught_up)

    def kill(self):
        self.is_open = False
        self.connection.lost("reset by the client")

    def catch_up(self):
        """Have the node write now what it would at the end of its turn."""
        if self.is_open and self._node.is_running and not self._is_taking:
            self.connection.outbox.flush()

    # `Socket`, for the node.

    def writelines(self, parts):
        self.write(b"".join(parts))

    def write(self, data):
        if not self.is_open:
            return
        self._is_taking = True
        self._report(lambda: self._take(bytes(data)))
        self._is_taking = False
        if not self.client_reads:
            self.unread_bytes += len(data)
            if self.unread_bytes > self.buffer_bytes and not self._is_stalled:
                self._is_stalled = self.is_behind = True
                self.connection.set_stalled(True)

    def pause_reading(self):
        self.node_reads = False

    def resume_reading(self):
        self.node_reads = True
        if self._unsent:
            self._node.call_soon(self._send_unsent)

    def close(self):
        if self.is_open:
            self.is_open = False
            self._report(self._on_closed)
            self._node.call_soon(lambda: self.connection.lost("closed"))

    abort = close

    def _caught_up(self):
        if self.is_open:
            self.is_behind = self._is_stalled

    def _send_unsent(self):
        while self._unsent and self.is_open and self.node_reads:
            self.connection.received(self._unsent.pop(0))

    def _take(self, data):
        data, at = self._incoming + data, 0
        while at + OVERHEAD <= len(data):
            end = at + OVERHEAD + int.from_bytes(data[at + 3 : at + PAYLOAD_AT])
            if end > len(data):
                break
            self._on_frame(pika.frame.decode_frame(data[at:end])[1])
            at = end
        self._incoming = data[at:]

    def _report(self, action):
        """The node would take a failed check for a bug of its own, and contain it."""
        try:
            action()
        except Exception as error:
            self._node.world.fail(error)
