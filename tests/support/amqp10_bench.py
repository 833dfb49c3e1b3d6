"""AMQP 1.0 clients of one node's core, on pretend sockets and in simulated time."""

from tests.support.amqp10_wire import Amqp10Wire, queue_address
from tests.support.client_bench import Bench, Client
from warrenmq.server.protocols.amqp10 import Amqp10Factory

# How long a read waits before it takes the socket for closed.
PATIENCE_MS = 200_000


class PretendSocket(Client):
    """Both ends: the broker's as `Client`, and the one that an `Amqp10Wire` uses."""

    def sendall(self, data):
        self.offer(data)

    def makefile(self, _mode):
        return self

    def read(self, size):
        waited_ms = 0
        while len(self._incoming) < size and not self.is_closed and waited_ms < PATIENCE_MS:
            self._clock.run(step_ms := 1 + waited_ms // 4)
            waited_ms += step_ms
        data = bytes(self._incoming[:size])
        del self._incoming[:size]
        return data

    def unread_bytes(self):
        return len(self._incoming)


class Amqp10Bench(Bench):
    def __init__(self, is_upgraded=True, **options):
        super().__init__(**options)
        self._factory = Amqp10Factory("/")
        if is_upgraded:
            self.workbench.raise_level()

    def dial_wire(self):
        self.clients.append(PretendSocket(self, True, int, self._factory))
        return Amqp10Wire(self.clients[-1])

    def wire(self, window=10_000, **fields):
        return self.dial_wire().open("/", **fields).begin(window)

    def new_queue(self, name, **arguments):
        """Returns its address."""
        wire, address = self.wire(), queue_address(name)
        named = {key.replace("_", "-"): value for key, value in arguments.items()}
        assert wire.manage()("PUT", address, {"arguments": named})[0] == 201
        wire.disconnect()
        return address
