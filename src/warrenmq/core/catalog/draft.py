"""Commands, and the draft in which they become a transaction that a store can commit."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import ClassVar, Final, Protocol

from msgspec import Struct, ValidationError, msgpack

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.errors import PostponedError, UnfinishedError
from warrenmq.core.catalog.records import (
    Cluster,
    Deletion,
    FeatureLevel,
    Member,
    Permission,
    Placement,
    Policy,
    Queue,
    Record,
    TopicPermission,
    User,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.catalog.transactions import Identity, identity_of, size_of
from warrenmq.core.catalog.transactions import Transaction as Transaction
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import (
    BrokerError,
    PreconditionFailedError,
    UnavailableError,
    UnsupportedError,
)

_MIB: Final = 1024 * 1024
# etcd 3.4 commits a larger entry than it can read back at its next start, which is 10 MiB.
TRANSACTION_BYTES_MAX: Final = 8 * _MIB
# etcd has room for 2 GiB, and at times holds a snapshot three times over.
CATALOG_BYTES_MAX: Final = 256 * _MIB
# Every node applies a transaction in one turn of its loop, so one should weigh no more than this.
# A record weighs its size, but at least its share of `STEP_RECORDS`.
STEP_WEIGHT: Final = 64 * 1024
STEP_RECORDS: Final = 256
_RECORD_WEIGHT_MIN: Final = STEP_WEIGHT // STEP_RECORDS
# A pattern has to be compiled.
_PATTERN_WEIGHT_FACTOR: Final = 8
# A full catalog must not stop a failover, a change of members or a deletion.
_ALWAYS_ADMITTED: Final = (Cluster, Deletion, FeatureLevel, Member, Placement)
# A record has one author in a transaction, so commands that set different fields take turns.
_SET_BY_FIELD: Final = (Cluster, User, Vhost)


class Author(Struct, frozen=True, array_like=True, gc=False):
    """One command: the run of a node that sent it, its batch, and its index there."""

    node: str
    boot: int
    batch: int
    command: int


class Draft:
    """Tries commands on the live catalog, so that each sees the ones before, then takes them back.

    Nothing else may read the catalog between the first write and `finish`.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # Of all that was written, also if it was taken back.
        self.weight = 0
        self._weights: dict[Identity, int] = {}
        self._undo: list[tuple[Identity, Record | None]] = []
        self._authors: dict[Identity, Author] = {}
        self._size = 0
        # The weight at which the command that is running should stop, if it may.
        self._step_ends_at: int | None = None

    def put(self, record: Record) -> None:
        # It would be left in the store when that queue goes.
        queue_id = self.catalog.queue_id_in(record)
        if queue_id is not None and self.catalog.is_unstored(queue_id):
            raise not_stored(self.catalog.queues_by_id[queue_id])
        self._put(record)

    def store_queue(self, queue: Queue, placement: Placement) -> None:
        """The one way to write a queue that may be unstored."""
        self._put(queue)
        self._put(placement)

    def delete(self, record: Record) -> None:
        self._write(record, None)

    def has_room(self) -> bool:
        """Whether a command that works in steps should go on."""
        return self._step_ends_at is None or self.weight < self._step_ends_at

    def require_room(self) -> None:
        """For a command that has left the catalog sound, and carries on when it is run again."""
        if not self.has_room():
            raise UnfinishedError("the change is only partly made")

    def take_no_steps(self) -> None:
        """For a command that is made whole or not at all."""
        self._step_ends_at = None

    def run(
        self, command: "Command", in_steps: bool = False, author: Author | None = None
    ) -> BrokerError | None:
        """Apply all of `command`, or none of it and say why, or one step if it is unfinished."""
        undo_length, size = len(self._undo), self._size
        self._step_ends_at = self.weight + STEP_WEIGHT if in_steps else None
        try:
            command.apply(self)
            if in_steps and self._shares_a_record(undo_length):
                raise PostponedError
        except BaseException as error:
            if not (isinstance(error, UnfinishedError) and command.keeps_steps):
                self._undo_to(undo_length)
                self._size = size
            if not isinstance(error, BrokerError):
                raise
            return error
        finally:
            if author is not None:
                self._authors.update(dict.fromkeys(self._changed_since(undo_length), author))
        return None

    def authors_of(self, transaction: Transaction) -> list[tuple[Author, list[int]]]:
        """Each command, with the positions of its changes among the deletes and then the puts."""
        positions: dict[Author, list[int]] = {}
        for position, record in enumerate([*transaction.deletes, *transaction.puts]):
            if not isinstance(record, Placement):
                positions.setdefault(self._authors[identity_of(record)], []).append(position)
        return list(positions.items())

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

    def _put(self, record: Record) -> None:
        size_before = self.catalog.size
        self._write(record, record)
        is_too_large = self.catalog.size > max(size_before, CATALOG_BYTES_MAX)
        if is_too_large and not isinstance(record, _ALWAYS_ADMITTED):
            raise PreconditionFailedError(
                f"the cluster's definitions have reached {CATALOG_BYTES_MAX // _MIB} MiB, "
                "so some must be deleted before more are added"
            )

    def _write(self, subject: Record, record: Record | None) -> None:
        identity, size = identity_of(subject), size_of(subject)
        old = self.catalog.write(identity, record)
        self._undo.append((identity, old))
        if old == record:
            return
        has_patterns = isinstance(record, Policy | Permission | TopicPermission)
        weight = max(_RECORD_WEIGHT_MIN, size * (_PATTERN_WEIGHT_FACTOR if has_patterns else 1))
        self.weight += max(0, weight - self._weights.get(identity, 0))
        self._weights[identity] = weight
        self._size += size
        if self._size > TRANSACTION_BYTES_MAX:
            raise PreconditionFailedError(
                f"the change is too large: the store takes {TRANSACTION_BYTES_MAX // _MIB} MiB at "
                "once. Make it in parts, or upgrade every node and enable all feature flags"
            )

    def _changed_since(self, undo_length: int) -> dict[Identity, Record | None]:
        """Each with what it was before."""
        before = dict(reversed(self._undo[undo_length:]))
        return {each: old for each, old in before.items() if self.catalog.find(each) != old}

    def _shares_a_record(self, undo_length: int) -> bool:
        """Whether an earlier command's change would be taken for that of the one just run."""
        for identity, old in self._changed_since(undo_length).items():
            new = self.catalog.find(identity)
            if identity in self._authors and isinstance(new, _SET_BY_FIELD):
                committed = next(record for each, record in self._undo if each == identity)
                if not _differing_fields(committed, new) <= _differing_fields(old, new):
                    return True
        return False

    def _undo_to(self, undo_length: int) -> None:
        while len(self._undo) > undo_length:
            self.catalog.write(*self._undo.pop())


