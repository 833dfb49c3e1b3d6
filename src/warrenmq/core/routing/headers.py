"""Headers exchanges: a binding's arguments are compared with a message's headers.

Bindings are indexed by the headers that they want, so a message meets only those that it may match.
"""

from typing import Final, final

from warrenmq.core.catalog.records import Binding
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import find_field, split_table
from warrenmq.core.routing.matcher import Matcher

# A header's name, and its value or None for any.
_Header = tuple[bytes, object]

# What every message counts as having, for bindings that want nothing.
_NO_HEADER: Final[_Header] = (b"", ())


@final
class _Condition:
    def __init__(self, arguments: bytes) -> None:
        field = find_field(arguments, b"x-match")
        mode = b"all" if field is None else field.data
        with_x = mode.endswith(b"-with-x")
        self.any_suffices = mode.startswith(b"any")
        # An argument without a value, here None, asks only that the header be present.
        self.wanted: list[_Header] = [
            (name, None if value.tag == "V" else value.comparable())
            for name, value in split_table(arguments)
            if name != b"x-match" and (with_x or not name.startswith(b"x-"))
        ]
        # Where it is in the index. A message that has none of these cannot match.
        self.listed_under: list[_Header] = []

    def has_all_in(self, headers: dict[bytes, object]) -> bool:
        for name, wanted in self.wanted:
            given = headers.get(name)
            if given is None or (wanted is not None and given != wanted):
                return False
        return True


@final
class HeadersReader:
    """Parses a message's headers once for all the headers exchanges that it passes."""

    def __init__(self) -> None:
        self._properties = b""
        self._headers: dict[bytes, object] = {}

    def read(self, properties: bytes) -> dict[bytes, object]:
        if properties != self._properties:
            fields = split_table(headers_of(properties))
            self._headers = {name: value.comparable() for name, value in fields}
            self._properties = properties
        return self._headers


@final
class HeadersMatcher(Matcher):
    def __init__(self, reader: HeadersReader) -> None:
        self._reader = reader
        self._conditions: dict[Binding, _Condition] = {}
        # By a header's name, then by its value.
        self._index: dict[bytes, dict[object, dict[Binding, _Condition]]] = {}

    def add(self, binding: Binding) -> None:
        condition = self._conditions[binding] = _Condition(binding.arguments)
        if condition.any_suffices:
            condition.listed_under = list(dict.fromkeys(condition.wanted))
        elif condition.wanted:
            condition.listed_under = [min(condition.wanted, key=self._count_under)]
        else:
            condition.listed_under = [_NO_HEADER]
        for name, value in condition.listed_under:
            self._index.setdefault(name, {}).setdefault(value, {})[binding] = condition

    def remove(self, binding: Binding) -> None:
        for name, value in self._conditions.pop(binding).listed_under:
            by_value = self._index[name]
            del by_value[value][binding]
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._index[name]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        headers = self._reader.read(properties)
        found: list[Binding] = []
        self._collect(_NO_HEADER[0], _NO_HEADER[1], headers, found)
        for name in list(headers) if len(headers) < len(self._index) else list(self._index):
            value = headers.get(name)
            if value is not None:
                self._collect(name, value, headers, found)
                self._collect(name, None, headers, found)
        return found

    def _collect(
        self, name: bytes, value: object, headers: dict[bytes, object], found: list[Binding]
    ) -> None:
        by_value = self._index.get(name)
        listed = None if by_value is None else by_value.get(value)
        if listed is not None:
            for binding, condition in listed.items():
                if condition.any_suffices or condition.has_all_in(headers):
                    found.append(binding)

    def _count_under(self, header: _Header) -> int:
        return len(self._index.get(header[0], {}).get(header[1], {}))

    def varies_by_message(self) -> bool:
        return True
