import struct

import pytest
from pika.spec import Basic, Channel, Connection, Queue

from tests.conformance.wire import (
    BODY,
    HEADER,
    HEARTBEAT,
    METHOD,
    frame,
    header_frame,
    method_frame,
    publish_frames,
)
from tests.support.messaging import await_depth, drain, publish

PUBLISH = method_frame(Basic.Publish(routing_key="anywhere"))
QOS = method_frame(Basic.Qos())
DECLARE_UP_TO_ARGUMENTS = method_frame(Queue.Declare(queue="never"))[7:-5]

# What is sent, the reply code, and how the reply text starts. RabbitMQ ends some of these texts
# with a dump of Erlang terms.
CASES = {
    "unknown frame type": (frame(9, 1, b"?"), 501, "FRAME_ERROR - type 9"),
    "wrong end marker": (QOS[:-1] + b"\x00", 501, "FRAME_ERROR - type 1"),
    "frame over the limit": (frame(BODY, 1, bytes(140_000)), 501, "FRAME_ERROR - type 3"),
    "empty method frame": (frame(METHOD, 1, b""), 501, "FRAME_ERROR - "),
    "truncated method": (frame(METHOD, 1, QOS[7:-3]), 501, "FRAME_ERROR - cannot decode"),
    "bytes after a method": (
        frame(METHOD, 1, QOS[7:-1] + b"?"),
        501,
        "FRAME_ERROR - cannot decode",
    ),
    "table longer than its frame": (
        frame(METHOD, 1, DECLARE_UP_TO_ARGUMENTS + struct.pack(">I", 1000)),
        501,
        "FRAME_ERROR - cannot decode",
    ),
    "truncated content header": (PUBLISH + frame(HEADER, 1, b"\0\x3c"), 501, "FRAME_ERROR - "),
    "heartbeat on a channel": (frame(HEARTBEAT, 1, b""), 505, "UNEXPECTED_FRAME - type 8"),
    "content on channel 0": (frame(BODY, 0, b"?"), 505, "UNEXPECTED_FRAME - type 3"),
    "header without a publish": (
        header_frame(0),
        505,
        "UNEXPECTED_FRAME - expected method frame, got non method frame instead",
    ),
    "body without a publish": (
        frame(BODY, 1, b"?"),
        505,
        "UNEXPECTED_FRAME - expected method frame, got non method frame instead",
    ),
    "method in place of a header": (
        PUBLISH + QOS,
        505,
        "UNEXPECTED_FRAME - expected content header for class 60, got non content header frame",
    ),
    "header of another class": (
        PUBLISH + header_frame(0, class_id=50),
        505,
        "UNEXPECTED_FRAME - expected content header for class 60, got one for class 50 instead",
    ),
    "method in place of a body": (
        PUBLISH + header_frame(5) + QOS,
        505,
        "UNEXPECTED_FRAME - expected content body, got non content body frame instead",
    ),
    "channel method on channel 0": (
        method_frame(Channel.Open(), 0),
        504,
        "CHANNEL_ERROR - unexpected method in connection state running",
    ),
    "second connection.open": (
        method_frame(Connection.Open(), 0),
        504,
        "CHANNEL_ERROR - unexpected method in connection state running",
    ),
    "name that is not UTF-8": (
        method_frame(Queue.Declare(queue=b"\xff")),
        501,
        "FRAME_ERROR - Malformed UTF-8 in shortstr",
    ),
    "flow-ok that was not asked for": (
        method_frame(Channel.FlowOk(active=True)),
        503,
        "COMMAND_INVALID - unimplemented method",
    ),
    "a server's method": (
        method_frame(Basic.QosOk()),
        503,
        "COMMAND_INVALID - unimplemented method",
    ),
}


@pytest.mark.parametrize(("data", "code", "text"), CASES.values(), ids=CASES)
def test_malformed_input_closes_only_that_connection(wire, channel, data, code, text):
    wire.write(data)
    reply_code, reply_text = wire.connection_error()
    assert (reply_code, reply_text[: len(text)]) == (code, text)
    channel.basic_qos()


def test_a_half_sent_message_is_never_delivered(wire, channel, queue):
    publish(channel, queue, b"held")
    wire.call(Basic.Get(queue=queue))
    wire.write(publish_frames(queue, b"never finished")[:-5])
    wire.socket.close()
    await_depth(channel, queue, 1)
    assert drain(channel, queue) == [b"held"]
