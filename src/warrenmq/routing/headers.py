"""Headers exchanges: a binding's arguments are compared with a message's headers."""

from typing import final

from warrenmq.amqp.properties import headers_of
from warrenmq.amqp.tables import find_field, split_table
from warrenmq.catalog.records import Binding
from warrenmq.routing.matcher import Matcher


@final
class _Condition:
    def __init__(self, arguments: bytes) -> None:
        field = find_field(arguments, b"x-match")
        mode = b"all" if field is None else field.data
        with_x = mode.endswith(b"-with-x")
        self._any_suffices = mode.startswith(b"any")
        # An argument without a value, here None, asks only that the header be present.
        self._wanted: list[tuple[bytes, object]] = [
            (name, None if value.tag == "V" else value.comparable())
            for name, value in split_table(arguments)
            if name != b"x-match" and (with_x or not name.startswith(b"x-"))
        ]

    def holds(self, headers: dict[bytes, object]) -> bool:
        for name, wanted in self._wanted:
            given = headers.get(name)
            matches = given is not None and (wanted is None or given == wanted)
            if matches == self._any_suffices:
                return matches
        return not self._any_suffices


@final
class HeadersMatcher(Matcher):
    def __init__(self) -> None:
        self._conditions: dict[Binding, _Condition] = {}

    def add(self, binding: Binding) -> None:
        self._conditions[binding] = _Condition(binding.arguments)

    def remove(self, binding: Binding) -> None:
        del self._conditions[binding]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        headers = {name: value.comparable() for name, value in split_table(headers_of(properties))}
        return [
            binding for binding, condition in self._conditions.items() if condition.holds(headers)
        ]

    def reads_properties(self) -> bool:
        return True
