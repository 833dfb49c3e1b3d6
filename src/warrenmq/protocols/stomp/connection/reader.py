"""Takes whole frames from a connection's bytes, for as long as nothing holds the client back."""

from typing import Final, final

from mypy_extensions import i64, trait

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.intake import FREE_BYTES, Intake
from warrenmq.core.broker.throttle import BLOCKED, Throttle
from warrenmq.core.broker.work import COST_PER_TURN, QUEUE_COST
from warrenmq.protocols.stomp.codec.frames import Frame
from warrenmq.protocols.stomp.codec.parser import UNKNOWN_LENGTH, FrameParser
from warrenmq.protocols.stomp.connection.requests import Requests

_SEND: Final = b"SEND"


@trait
class FrameSink:
    def expects(self, frame: Frame) -> bool:
        """Asked before its body is read. After False it is asked again, once `Requests` resumes."""
        raise NotImplementedError

    def take_frame(self, frame: Frame, body: bytes) -> None:
        raise NotImplementedError


@final
class FrameReader:
    def __init__(
        self,
        sink: FrameSink,
        broker: Broker,
        throttle: Throttle,
        requests: Requests,
        intake: Intake,
    ) -> None:
        self._sink = sink
        self._broker = broker
        self._throttle = throttle
        self._requests = requests
        self._intake = intake
        # A stranger may not make us hold more.
        self.parser = FrameParser(broker.settings.initial_frame_max)
        # What the intake has been told of the body that is arriving.
        self._announced: i64 = 0
        self._arrived: i64 = 0

    def read(self) -> None:
        parser, requests, throttle = self.parser, self._requests, self._throttle
        cost: i64 = 0
        while requests.is_open and not (requests.is_waiting or throttle.halted):
            frame = parser.head()
            if frame is None or not self._sink.expects(frame):
                return
            is_send = frame.command == _SEND
            # A body that has begun may end, or it would keep its room for the whole alarm.
            if is_send and self._broker.alarm is not None and self._announced == 0:
                throttle.hold(BLOCKED)
                return
            body = parser.body()
            if body is None:
                self._await_body()
                return
            if self._announced == 0:
                self._sink.take_frame(frame, body)
            else:
                self._end_body()
                self._sink.take_frame(frame, body)
                self._intake.after_body(len(body))
            cost += 1 if is_send or frame.command == b"ACK" else QUEUE_COST
            if cost >= COST_PER_TURN:
                throttle.skip_turn()

    def stop(self) -> None:
        self.parser.discard()
        self._end_body()
        self._intake.after_body(0)

    def _await_body(self) -> None:
        parser = self.parser
        if self._announced == 0:
            size = parser.length
            if size == UNKNOWN_LENGTH:
                size = parser.frame_max if parser.arrived > FREE_BYTES else 0
            if size <= FREE_BYTES:
                return
            self._announced = size
            self._intake.begin_body(size)
        self._intake.add_to_body(parser.arrived - self._arrived)
        self._arrived = parser.arrived

    def _end_body(self) -> None:
        self._intake.end_body(self._announced, self._arrived)
        self._announced = self._arrived = 0
