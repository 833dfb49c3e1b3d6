"""All of the cluster's metadata, as each node holds it in memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Final, TypeVar

from warrenmq.core.catalog.changed_arguments import arguments_in_force
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.parts import hidden_queue_of, parts_of
from warrenmq.core.catalog.policies.matching import Choice, EffectivePolicy, PolicyIndex
from warrenmq.core.catalog.queue_settings import QueueSettings, SettingSources
from warrenmq.core.catalog.records import (
    Binding,
    BridgePlacement,
    Cluster,
    Deletion,
    Exchange,
    FeatureLevel,
    GlobalParameter,
    Logouts,
    Member,
    Parameter,
    Permission,
    Placement,
    Policy,
    Queue,
    Record,
    ShovelProgress,
    TopicPermission,
    User,
    Vhost,
)
from warrenmq.core.catalog.transactions import RECORDS_PER_SLICE, Identity, finish, folded, size_of
from warrenmq.core.catalog.transactions import Transaction as Transaction
from warrenmq.core.catalog.transactions import identity_of as identity_of

# A record before and after. One that is new has no before, and one that was deleted no after.
Change = tuple[Record | None, Record | None]

_Key = TypeVar("_Key")
_Group = TypeVar("_Group")
_Value = TypeVar("_Value")

_NO_POLICIES: Final = Choice(None, None, revision=0, steps=0)


class Catalog:
    """The records, indexed. Read the tables directly, but not their order: it differs by node.

    The tables also have the *unstored* queues (`members.unstored`), which nodes announce to each
    other. Those are no part of the records, of their size or of any version.
    """

    def __init__(self) -> None:
        self.version = 0
        # Rises with each change on this node, whether or not it is stored.
        self.revision = 0
        # Of all records as stored, in bytes.
        self.size = 0
        # From this node's configuration, for queues about which nothing else says so.
        self.default_locator = "client-local"
        self.default_queue_type = "classic"
        self.cluster: Cluster | None = None
        self.level = LEVEL_0_1
        self.members: dict[str, Member] = {}
        self.vhosts: dict[str, Vhost] = {}
        self.users: dict[str, User] = {}
        self.logouts: dict[str, Logouts] = {}
        self.global_parameters: dict[str, GlobalParameter] = {}
        # By component, then by (vhost, name).
        self.parameters: dict[str, dict[tuple[str, str], Parameter]] = {}
        # By (kind, vhost, name).
        self.bridge_placements: dict[tuple[str, str, str], BridgePlacement] = {}
        self.shovel_progress: dict[tuple[str, str], ShovelProgress] = {}
        # By (vhost, user), and by (vhost, user, exchange).
        self.permissions: dict[tuple[str, str], Permission] = {}
        self.topic_permissions: dict[tuple[str, str, str], TopicPermission] = {}
        # By (vhost, name).
        self.exchanges: dict[tuple[str, str], Exchange] = {}
        self.queues: dict[tuple[str, str], Queue] = {}
        # All that has a placement, so also partitions and the queues of delayed messages.
        self.queues_by_id: dict[int, Queue] = {}
        self.placements: dict[int, Placement] = {}
        # By vhost, then by (name, whether it is an operator policy).
        self.policies: dict[str, dict[tuple[str, bool], Policy]] = {}
        self.deletions: dict[Deletion, None] = {}
        self._by_source: dict[tuple[str, str], dict[Binding, Binding]] = {}
        self._by_destination: dict[tuple[str, str, bool], dict[Binding, Binding]] = {}
        self._by_vhost: dict[str, dict[str, Queue]] = {}
        self._records: dict[Identity, Record] = {}
        self._unstored: dict[Identity, Record] = {}
        # By vhost. One outlives its last policy, so that its revisions never repeat.
        self._policy_indexes: dict[str, PolicyIndex] = {}
        # By queue id, each with the policies that it was resolved from.
        self._settings: dict[int, tuple[Choice, QueueSettings]] = {}
        self._watchers: list[Callable[[list[Change]], None]] = []

    def records(self) -> Iterator[Record]:
        return iter(self._records.values())

    def identities(self) -> set[Identity]:
        return set(self._records)

    def find(self, identity: Identity) -> Record | None:
        return self._records.get(identity)

    def is_unstored(self, queue_id: int) -> bool:
        # A draft may have stored it.
        identity = ("queue", queue_id)
        return identity in self._unstored and identity not in self._records

    def unstored_queues(self) -> list[Queue]:
        return [record for record in self._unstored.values() if isinstance(record, Queue)]

    def queue_id_in(self, record: Record) -> int | None:
        """The id of the queue that the record is, places or routes to."""
        match record:
            case Queue():
                return record.id
            case Placement():
                return record.queue_id
            case Binding(to_queue=True):
                queue = self.queues.get((record.vhost, record.destination))
                return None if queue is None else queue.id
        return None

    def queue_type_in(self, vhost: str) -> str:
        """The type of a new queue that does not ask for one."""
        found = self.vhosts.get(vhost)
        return (found and found.default_queue_type) or self.default_queue_type

    def is_being_deleted(self, vhost: str) -> bool:
        return Deletion("vhost", vhost, "") in self.deletions

    def queues_in(self, vhost: str) -> Mapping[str, Queue]:
        return self._by_vhost.get(vhost, {})

    def placements_of(self, queue: Queue) -> list[Placement]:
        """One for each partition, or just one."""
        return [self.placements[queue.id + n] for n in range(queue.partitions or 1)]

    def has_binding(self, binding: Binding) -> bool:
        return binding in self._by_source.get((binding.vhost, binding.source), ())

    def is_source(self, vhost: str, exchange: str) -> bool:
        return (vhost, exchange) in self._by_source

    def sources_in(self, vhost: str) -> list[str]:
        return [name for home, name in self._by_source if home == vhost]

    def bindings_from(self, vhost: str, source: str) -> list[Binding]:
        return self.in_force(self._by_source.get((vhost, source), ()))

    def bindings_to(self, vhost: str, destination: str, to_queue: bool) -> list[Binding]:
        return self.in_force(self._by_destination.get((vhost, destination, to_queue), ()))

    def stored_bindings_from(self, vhost: str, source: str) -> list[Binding]:
        """Also those that are no longer in force."""
        return list(self._by_source.get((vhost, source), ()))

    def bindings_of(self, subject: Deletion) -> list[Binding]:
        """All that are stored with that queue or exchange at either end."""
        is_queue = subject.kind == "queue"
        outgoing = [] if is_queue else self.stored_bindings_from(subject.vhost, subject.name)
        return [*outgoing, *self._by_destination.get((subject.vhost, subject.name, is_queue), ())]

    def in_force(self, bindings: Iterable[Binding]) -> list[Binding]:
        """Without those that a `Deletion` has left with one end."""
        return list(filter(self.is_in_force, bindings) if self.deletions else bindings)

    def is_in_force(self, binding: Binding) -> bool:
        ends = self.queues if binding.to_queue else self.exchanges
        vhost = binding.vhost
        return (vhost, binding.destination) in ends and (vhost, binding.source) in self.exchanges

    def choose_policies(self, subject: Queue | Exchange, known: Choice | None = None) -> Choice:
        """Cheap, given the choice that was last made for the same subject."""
        index = self._policy_indexes.get(subject.vhost)
        if index is None:
            return _NO_POLICIES
        if known is not None and known.revision == index.revision:
            return known
        return index.choose(subject, known)

    def policy_of(self, subject: Queue | Exchange) -> EffectivePolicy:
        if isinstance(subject, Queue):
            return self._resolve(subject)[0].effective()
        return self.choose_policies(subject).effective()

    def settings_of(self, queue: Queue) -> QueueSettings:
        """Also answers for a queue that is about to be declared, or was just deleted.

        It gives the same object for as long as the same policies and arguments apply. After a
        change of policy a call may take milliseconds, so a loop over queues must pause after each.
        """
        return self._resolve(queue)[1]

    def settings_under(self, queue: Queue, policy: EffectivePolicy) -> QueueSettings:
        """What this very record's settings would be with that policy."""
        defaults = QueueSettings(
            locator=self.default_locator,
            policy=policy.policy,
            operator_policy=policy.operator_policy,
        )
        sources = SettingSources(arguments_in_force(queue), policy.definition, defaults)
        return queue.kind.settings(sources)

    def watch(self, watcher: Callable[[list[Change]], None]) -> None:
        """Call `watcher` after each whole transaction, with its deletions listed first."""
        self._watchers.append(watcher)

    def apply(self, transaction: Transaction) -> None:
        if transaction.version != self.version + 1:
            raise ValueError(f"catalog version {transaction.version} cannot follow {self.version}")
        self._change(transaction.version, transaction.puts, transaction.deletes)

    def change_unstored(self, added: list[tuple[Queue, Placement]], removed: list[int]) -> None:
        """It passes over a queue that has been stored, or whose vhost or node has gone."""
        changes = self._remove_unstored(removed)
        for queue, placement in added:
            if self._has_home(queue) and (queue.vhost, queue.name) not in self.queues:
                for record in (queue, placement):
                    self._unstored[identity_of(record)] = record
                    self._index(record, present=True)
                    changes.append((None, record))
        if changes:
            self._tell_watchers(changes)

    def load(self, version: int, records: Iterable[Record]) -> None:
        """Replace everything. Watchers are told the difference."""
        self.jump(finish(self.difference(version, finish(folded(records, ())))))

    def difference(
        self, version: int, wanted: dict[Identity, Record]
    ) -> Generator[None, None, Transaction]:
        """What takes this catalog to `wanted`, worked out in steps."""
        while True:
            compared, held, found = self.version, self._records.copy(), Transaction(version, [], [])
            for count, (identity, record) in enumerate(wanted.items(), 1):
                if held.pop(identity, None) != record:
                    found.puts.append(record)
                if count % RECORDS_PER_SLICE == 0:
                    yield
            found.deletes += held.values()
            if self.version == compared:
                return found

    def jump(self, difference: Transaction) -> None:
        """Apply what `difference` has just returned."""
        self._change(difference.version, difference.puts, difference.deletes)

    def write(self, identity: Identity, record: Record | None) -> Record | None:
        """Store or remove one record behind the watchers' backs, and return the one before.

        Only a draft may call this, as it puts everything back before anyone else looks.
        """
        old = self._records.get(identity)
        if record is None:
            if old is not None:
                del self._records[identity]
                self.size -= size_of(old)
                self._index(old, present=False)
                if identity in self._unstored:
                    self._index(self._unstored[identity], present=True)
        elif record != old:
            # An exchange that was deleted and declared again keeps its identity, but not its parts.
            if isinstance(old, Exchange):
                self._index(old, present=False)
            self._records[identity] = record
            self.size += size_of(record) - size_of(old)
            self._index(record, present=True)
        return old

    def _resolve(self, queue: Queue) -> tuple[Choice, QueueSettings]:
        known = self._settings.get(queue.id)
        choice = self.choose_policies(queue, None if known is None else known[0])
        if known is not None and choice is known[0]:
            return known
        if known and choice.user is known[0].user and choice.operator is known[0].operator:
            settings = known[1]
        else:
            # A leader or a proxy keeps the record from before its arguments were changed.
            current = self.queues_by_id.get(queue.id, queue)
            settings = self.settings_under(current, choice.effective())
        if queue.id in self.queues_by_id:
            self._settings[queue.id] = choice, settings
        return choice, settings

    def _change(self, version: int, puts: Iterable[Record], deletes: Iterable[Record]) -> None:
        # Deletions go first: a new queue may take the name of one that leaves.
        pairs: list[Change] = [(self.write(identity_of(gone), None), None) for gone in deletes]
        if self._unstored and any(isinstance(old, Vhost | Member) for old, _ in pairs):
            homeless = [each.id for each in self.unstored_queues() if not self._has_home(each)]
            pairs = self._remove_unstored(homeless) + pairs
        for record in puts:
            identity = identity_of(record)
            pairs.append(
                (self.write(identity, record) or self._unstored.pop(identity, None), record)
            )
        self.version = version
        self._tell_watchers([(old, new) for old, new in pairs if old != new])

    def _tell_watchers(self, changes: list[Change]) -> None:
        self.revision += 1
        for watcher in self._watchers:
            watcher(changes)

    def _has_home(self, queue: Queue) -> bool:
        owner = queue.owner
        return queue.vhost in self.vhosts and owner is not None and owner.node in self.members

    def _remove_unstored(self, queue_ids: list[int]) -> list[Change]:
        changes: list[Change] = []
        for queue_id in queue_ids:
            if self.is_unstored(queue_id):
                for record in (self.placements[queue_id], self.queues_by_id[queue_id]):
                    del self._unstored[identity_of(record)]
                    self._index(record, present=False)
                    changes.append((record, None))
        return changes

    def _index(self, record: Record, present: bool) -> None:
        match record:
            case Binding():
                destination = (record.vhost, record.destination, record.to_queue)
                _set_in(self._by_source, (record.vhost, record.source), record, record, present)
                _set_in(self._by_destination, destination, record, record, present)
            case Placement():
                _set(self.placements, record.queue_id, record, present)
            case Queue():
                _set(self.queues, (record.vhost, record.name), record, present)
                _set_in(self._by_vhost, record.vhost, record.name, record, present)
                for part in parts_of(record):
                    self._index_part(part, present)
            case Exchange():
                _set(self.exchanges, (record.vhost, record.name), record, present)
                if record.queue_id:
                    self._index_part(hidden_queue_of(record), present)
            case Policy():
                key = (record.name, record.operator)
                _set_in(self.policies, record.vhost, key, record, present)
                self._policy_indexes.setdefault(record.vhost, PolicyIndex()).write(record, present)
            case Permission():
                _set(self.permissions, (record.vhost, record.user), record, present)
            case TopicPermission():
                topic_key = (record.vhost, record.user, record.exchange)
                _set(self.topic_permissions, topic_key, record, present)
            case User():
                _set(self.users, record.name, record, present)
            case Logouts():
                _set(self.logouts, record.user, record, present)
            case Vhost():
                _set(self.vhosts, record.name, record, present)
            case GlobalParameter():
                _set(self.global_parameters, record.name, record, present)
            case Parameter():
                named = (record.vhost, record.name)
                _set_in(self.parameters, record.component, named, record, present)
            case BridgePlacement():
                bridge = (record.kind, record.vhost, record.name)
                _set(self.bridge_placements, bridge, record, present)
            case ShovelProgress():
                _set(self.shovel_progress, (record.vhost, record.name), record, present)
            case Member():
                _set(self.members, record.name, record, present)
            case Cluster():
                self.cluster = record if present else None
            case FeatureLevel():
                self.level = record.level if present else LEVEL_0_1
            case Deletion():
                _set(self.deletions, record, None, present)

    def _index_part(self, part: Queue, present: bool) -> None:
        _set(self.queues_by_id, part.id, part, present)
        self._settings.pop(part.id, None)


def _set(table: dict[_Key, _Value], key: _Key, value: _Value, present: bool) -> None:
    if present:
        table[key] = value
    else:
        del table[key]


def _set_in(
    groups: dict[_Group, dict[_Key, _Value]], group: _Group, key: _Key, value: _Value, present: bool
) -> None:
    table = groups.setdefault(group, {})
    _set(table, key, value, present)
    if not table:
        del groups[group]
