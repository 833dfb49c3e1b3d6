"""Tries a whole definitions file on a copy of the catalog, and keeps the commands that it takes."""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Final

from msgspec import json

from warrenmq.admin.access import hash_of
from warrenmq.admin.definitions import format as file
from warrenmq.admin.parameters import global_parameter_command, parameter_command
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.checks import (
    check_exchange_declare,
    check_queue_declare,
    with_queue_type,
)
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.commands.parameters import SetUserLimits
from warrenmq.core.catalog.commands.policies import SetPolicy
from warrenmq.core.catalog.commands.topology import Bind
from warrenmq.core.catalog.commands.users import PutUser, SetPermission, SetTopicPermission
from warrenmq.core.catalog.commands.vhosts import AddVhost, UpdateVhost
from warrenmq.core.catalog.draft import Command, Draft, encode_command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.passwords import ALGORITHMS, DEFAULT_ALGORITHM, algorithm_of
from warrenmq.core.catalog.records import (
    Binding,
    Cluster,
    Exchange,
    GlobalParameter,
    Parameter,
    Permission,
    Policy,
    Queue,
    Record,
    TopicPermission,
    User,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog, Transaction
from warrenmq.core.catalog.transactions import Identity, identity_of
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.placing import Placer
from warrenmq.core.message.tables import decode_table, encode_table

# What RabbitMQ writes where a value is not set.
_UNSET: Final = "undefined"
_QUEUE_TYPES: Final = {"rabbit_classic_queue": "classic", "rabbit_quorum_queue": "quorum"}
# What an operator calls each kind of record that a file can add or overwrite.
_NOUNS: Final[dict[type, str]] = {
    User: "user",
    Vhost: "vhost",
    Permission: "permission",
    TopicPermission: "topic permission",
    Cluster: "cluster name",
    GlobalParameter: "global parameter",
    Parameter: "parameter",
    Policy: "policy",
    Exchange: "exchange",
    Queue: "queue",
    Binding: "binding",
}
_CLUSTER_SECTIONS: Final = (
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
)
_VHOSTS_NAMED: Final = 5


class ImportPlan:
    """With `vhost`, everything goes into that one, and what is not in a vhost is left out."""

    def __init__(
        self, copy: Catalog, peers: Peers, random: Random, vhost: str | None, merges: bool = False
    ) -> None:
        """With `merges`, the file may describe several vhosts even so."""
        # Only those that change something, so that a second import has nothing to do.
        self.commands: list[bytes] = []
        self.problems: list[str] = []
        self.warnings: list[str] = []
        # By kind: how many records are new, and the names of those that are overwritten.
        self.added: Counter[str] = Counter()
        self.replaced: dict[str, list[str]] = {}
        # As the commands would leave it.
        self.catalog = copy
        self._written: set[Identity] = set()
        self.placer = Placer(copy, peers, random)
        self._only_vhost = vhost
        self._merges = merges

    async def take_in(self, definitions: file.Definitions) -> None:
        """Policies come first, as they decide where queues go."""
        sections: dict[str, Callable[[Any], None]] = {
            "parameters": self._parameter,
            "policies": self._policy,
            "exchanges": self._exchange,
            "queues": self._queue,
            "bindings": self._binding,
        }
        if self._only_vhost is None:
            sections = {
                "users": self._user,
                "vhosts": self._vhost,
                "permissions": self._permission,
                "topic_permissions": self._topic_permission,
                "global_parameters": self._global_parameter,
                **sections,
            }
        else:
            await self._check_fits_one_vhost(definitions, list(sections))
        for section, take in [*sections.items(), ("parameters", self._first_queue_limit)]:
            entries: Sequence[object] = getattr(definitions, section)
            async for index in in_slices(range(len(entries))):
                if problem := self._take_entry(section, take, entries[index]):
                    self.problems.append(f"{section}[{index}]: {problem}")

    async def _check_fits_one_vhost(self, definitions: file.Definitions, taken: list[str]) -> None:
        """RabbitMQ merges the vhosts, whereupon one's policies trim the queues of another."""
        named = {
            entry.vhost
            for section in taken
            async for entry in in_slices(getattr(definitions, section))
            if entry.vhost is not None
        }
        if len(named) > 1 and self._merges:
            self.warnings.append(f"merged its {len(named)} vhosts into '{self._only_vhost}'")
        elif len(named) > 1:
            shown = ", ".join(f"'{name}'" for name in sorted(named)[:_VHOSTS_NAMED])
            raise PreconditionFailedError(
                f"Nothing was imported. The file describes {len(named)} vhosts ({shown}), which "
                f"would be merged into '{self._only_vhost}'. Import it into the whole cluster, "
                "export the one vhost that you want, or set definitions.merge_vhosts = true"
            )
        if sections := [name for name in _CLUSTER_SECTIONS if getattr(definitions, name)]:
            what = ", ".join(sections).replace("_", " ")
            self.warnings.append(f"left out its {what}, as the import is into one vhost")

    def _take_entry(self, section: str, take: Callable[[Any], None], entry: Any) -> str:
        """Returns what is wrong with the entry, if anything."""
        try:
            take(entry)
        except (BrokerError, ValueError, OverflowError, RecursionError) as error:
            return ": ".join(filter(None, str(error).splitlines())) or type(error).__name__
        return ""

    def _run(self, command: Command) -> None:
        encoded = encode_command(command)
        draft = Draft(self.catalog)
        if error := draft.run(command):
            raise error
        if (transaction := draft.finish()) and self._wants(transaction):
            for record in transaction.puts:
                self._tally(record)
            self.catalog.apply(transaction)
            self.commands.append(encoded)

    def _tally(self, record: Record) -> None:
        noun, identity = _NOUNS.get(type(record)), identity_of(record)
        if noun is None or identity in self._written or is_built_in(record):
            return
        self._written.add(identity)
        if self.catalog.find(identity) is None:
            self.added[noun] += 1
        else:
            self.replaced.setdefault(noun, []).append(_title_of(record))

    def _wants(self, transaction: Transaction) -> bool:
        return True

    def _vhost_of(self, entry: file.InVhost) -> str:
        vhost = self._only_vhost or entry.vhost
        if vhost is None:
            raise PreconditionFailedError("no vhost is named, so import the file into one")
        return vhost

    def _user(self, entry: file.UserEntry) -> None:
        tags = "administrator" if entry.tags is None and entry.administrator else entry.tags
        self._run(PutUser(entry.name, file.tags_of(tags), *self._password_of(entry)))
        if entry.limits:
            self._run(SetUserLimits(entry.name, entry.limits))

    def _password_of(self, entry: file.UserEntry) -> tuple[str | None, str]:
        """The hash and its algorithm. RabbitMQ takes any Base64, and then refuses the logins."""
        if entry.password is not None:
            return hash_of(entry.password), DEFAULT_ALGORITHM
        named = entry.hashing_algorithm
        if not entry.password_hash:
            return entry.password_hash, named if named in ALGORITHMS else DEFAULT_ALGORITHM
        password_hash = "".join(entry.password_hash.split())
        algorithm = algorithm_of(password_hash)
        if algorithm is not None and algorithm == (named or algorithm):
            return password_hash, algorithm
        self._changed(
            f"user '{entry.name}' has no password, as none could match its hash "
            f"({named or DEFAULT_ALGORITHM})"
        )
        return "", DEFAULT_ALGORITHM

    def _vhost(self, entry: file.VhostEntry) -> None:
        details = entry.metadata or entry
        kinds = [entry.default_queue_type, details.default_queue_type]
        kind = next((kind for kind in kinds if kind and kind != _UNSET), "")
        description = entry.description or details.description or ""
        tags = file.tags_of(entry.tags or details.tags)
        self._run(AddVhost(Vhost(entry.name, description, tags, _QUEUE_TYPES.get(kind, kind))))
        if entry.protected_from_deletion or details.protected_from_deletion:
            if self.catalog.level >= LEVEL_0_2:
                self._run(UpdateVhost(entry.name, protected=True))
            else:
                self.warnings.append(
                    f"vhost '{entry.name}' is not protected from deletion: finish the upgrade first"
                )

    def _permission(self, entry: file.PermissionEntry) -> None:
        patterns = (entry.configure, entry.write, entry.read)
        self._run(SetPermission(Permission(self._vhost_of(entry), entry.user, *patterns)))

    def _topic_permission(self, entry: file.TopicPermissionEntry) -> None:
        grant = TopicPermission(
            self._vhost_of(entry), entry.user, entry.exchange, entry.write, entry.read
        )
        self._run(SetTopicPermission(grant))

    def _global_parameter(self, entry: file.GlobalParameterEntry) -> None:
        # These two describe the cluster that wrote the file.
        if entry.name not in ("internal_cluster_id", "imported_definition_hash_value"):
            self._run(global_parameter_command(entry.name, entry.value))

    def _parameter(self, entry: file.ParameterEntry) -> None:
        if not self._is_first_queue_limit(entry):
            self._set_parameter(entry)

    def _first_queue_limit(self, entry: file.ParameterEntry) -> None:
        if self._is_first_queue_limit(entry):
            self._set_parameter(entry)

    def _is_first_queue_limit(self, entry: file.ParameterEntry) -> bool:
        """It is set last, as the vhost may have had more queues before it had the limit."""
        vhost = self.catalog.vhosts.get(self._only_vhost or entry.vhost or "")
        limits = entry.value if entry.component == "vhost-limits" else None
        limit = limits.get("max-queues") if isinstance(limits, dict) else None
        is_limit = type(limit) is int and limit >= 0
        return is_limit and vhost is not None and vhost.max_queues is None

    def _set_parameter(self, entry: file.ParameterEntry) -> None:
        value = {} if entry.value == [] else entry.value
        vhost, component = self._vhost_of(entry), entry.component
        # A file that has been through another tool must not lift a user's bridge to all rights.
        old = self.catalog.parameters.get(component, {}).get((vhost, entry.name))
        is_unchanged = old is not None and json.decode(old.json) == value
        user = entry.set_by or (old.user if old and is_unchanged else "")
        self._run(parameter_command(self.catalog, vhost, component, entry.name, value, user))

    def _policy(self, entry: file.PolicyEntry) -> None:
        priority = round(entry.priority)
        if priority != entry.priority:
            self._changed(f"the priority of policy '{entry.name}' is rounded to {priority}")
        rule = (entry.pattern, entry.definition, entry.apply_to, priority)
        self._run(SetPolicy(Policy(self._vhost_of(entry), entry.name, *rule)))

    def _exchange(self, entry: file.ExchangeEntry) -> None:
        flags = (entry.durable, entry.auto_delete, entry.internal)
        arguments = encode_table(entry.arguments or {})
        exchange = Exchange(
            self._vhost_of(entry), _short(entry.name), entry.type, *flags, arguments
        )
        if not exchange.name:
            return
        if (exchange.vhost, exchange.name) in self.catalog.exchanges:
            self._keep(lambda: check_exchange_declare(self.catalog, exchange))
        elif exchange.name.startswith("amq."):
            self.warnings.append(f"left out exchange '{exchange.name}', as its name is reserved")
        else:
            self._run(self.placer.declare_exchange(exchange))

    def _queue(self, entry: file.QueueEntry) -> None:
        if not entry.name:
            raise PreconditionFailedError("a queue needs a name")
        arguments = dict(entry.arguments or {})
        if arguments.get("x-queue-type") == _UNSET:
            del arguments["x-queue-type"]
        if entry.type in ("quorum", "stream"):
            arguments.setdefault("x-queue-type", entry.type)
        declared = Queue(
            self._vhost_of(entry),
            _short(entry.name),
            self.placer.new_id(),
            entry.durable,
            entry.auto_delete,
            arguments=encode_table(arguments),
        )
        queue = with_queue_type(self.catalog, declared)
        if (queue.vhost, queue.name) in self.catalog.queues:
            self._keep(lambda: check_queue_declare(self.catalog, queue))
        elif queue.name.startswith("amq."):
            self.warnings.append(f"left out queue '{queue.name}', as its name is reserved")
        elif queue.kind.is_permanent and (queue.auto_delete or not queue.durable):
            # RabbitMQ passes over it without a word.
            kind = "stream" if queue.stream else "quorum queue"
            self._changed(f"left out queue '{queue.name}', as a {kind} must be permanent")
        else:
            # Placing reads the arguments, so they are checked first.
            check_queue_declare(self.catalog, queue)
            self._run(self.placer.declare_queue(queue))
        if entry.changed_arguments or entry.former_arguments:
            self._change_arguments(queue, entry)

    def _change_arguments(self, described: Queue, entry: file.QueueEntry) -> None:
        """What an operator has done here stays, or each start's import would undo it."""
        queue = self.catalog.queues.get((described.vhost, described.name))
        if queue is None:
            return
        changes = encode_table(entry.changed_arguments or {})
        former = encode_table(entry.former_arguments or {})
        if not (queue.changed_arguments or queue.former_arguments):
            self._run(ChangeQueueArguments(queue.vhost, queue.name, changes, former=former))
        elif decode_table(queue.changed_arguments) != decode_table(changes):
            self._changed(f"queue '{queue.name}' keeps the arguments that it was given here")

    def _binding(self, entry: file.BindingEntry) -> None:
        vhost, to_queue = self._vhost_of(entry), entry.destination_type == "queue"
        destinations = self.catalog.queues if to_queue else self.catalog.exchanges
        ends = [(entry.source, self.catalog.exchanges), (entry.destination, destinations)]
        was_left_out = any(
            name.startswith("amq.") and (vhost, name) not in known for name, known in ends
        )
        if was_left_out:
            self.warnings.append(
                f"left out the binding from '{entry.source}' to '{entry.destination}'"
            )
        # The default exchange's bindings are implied.
        elif entry.source:
            key = _short(str(entry.routing_key)).encode()
            arguments = encode_table(entry.arguments or {})
            self._run(
                Bind(Binding(vhost, entry.source, entry.destination, to_queue, key, arguments))
            )

    def _keep(self, compare: Callable[[], object]) -> None:
        """As in RabbitMQ, what exists is never changed. Here a difference is at least reported."""
        try:
            compare()
        except BrokerError as difference:
            self._differs(difference)

    def _changed(self, warning: str) -> None:
        """The entry is not taken as it stands."""
        self.warnings.append(warning)

    def _differs(self, difference: Exception) -> None:
        self.warnings.append(f"kept what exists: {difference}")


def is_built_in(record: Record) -> bool:
    """Whether it is one of the exchanges that come with a vhost."""
    return isinstance(record, Exchange) and (not record.name or record.name.startswith("amq."))


def _title_of(record: Record) -> str:
    name, vhost = getattr(record, "name", None), getattr(record, "vhost", None)
    title = f"'{name or getattr(record, 'user', '')}'"
    return title if vhost is None else f"{title} in '{vhost}'"


def _short(text: str) -> str:
    if len(text.encode()) > 255:
        raise PreconditionFailedError(f"'{text[:40]}...' is longer than 255 bytes")
    return text
