"""An AMQP client's connection to a simulated node. Its frames are pika's."""

from pika import frame
from pika.spec import Connection

from tests.conformance.wire import CAPABILITIES, PROTOCOL_HEADER
from tests.simulation.amqp_channel import FRAME_MAX_BYTES, AmqpChannel
from tests.simulation.amqp_socket import ClientSocket

_CONNECTION_FORCED = 320


class AmqpConnection:
    def __init__(self, world, node, buffer_bytes):
        self.world = world
        self.node = node
        self.channels = {}
        self.is_open = False
        self._is_closing = False
        self.socket = ClientSocket(node, buffer_bytes, self._take, self._socket_closed)
        self.socket.send(PROTOCOL_HEADER)

    @property
    def is_ready(self):
        return self.is_open and self.socket.takes_input

    @property
    def is_idle(self):
        return self.is_ready and all(channel.is_idle for channel in self.channels.values())

    def channel(self, transactional=False, prefetch=0, shared=False):
        """It has confirms unless it is transactional. It takes the lowest free number."""
        number = min(set(range(1, len(self.channels) + 2)) - self.channels.keys())
        self.channels[number] = AmqpChannel(self, number, transactional, prefetch, shared)
        return self.channels[number]

    def close(self):
        """Only while it `is_idle`."""
        self._end_channels()
        self.socket.send(frame.Method(0, Connection.Close(200, "", 0, 0)).marshal())

    def kill(self):
        self._end_channels()
        self.socket.kill()

    def _end_channels(self):
        self.is_open, self._is_closing = False, True
        for channel in self.channels.values():
            channel.end()

    def _socket_closed(self):
        is_expected = self._is_closing or self.socket.is_behind
        assert is_expected, f"{self.node.name} closed a client's socket without a word"
        self._end_channels()

    def _take(self, received):
        if isinstance(received, frame.Heartbeat):
            return
        if received.channel_number:
            self.channels[received.channel_number].take(received)
            return
        match received.method:
            case Connection.Start():
                properties = {"capabilities": CAPABILITIES}
                self._answer(Connection.StartOk(properties, "PLAIN", "\0guest\0guest"))
            case Connection.Tune():
                self._answer(Connection.TuneOk(2047, FRAME_MAX_BYTES, 0), Connection.Open("/"))
            case Connection.OpenOk():
                self.is_open = True
            case Connection.Close(reply_code=code, reply_text=text):
                assert code == _CONNECTION_FORCED, f"a connection closed: {text}"
                self._end_channels()
                self._answer(Connection.CloseOk())
            case other:
                assert isinstance(other, Connection.CloseOk) and self._is_closing, other

    def _answer(self, *methods):
        self.socket.send_soon(b"".join(frame.Method(0, method).marshal() for method in methods))
