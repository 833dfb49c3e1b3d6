"""Publishing and getting messages."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Annotated, Any, Final, Literal

from msgspec import DecodeError, Meta, Raw, Struct, json

from warrenmq.admin import messages
from warrenmq.admin.reach import Row
from warrenmq.admin.values import readable
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE
from warrenmq.core.forwarding.proxy.handle import Fetched
from warrenmq.core.message.message import join_address, split_address
from warrenmq.management.call import Call
from warrenmq.management.errors import HttpError, bad_request
from warrenmq.management.routes import BODY_MAX_BYTES, LARGE_BODY_MAX_BYTES, HttpRoutes
from warrenmq.management.rules import MANAGEMENT
from warrenmq.management.tables import plain_properties, properties_from

routes: Final = HttpRoutes()

_Count = Annotated[int, Meta(ge=0)]

_OUTCOMES: Final = {
    "ack_requeue_true": REQUEUE,
    "reject_requeue_true": REQUEUE,
    "ack_requeue_false": ACK,
    "reject_requeue_false": REJECT,
}


class _Publication(Struct):
    routing_key: str
    payload: str
    payload_encoding: Literal["string", "base64"]
    properties: dict[str, Any] = {}


class _Payload(Struct):
    payload: Raw


class _Get(Struct):
    count: _Count
    ackmode: str
    encoding: Literal["auto", "base64"]
    truncate: _Count | None = None


@routes(
    MANAGEMENT, "POST", "exchanges/{vhost}/{exchange}/publish", body_max_bytes=LARGE_BODY_MAX_BYTES
)
async def publish(call: Call) -> Row:
    _check_only_payload_is_large(call.content)
    given = call.body(_Publication)
    try:
        is_text = given.payload_encoding == "string"
        body = given.payload.encode() if is_text else _from_base64(given.payload)
    except ValueError:
        raise bad_request("the payload is not valid Base64") from None
    address = join_address(call.exchange.encode(), given.routing_key.encode())
    properties = properties_from(given.properties)
    return {"routed": await messages.publish(call.broker, call.session, address, properties, body)}


@routes(MANAGEMENT, "POST", "queues/{vhost}/{name}/get")
async def get(call: Call) -> list[Row]:
    given = call.body(_Get)
    if given.ackmode not in _OUTCOMES:
        raise bad_request(f"ackmode must be one of {', '.join(_OUTCOMES)}")
    taken = await messages.fetch(call.session, call.name, given.count, _OUTCOMES[given.ackmode])
    return [_row(fetched, given) for fetched in taken]


def _check_only_payload_is_large(content: bytes) -> None:
    """Text is cheap to read, but millions of small values would stall the node for seconds."""
    if len(content) <= BODY_MAX_BYTES:
        return
    try:
        payload = bytes(json.decode(content, type=_Payload).payload)
    except (DecodeError, RecursionError, UnicodeError) as error:
        raise bad_request(str(error)) from None
    if not payload.startswith(b'"') or len(content) - len(payload) > BODY_MAX_BYTES:
        reason = f"all but the payload's text may be {BODY_MAX_BYTES} bytes at most"
        raise HttpError(413, "too_large", reason)


def _from_base64(text: str) -> bytes:
    # The base64 command breaks its output into lines.
    return b64decode("".join(text.split()), validate=True)


def _row(fetched: Fetched, given: _Get) -> Row:
    message = fetched.message
    assert message is not None
    exchange, key = split_address(message.address)
    return {
        "exchange": readable(exchange),
        "routing_key": readable(key),
        "redelivered": fetched.redelivered,
        "message_count": fetched.remaining,
        "properties": plain_properties(message.properties),
        "payload_bytes": len(message.body),
        **_payload(message.body[: given.truncate], given.encoding),
    }


def _payload(body: bytes, encoding: str) -> Row:
    if encoding == "auto":
        with suppress(UnicodeDecodeError):
            return {"payload": body.decode(), "payload_encoding": "string"}
    return {"payload": b64encode(body).decode(), "payload_encoding": "base64"}
