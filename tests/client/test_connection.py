"""The client's connection and URLs, without a socket."""

import pytest
from librt.strings import BytesWriter

from warrenmq.client.connection import NO_FRAME, ClientConnection
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.requests import text
from warrenmq.client.url import AMQP_PORTS, BrokerUrl, parse_url
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import long, short


@pytest.fixture
def connection():
    return ClientConnection(BrokerUrl(), "/", "test", 0)


def frame(kind, payload, channel=1):
    out = BytesWriter()
    frames.write_frame(out, kind, channel, payload)
    return out.getvalue()


def test_frames_are_whole_however_the_bytes_arrive(connection):
    seen = []
    for byte in frame(frames.BODY, b"one") + frame(frames.HEARTBEAT, b""):
        connection.feed(bytes([byte]))
        if (kind := connection.next_frame()) != NO_FRAME:
            seen.append((kind, connection.payload()))
    assert seen == [(frames.BODY, b"one"), (frames.HEARTBEAT, b"")]


def test_only_a_content_header_may_outgrow_the_frame_size(connection):
    connection.feed(frame(frames.HEADER, bytes(200_000)) + frame(frames.BODY, bytes(200_000)))
    assert connection.next_frame() == frames.HEADER
    with pytest.raises(ClientError, match="does not speak AMQP"):
        connection.next_frame()


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 400 Bad Request\r\n",
        frames.PROTOCOL_HEADER,
        frame(frames.METHOD, long(methods.CONNECTION_START)),
    ],
)
def test_another_protocol_is_named(connection, answer):
    connection.feed(answer)
    with pytest.raises(ClientError, match="5672 does not speak AMQP"):
        connection.next_frame()
        connection.handle_method()


@pytest.mark.parametrize(
    ("method", "code", "channel", "kind"),
    [
        (methods.CHANNEL_CLOSE, 404, 1, RefusedError),
        (methods.CONNECTION_CLOSE, 530, 0, RefusedError),
        (methods.CONNECTION_CLOSE, 320, 0, ClientError),
    ],
)
def test_a_close_is_answered_and_raised(connection, method, code, channel, kind):
    connection.feed(frame(frames.METHOD, long(method) + short(code) + text("why") + long(0)))
    connection.next_frame()
    with pytest.raises(ClientError, match=f"answered {code} why") as raised:
        connection.handle_method()
    assert raised.type is kind
    assert connection.out.getvalue().endswith(frame(frames.METHOD, long(method + 1), channel))
    assert connection.is_closed == (channel == 0)


def test_a_url_has_defaults_and_never_shows_its_password():
    url = parse_url("amqps://ann:p%40ss@[::1]/a%2Fb", AMQP_PORTS)
    assert (url.user, url.password, url.vhost) == ("ann", "p@ss", "a/b")
    assert str(url) == "amqps://[::1]:5671"
    assert "p@ss" not in repr(url)
    assert parse_url("amqp://mq", AMQP_PORTS, login=url).password == "p@ss"
    assert parse_url("amqp://bob@mq", AMQP_PORTS, login=url).password == "guest"
