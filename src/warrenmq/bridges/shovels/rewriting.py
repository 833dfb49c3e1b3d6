"""What a shovel changes in a message: part of its address, its properties and its headers."""

from typing import final

from warrenmq.bridges.pump import rewritten
from warrenmq.core.message.message import Message, join_address, split_address
from warrenmq.core.message.properties import headers_of, with_headers, with_property
from warrenmq.core.message.tables import Field, find_field, long_field
from warrenmq.core.runtime import Runtime


@final
class ShovelRewrite:
    """Messages in a row mostly look alike, so the last result is kept."""

    def __init__(
        self,
        runtime: Runtime,
        exchange: bytes | None,
        key: bytes | None,
        properties: dict[int, bytes],
        hop: Field | None,
        adds_timestamp: bool,
    ) -> None:
        """What is None stays as it is. `hop` is this shovel's entry in `x-shovelled`."""
        self._runtime = runtime
        self._exchange = exchange
        self._key = key
        self._properties = properties
        self._hop = b"" if hop is None else hop.encode()
        self._adds_timestamp = adds_timestamp
        self._second = 0
        self._address_before = self._address_after = b""
        self._properties_before = self._properties_after = b""

    def apply(self, message: Message, redelivered: bool) -> Message | None:
        if message.address != self._address_before:
            exchange, key = split_address(message.address)
            self._address_before = message.address
            self._address_after = join_address(
                exchange if self._exchange is None else self._exchange,
                key if self._key is None else self._key,
            )
        second = self._runtime.wall_ms() // 1000 if self._adds_timestamp else 0
        if message.properties != self._properties_before or second != self._second:
            self._second = second
            self._properties_before = message.properties
            try:
                self._properties_after = self._changed(message.properties)
            except ValueError:
                # They are malformed, which the destination will say.
                self._properties_after = message.properties
        return rewritten(message, self._address_after, self._properties_after)

    def _changed(self, properties: bytes) -> bytes:
        for flag, value in self._properties.items():
            properties = with_property(properties, flag, value)
        headers: dict[bytes, Field] = {}
        if self._hop:
            earlier = find_field(headers_of(properties), b"x-shovelled")
            hops = earlier.data if earlier is not None and earlier.tag == "A" else b""
            headers[b"x-shovelled"] = Field("A", self._hop + hops)
        if self._adds_timestamp:
            headers[b"x-shovelled-timestamp"] = long_field(self._second)
        return with_headers(properties, headers) if headers else properties
