"""How a wish to change the catalog (a command) becomes a transaction that a store can commit."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Protocol

from msgspec import Struct, ValidationError, msgpack

from warrenmq.catalog.records import Record
from warrenmq.catalog.state import Catalog, Identity, identity_of
from warrenmq.catalog.state import Transaction as Transaction
from warrenmq.errors import BrokerError, UnsupportedError


class Draft:
    """Tries commands on the live catalog, so that each sees the ones before, then takes them back.

    Nothing else may read the catalog between the first write and `finish`.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._undo: list[tuple[Identity, Record | None]] = []

    def put(self, record: Record) -> None:
        identity = identity_of(record)
        self._undo.append((identity, self.catalog.write(identity, record)))

    def delete(self, record: Record) -> None:
        identity = identity_of(record)
        self._undo.append((identity, self.catalog.write(identity, None)))

    def run(self, command: "Command") -> BrokerError | None:
        """Apply all of `command`, or none of it and say why."""
        mark = len(self._undo)
        try:
            command.apply(self)
        except BrokerError as error:
            self._undo_to(mark)
            return error
        except BaseException:
            self._undo_to(mark)
            raise
        return None

    def finish(self) -> Transaction | None:
        """Restore the catalog, and return the net change if there is one."""
        drafted = {identity: self.catalog.find(identity) for identity, _ in self._undo}
        self._undo_to(0)
        transaction = Transaction(self.catalog.version + 1, [], [])
        for identity, new in drafted.items():
            old = self.catalog.find(identity)
            if new is not None and new != old:
                transaction.puts.append(new)
            elif new is None and old is not None:
                transaction.deletes.append(old)
        return transaction if transaction.puts or transaction.deletes else None

    def _undo_to(self, mark: int) -> None:
        while len(self._undo) > mark:
            self.catalog.write(*self._undo.pop())


class Command(Struct, frozen=True, tag=True):
    """Crosses links under its class's name, so that name is part of the protocol."""

    def apply(self, draft: Draft) -> None:
        """Make the change, or raise `BrokerError`. It depends on the catalog alone."""
        raise NotImplementedError


class Together(Command, frozen=True):
    """Encoded commands, of which all take effect or none."""

    commands: list[bytes]

    def apply(self, draft: Draft) -> None:
        for command in self.commands:
            decode_command(command).apply(draft)


class Changes(Protocol):
    """The way to change the catalog, from any node."""

    def submit(self, command: Command, done: Callable[[BrokerError | None], None]) -> None:
        """Commands from one node keep their order.

        `done` is called once every reachable node has applied the change, this one included, and
        never before `submit` returns.
        """

    def is_current(self) -> bool:
        """Whether this node is in touch with a store that can commit."""


def encode_command(command: Command) -> bytes:
    return msgpack.encode(command)


def decode_command(payload: bytes) -> Command:
    """Knows every subclass of `Command` that has been imported."""
    kinds = Command.__subclasses__()
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    try:
        return _decoder_for(tuple(kinds)).decode(payload)
    except ValidationError as error:
        raise UnsupportedError(f"this node does not know the requested change: {error}") from None


@cache
def _decoder_for(kinds: tuple[type[Command], ...]) -> msgpack.Decoder[Command]:
    return msgpack.Decoder(reduce(operator.or_, kinds))