class Command(Struct, frozen=True, tag=True):
    """A request to change the catalog. Its tag crosses links, so it is part of the protocol."""

    # Whether what it wrote before an `UnfinishedError` is committed.
    keeps_steps: ClassVar[bool] = True

    def apply(self, draft: Draft) -> None:
        """Make the change, or raise `BrokerError`. It depends on the catalog alone."""
        raise NotImplementedError

    def dependents(self, catalog: Catalog) -> int:
        """About how many records it changes besides those that it names."""
        return 0


class Together(Command, frozen=True, tag="Together"):
    """Encoded commands, of which all take effect or none."""

    commands: list[bytes]
    keeps_steps: ClassVar[bool] = False

    def apply(self, draft: Draft) -> None:
        draft.take_no_steps()
        for command in self.commands:
            decode_command(command).apply(draft)


class Changes(Protocol):
    """The way to change the catalog, from any node."""

    def submit(
        self, command: Command, done: Callable[[BrokerError | None], None], actor: Actor = INTERNAL
    ) -> None:
        """Commands from one node keep their order.

        `done` is called once every reachable node has applied the change, this one included, and
        never before `submit` returns. The change is reported as `actor`'s.
        """

    def abstain(self, abstaining: bool) -> None:
        """While this node's disk is hung, leave the coordinating to the other voters."""

    def is_current(self) -> bool:
        """Whether this node is in touch with a store that can commit."""


def not_stored(queue: Queue) -> UnavailableError:
    subject = queue_name(queue.vhost, queue.name)
    return UnavailableError(
        f"the cluster cannot accept changes to {subject}: its node has yet to store it"
    )


def _differing_fields(old: Record | None, new: Record) -> set[str]:
    names = new.__struct_fields__
    return {name for name in names if old is None or getattr(old, name) != getattr(new, name)}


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
