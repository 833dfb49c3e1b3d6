"""PUBACK and PUBREC, which say what a confirm says, and go out in the order of their publishes."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.runtime import Deferred
from warrenmq.protocols.mqtt.codec.reasons import (
    IMPLEMENTATION_SPECIFIC,
    RECEIVE_MAXIMUM_EXCEEDED,
    MqttError,
)
from warrenmq.protocols.mqtt.codec.wire import MQTT_5, write_ack
from warrenmq.protocols.mqtt.connection.client import MqttClient

# As many as there are packet identifiers.
_UNANSWERED_MAX: Final = 65_535
_FAILURE: Final = 0x80
_CODE_SHIFT: Final = 24


@final
class MqttAcks(Publisher):
    def __init__(self, client: MqttClient) -> None:
        self._client = client
        self._report = Deferred(client.runtime, self._send_ready)
        # For each publish, oldest first: the code, the type of answer and the packet's id in one
        # number, and how many confirms are still due.
        self._answers: list[int] = []
        self._due: list[int] = []
        self._first_tag: i64 = 1

    def issue(self, first: i64, packet_id: i64, code: i64, due: i64) -> i64:
        """The tag for the confirms."""
        count: i64 = len(self._due)
        if count >= _UNANSWERED_MAX:
            raise MqttError(RECEIVE_MAXIMUM_EXCEEDED, f"over {count} publishes are unacknowledged")
        self._answers.append(code << _CODE_SHIFT | first << 16 | packet_id)
        self._due.append(due)
        if due == 0:
            self._report.request()
        return self._first_tag + count

    def outstanding(self) -> i64:
        return len(self._due)

    def confirm(self, tag: i64, accepted: bool) -> None:
        index = tag - self._first_tag
        due: i64 = self._due[index]
        self._due[index] = due - 1
        if not accepted:
            answer = self._answers[index] & 0xFF_FFFF
            self._answers[index] = IMPLEMENTATION_SPECIFIC << _CODE_SHIFT | answer
        if index == 0:
            self._report.request()

    def _send_ready(self) -> None:
        client = self._client
        output = client.output
        count: i64 = 0
        is_refused = False
        while count < len(self._due) and self._due[count] == 0 and not is_refused:
            answer: i64 = self._answers[count]
            code = answer >> _CODE_SHIFT
            count += 1
            if client.version != MQTT_5:
                is_refused = code >= _FAILURE
                code = 0
            if not is_refused:
                write_ack(output.out, answer >> 16 & 0xFF, answer & 0xFFFF, code)
        if count == 0:
            return
        del self._answers[:count]
        del self._due[:count]
        self._first_tag += count
        client.traffic.confirm += count
        output.count_answer(4 * count)
        output.written()
        if is_refused:
            # Before MQTT 5 there is no other way to say so. The client then sends it again.
            reason = "a message was refused: one of its queues is full or unavailable"
            client.fail(MqttError(IMPLEMENTATION_SPECIFIC, reason))
