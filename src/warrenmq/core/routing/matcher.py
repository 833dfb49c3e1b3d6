"""The interface of an exchange type, and the fanout and direct types."""

from collections.abc import Callable
from typing import final

from mypy_extensions import trait

from warrenmq.core.catalog.records import Binding


@trait
class Matcher:
    """The bindings of one exchange, arranged for its way of matching."""

    def add(self, binding: Binding) -> None:
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        """The bindings that take the message. Several may lead to one destination."""
        raise NotImplementedError

    def match_among(
        self, counts: Callable[[Binding], bool], keys: list[bytes], properties: bytes
    ) -> list[Binding]:
        """As if there were only the bindings that count."""
        return [binding for binding in self.match(keys, properties) if counts(binding)]

    def varies_by_message(self) -> bool:
        """Whether two messages with the same keys may take different bindings."""
        return False

    def is_exact(self, binding_key: bytes) -> bool:
        """Whether a binding with this key matters only to messages with the very same key."""
        return False


@final
class FanoutMatcher(Matcher):
    def __init__(self) -> None:
        self._bindings: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        self._bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._bindings[binding]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        return list(self._bindings)


@final
class DirectMatcher(Matcher):
    def __init__(self) -> None:
        self._by_key: dict[bytes, dict[Binding, None]] = {}

    def add(self, binding: Binding) -> None:
        self._by_key.setdefault(binding.routing_key, {})[binding] = None

    def remove(self, binding: Binding) -> None:
        bindings = self._by_key[binding.routing_key]
        del bindings[binding]
        if not bindings:
            del self._by_key[binding.routing_key]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        found: list[Binding] = []
        for key in keys:
            bindings = self._by_key.get(key)
            if bindings is not None:
                found.extend(bindings)
        return found

    def is_exact(self, binding_key: bytes) -> bool:
        return True
