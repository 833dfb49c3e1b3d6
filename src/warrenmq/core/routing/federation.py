"""The trail that federation leaves on a message, and the exchange type that goes by it.

Each link that a message crosses puts a table at the front of its `x-received-from` header.
"""

from typing import Final, final

from warrenmq.core.catalog.records import Binding
from warrenmq.core.message.properties import HEADERS, headers_of, with_property
from warrenmq.core.message.tables import (
    Field,
    find_field,
    join_table,
    long_field,
    split_array,
    split_table,
    without_field,
)
from warrenmq.core.routing.matcher import FanoutMatcher, Matcher

RECEIVED_FROM: Final = b"x-received-from"
_VISITS_MAX: Final = 2**63 - 1


def has_visited(trail: list[Field], cluster: bytes, vhost: bytes) -> bool:
    """For the entries of `x-received-from`, or of a binding's `x-bound-from`."""
    for entry in trail:
        if _string_in(entry, b"cluster-name") == cluster and _string_in(entry, b"vhost") == vhost:
            return True
    return False


def may_travel(properties: bytes, max_hops: int, cluster: bytes, vhost: bytes) -> bool:
    """Whether a message may cross one more link, to that vhost of that cluster."""
    field = find_field(headers_of(properties), RECEIVED_FROM)
    if field is None or field.tag != "A":
        return True
    trail = split_array(field.data)
    return len(trail) < max_hops and not has_visited(trail, cluster, vhost)


def with_entry_first(table: bytes, name: bytes, entry: Field) -> bytes:
    """`table`, with `entry` at the front of the array of that name. Any other value gives way."""
    earlier = find_field(table, name)
    if earlier is None:
        return table + join_table([(name, Field("A", entry.encode()))])
    rest = earlier.data if earlier.tag == "A" else b""
    return without_field(table, name) + join_table([(name, Field("A", entry.encode() + rest))])


@final
class ExchangeTrail:
    """Marks the messages of one link of a federated exchange."""

    def __init__(self, upstream: bytes) -> None:
        """`upstream` is the table that says where they come from."""
        self._fresh = Field("F", upstream + _redelivered(False))
        self._repeated = Field("F", upstream + _redelivered(True))

    def mark(self, properties: bytes, redelivered: bool) -> bytes:
        entry = self._repeated if redelivered else self._fresh
        headers = with_entry_first(headers_of(properties), RECEIVED_FROM, entry)
        return with_property(properties, HEADERS, headers)


@final
class QueueTrail:
    """Marks the messages of one link of a federated queue.

    They may go back and forth for as long as nobody consumes them, so each upstream has one entry,
    which counts their visits.
    """

    def __init__(self, uri: bytes, queue: bytes) -> None:
        self._uri = uri
        self._queue = queue
        self._upstream = join_table([(b"uri", Field("S", uri)), (b"queue", Field("S", queue))])

    def mark(self, properties: bytes, exchange: bytes, key: bytes, redelivered: bool) -> bytes:
        headers = headers_of(properties)
        earlier = find_field(headers, RECEIVED_FROM)
        visits = 0
        others: list[bytes] = []
        if earlier is None or earlier.tag != "A":
            headers = _with_field(headers, b"x-original-exchange", Field("S", exchange))
            headers = _with_field(headers, b"x-original-routing-key", Field("S", key))
        else:
            for entry in split_array(earlier.data):
                if self._is_own(entry):
                    count = find_field(entry.data, b"visit-count")
                    visits = count.integer() if count is not None and count.is_integer() else 0
                else:
                    others.append(entry.encode())
        # It has been routed once already, and is meant for this one queue.
        if find_field(headers, b"CC") is not None:
            entries = split_table(headers)
            headers = join_table([(b"x-original-cc" if n == b"CC" else n, v) for n, v in entries])
        counted = join_table([(b"visit-count", long_field(min(visits + 1, _VISITS_MAX)))])
        own = Field("F", self._upstream + _redelivered(redelivered) + counted)
        trail = Field("A", own.encode() + b"".join(others))
        return with_property(properties, HEADERS, _with_field(headers, RECEIVED_FROM, trail))

    def _is_own(self, entry: Field) -> bool:
        return _string_in(entry, b"uri") == self._uri and _string_in(entry, b"queue") == self._queue


@final
class FederationMatcher(Matcher):
    """`x-federation-upstream`: a fanout of all that may still travel to one downstream."""

    def __init__(self, arguments: bytes) -> None:
        self._fanout = FanoutMatcher()
        hops = find_field(arguments, b"x-max-hops")
        self._max_hops = 1 if hops is None else hops.integer()
        declared = Field("F", arguments)
        self._cluster = _string_in(declared, b"x-downstream-name") or b""
        self._vhost = _string_in(declared, b"x-downstream-vhost") or b""

    def add(self, binding: Binding) -> None:
        self._fanout.add(binding)

    def remove(self, binding: Binding) -> None:
        self._fanout.remove(binding)

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        if may_travel(properties, self._max_hops, self._cluster, self._vhost):
            return self._fanout.match(keys, properties)
        return []

    def varies_by_message(self) -> bool:
        return True


def _string_in(table: Field, name: bytes) -> bytes | None:
    field = find_field(table.data, name) if table.tag == "F" else None
    return field.data if field is not None and field.tag == "S" else None


def _with_field(table: bytes, name: bytes, field: Field) -> bytes:
    return without_field(table, name) + join_table([(name, field)])


def _redelivered(redelivered: bool) -> bytes:
    return join_table([(b"redelivered", Field("t", b"\1" if redelivered else b"\0"))])
