"""Cuts a socket's bytes into packets."""

from typing import Final, final

from mypy_extensions import i64, trait

from warrenmq.core.broker.throttle import HOLDING, Throttle
from warrenmq.protocols.mqtt.codec.reasons import malformed

# In about microseconds: what one connection's packets may cost before the others get their turn.
_COST_PER_TURN: Final = 8_192
# How much is read ahead while a packet waits for the cluster.
_READ_AHEAD_BYTES: Final = 64 * 1024
# What `take_packet` answers in place of a cost, to be given the same packet later.
NOT_NOW: Final = -1


@trait
class PacketSink:
    def expect_packet(self, first: i64, size: i64) -> bool:
        """A packet's fixed header has come. False to be asked again later."""
        raise NotImplementedError

    def take_packet(self, first: i64, data: bytes, at: i64, end: i64) -> i64:
        """Returns what the packet has cost, or NOT_NOW."""
        raise NotImplementedError


@final
class PacketReader:
    def __init__(self, sink: PacketSink, throttle: Throttle) -> None:
        # None once it is stopped.
        self._sink: PacketSink | None = sink
        self._throttle = throttle
        # What has come and has not been taken, from the start of a packet on.
        self._parts: list[bytes] = []
        self._size: i64 = 0
        # The size of the first packet in it, if that is known to be unfinished.
        self._needed: i64 = 0
        # While a packet's work goes on, the next ones wait.
        self.is_waiting = False

    def feed(self, data: bytes) -> None:
        sink = self._sink
        if sink is None:
            return
        if self._size != 0 or self.is_held():
            if data:
                self._parts.append(data)
                self._size += len(data)
            if self.is_waiting and self._size > _READ_AHEAD_BYTES:
                self._throttle.hold(HOLDING)
            if self._size < self._needed or self.is_held():
                return
            data = b"".join(self._parts)
            self._parts.clear()
            self._size = self._needed = 0
        at = self._take_packets(sink, data)
        if at < len(data) and not self._is_stopped():
            self._parts.append(data[at:])
            self._size = len(data) - at

    def go_on(self) -> None:
        """After a wait."""
        self.is_waiting = False
        self._throttle.release(HOLDING)

    def is_held(self) -> bool:
        return self.is_waiting or self._throttle.halted

    def has_waiting(self) -> bool:
        """Whether more has come behind a packet whose work goes on."""
        return self.is_waiting and self._size != 0

    def stop(self) -> None:
        self._sink = None
        self._parts.clear()
        self._size = 0

    def _is_stopped(self) -> bool:
        return self._sink is None

    def _take_packets(self, sink: PacketSink, data: bytes) -> i64:
        """Returns how far it got."""
        at: i64 = 0
        size: i64 = len(data)
        spent: i64 = 0
        while at + 2 <= size and not (self._is_stopped() or self.is_held()):
            if spent >= _COST_PER_TURN:
                self._throttle.skip_turn()
                spent = 0
                continue
            start = at + 1
            length: i64 = 0
            shift: i64 = 0
            while True:
                if start == size:
                    return at
                byte: i64 = data[start]
                start += 1
                length |= (byte & 0x7F) << shift
                if byte < 0x80:
                    break
                shift += 7
                if shift == 28:
                    raise malformed("its length has more than four bytes")
            first: i64 = data[at]
            end = start + length
            if not sink.expect_packet(first, end - at):
                break
            if end > size:
                self._needed = end - at
                break
            cost = sink.take_packet(first, data, start, end)
            if cost == NOT_NOW:
                break
            spent += cost
            at = end
        return at
