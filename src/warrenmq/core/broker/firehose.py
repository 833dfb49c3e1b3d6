"""RabbitMQ's firehose: a traced vhost's publishes and deliveries, copied to amq.rabbitmq.trace."""

from typing import Final, final

from warrenmq.core.broker.notices import NoticePublisher, room_for_headers
from warrenmq.core.catalog.commands.vhosts import TRACE_EXCHANGE
from warrenmq.core.catalog.records import Vhost
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.message.message import (
    NAME_MAX_BYTES,
    NO_TTL,
    Message,
    join_address,
    split_address,
)
from warrenmq.core.message.properties import HEADERS, NAMES, find_property, with_property
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.message.tables import Field, encode_table, encode_text, long_field
from warrenmq.core.routing.history import routing_keys_of
from warrenmq.core.routing.router import Router
from warrenmq.core.routing.taps import DELIVER, PUBLISH, VHOST, Passage, Tap
from warrenmq.core.runtime import Runtime

# The frame size that clients ask for unless they are told otherwise.
_HEADERS_MAX_BYTES: Final = 127 * 1024
# More names than this fit in no frame.
_QUEUES_NAMED_MAX: Final = _HEADERS_MAX_BYTES // 6
# The headers that can be too large for a frame, which are left out from the largest on.
_OPTIONAL: Final = ("properties", "routed_queues", "routing_keys")
_NUMBERS: Final = ("delivery_mode", "priority", "timestamp")
_ADDRESS_START: Final = bytes([len(TRACE_EXCHANGE)]) + TRACE_EXCHANGE.encode()


@final
class Firehose(Tap):
    """The tap on every vhost whose record says that it is traced."""

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        router: Router,
        queues: QueueService,
        node: str,
        frame_max: int,
    ) -> None:
        self._catalog = catalog
        self._taps = router.taps
        self._node = node
        self._publisher = NoticePublisher(
            runtime, catalog, router, queues, TRACE_EXCHANGE, "traces"
        )
        self._headers_max_bytes = room_for_headers(frame_max, _HEADERS_MAX_BYTES)
        self._scan = PropertyScan()
        self._catalog_changed([(None, vhost) for vhost in catalog.vhosts.values()])
        catalog.watch(self._catalog_changed)

    def see(self, passage: Passage) -> None:
        if (
            passage.event in (PUBLISH, DELIVER)
            and self._catalog.is_source(passage.vhost, TRACE_EXCHANGE)
            # Or each trace that is delivered would cause another.
            and not passage.message.address.startswith(_ADDRESS_START)
        ):
            publisher = self._publisher
            publisher.runtime.run(lambda: publisher.publish(passage.vhost, self._trace(passage)))

    def _trace(self, passage: Passage) -> Message:
        message = passage.message
        exchange = split_address(message.address)[0]
        self._scan.read(message.properties)
        keys = routing_keys_of(message, self._scan)
        headers: dict[str, object] = {
            "exchange_name": Field("S", exchange),
            "routing_keys": [Field("S", key) for key in keys],
            "properties": _as_table(message.properties),
            "node": self._node,
        }
        if passage.event == DELIVER:
            key = b"deliver." + encode_text(passage.queues[0].name)
            headers["redelivered"] = _integer(int(passage.redelivered))
        else:
            key = b"publish." + exchange
            headers["routed_queues"] = passage.queue_names(_QUEUES_NAMED_MAX)
        headers["vhost"] = passage.vhost
        headers["connection"] = passage.client.connection
        headers["channel"] = _integer(passage.channel)
        headers["user"] = passage.client.user
        # Clients decode the key, so a long one is not cut inside a character.
        key = key[:NAME_MAX_BYTES].decode("utf-8", "ignore").encode()
        address = join_address(TRACE_EXCHANGE.encode(), key)
        properties = with_property(b"\0\0", HEADERS, self._fitted(headers))
        return Message(address, properties, message.body, False, 0, NO_TTL)

    def _fitted(self, headers: dict[str, object]) -> bytes:
        table = encode_table(headers)
        left_out: list[str] = []
        while len(table) > self._headers_max_bytes:
            sizes = [(len(encode_table({"": headers[n]})), n) for n in _OPTIONAL if n in headers]
            if not sizes:
                break
            left_out.append(max(sizes)[1])
            del headers[left_out[-1]]
            headers["headers_left_out"] = left_out
            table = encode_table(headers)
        return table

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(old, Vhost) and old.tracing:
                self._taps.remove(old.name, VHOST, "", self)
            if isinstance(new, Vhost) and new.tracing:
                self._taps.add(new.name, VHOST, "", self)


def _as_table(properties: bytes) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, flag in NAMES.items():
        value = find_property(properties, flag)
        if value is None:
            continue
        if name in _NUMBERS:
            table[name] = _integer(int.from_bytes(value, "big", signed=len(value) == 8))
        else:
            table[name] = Field("F" if flag == HEADERS else "S", value)
    return table


def _integer(number: int) -> Field:
    """RabbitMQ gives each 32 bits, and so mangles a timestamp that needs more."""
    if -(2**31) <= number < 2**31:
        return Field("I", number.to_bytes(4, "big", signed=True))
    return long_field(number)
