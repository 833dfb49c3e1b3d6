"""The exchange types that send each message along exactly one of their bindings."""

from bisect import bisect_left, insort
from collections.abc import Callable
from random import Random
from typing import final
from zlib import crc32

from warrenmq.core.catalog.machines import machine_of
from warrenmq.core.catalog.records import Binding
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.routing.consistent_hash import scramble
from warrenmq.core.routing.matcher import Matcher


def _order(binding: Binding) -> tuple[str, bool, bytes, bytes]:
    return binding.destination, binding.to_queue, binding.routing_key, binding.arguments


class _PickingMatcher(Matcher):
    """Keeps its bindings sorted, so that their order is the same on every node and every start."""

    def __init__(self) -> None:
        self._bindings: list[Binding] = []

    def add(self, binding: Binding) -> None:
        insort(self._bindings, binding, key=_order)

    def remove(self, binding: Binding) -> None:
        del self._bindings[bisect_left(self._bindings, _order(binding), key=_order)]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        return self._pick(self._bindings, keys[0])

    def match_among(
        self, counts: Callable[[Binding], bool], keys: list[bytes], properties: bytes
    ) -> list[Binding]:
        return self._pick([binding for binding in self._bindings if counts(binding)], keys[0])

    def _pick(self, bindings: list[Binding], key: bytes) -> list[Binding]:
        raise NotImplementedError


@final
class ModulusHashMatcher(_PickingMatcher):
    """`x-modulus-hash`: a routing key takes the same binding for as long as the bindings stay."""

    def _pick(self, bindings: list[Binding], key: bytes) -> list[Binding]:
        return [bindings[scramble(crc32(key)) % len(bindings)]] if bindings else []


class RandomMatcher(_PickingMatcher):
    """`x-random`."""

    def __init__(self, random: Random) -> None:
        super().__init__()
        self._random = random

    def varies_by_message(self) -> bool:
        return True

    def choices(self, bindings: list[Binding]) -> list[Binding]:
        return bindings

    def _pick(self, bindings: list[Binding], key: bytes) -> list[Binding]:
        choices = self.choices(bindings)
        return [choices[int(self._random.random() * len(choices))]] if choices else []


@final
class LocalRandomMatcher(RandomMatcher):
    """`x-local-random`: only the queues that this machine leads take part."""

    def __init__(self, random: Random, catalog: Catalog, node: str) -> None:
        super().__init__(random)
        self._catalog = catalog
        self._machine = machine_of(node)

    def choices(self, bindings: list[Binding]) -> list[Binding]:
        return [binding for binding in bindings if self._is_local(binding)]

    def _is_local(self, binding: Binding) -> bool:
        queue = self._catalog.queues.get((binding.vhost, binding.destination))
        if queue is None:
            return False
        return machine_of(self._catalog.placements[queue.id].leader) == self._machine
