"""Takes in what it can of another broker's definitions, and says what it cannot.

Unlike an import it only adds. So the user who asks stays able to log in, and a second run does
not undo what an operator has changed here since the first.
"""

from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import astuple, replace

from warrenmq.admin.definitions import format as file
from warrenmq.admin.definitions.plan import ImportPlan
from warrenmq.admin.definitions.transfer import commit, copy_catalog
from warrenmq.admin.migration.format import DefinitionsResult, Remark
from warrenmq.core.catalog.access import Access
from warrenmq.core.catalog.commands.policies import SetPolicy
from warrenmq.core.catalog.commands.users import SetPermission
from warrenmq.core.catalog.commands.vhosts import AddVhost
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.policies.rules import unusable_keys
from warrenmq.core.catalog.records import Cluster, Permission, Policy, Record, Vhost
from warrenmq.core.catalog.state import Catalog, Transaction, identity_of
from warrenmq.core.errors import PreconditionFailedError, UnsupportedError
from warrenmq.server.broker import RunningBroker

# How each section's entries are named to an operator.
_SUBJECTS: Final = {
    "users": "user '{0.name}'",
    "vhosts": "vhost '{0.name}'",
    "permissions": "permissions of '{0.user}'",
    "topic_permissions": "topic permissions of '{0.user}' on '{0.exchange}'",
    "global_parameters": "global parameter '{0.name}'",
    "parameters": "{0.component} '{0.name}'",
    "policies": "policy '{0.name}'",
    "exchanges": "exchange '{0.name}'",
    "queues": "queue '{0.name}'",
    "bindings": "binding from '{0.source}' to {0.destination_type} '{0.destination}'",
}


async def admit(
    broker: RunningBroker, user: str, content: bytes, dry_run: bool
) -> DefinitionsResult:
    definitions = await file.parse_definitions_in_slices(content)
    plan = _AddingPlan(await copy_catalog(broker), broker, user)
    await plan.take_in(definitions)
    if not dry_run:
        await commit(broker.changes, plan.commands)
    return plan.admission


class _AddingPlan(ImportPlan):
    def __init__(self, copy: Catalog, broker: RunningBroker, user: str) -> None:
        super().__init__(copy, broker.peers, broker.runtime.random, None)
        self.admission = DefinitionsResult()
        self._asker = user
        self._access = Access(copy)
        self._existing = copy.identities()
        # As vhost, "queue" or "exchange", and name: those that exist here, but differently.
        self._conflicts: set[tuple[str | None, str, str]] = set()
        # Of the entry that is being taken.
        self._subject = ""
        self._declaring: tuple[str | None, str, str] = (None, "", "")

    async def take_in(self, definitions: file.Definitions) -> None:
        await super().take_in(definitions)
        for vhost in sorted({vhost for vhost, _ in self.admission.queues}):
            if not self._may_publish(vhost):
                self._open(vhost)

    def _take_entry(self, section: str, take: Callable[[Any], None], entry: Any) -> str:
        self._subject = _SUBJECTS[section].format(entry)
        if isinstance(entry, file.InVhost):
            self._subject += f" in vhost '{entry.vhost}'"
        commands_before = len(self.commands)
        problem = super()._take_entry(section, take, entry)
        if problem:
            self._leave_out(problem)
        elif self.warnings:
            self._leave_out("names that start with 'amq.' are reserved")
            self.warnings.clear()
        elif isinstance(entry, file.QueueEntry):
            self.admission.queues.append((self._vhost_of(entry), entry.name))
        if len(self.commands) > commands_before:
            self.admission.added[section] = self.admission.added.get(section, 0) + 1
        return problem

    def _run(self, command: Command) -> None:
        if isinstance(command, SetPolicy):
            command = SetPolicy(self._usable(command.policy))
        try:
            super()._run(command)
        except UnsupportedError as error:
            if not isinstance(command, AddVhost):
                raise
            # All that is in the vhost would go with it.
            super()._run(AddVhost(replace(command.vhost, default_queue_type="")))
            self._leave_out(str(error), "default queue type of ")

    def _wants(self, transaction: Transaction) -> bool:
        if any(map(self._overwrites, transaction.puts)):
            self._note("the target has its own, which is kept")
            return False
        return True

    def _overwrites(self, record: Record) -> bool:
        old = self.catalog.find(identity_of(record))
        if old is None or identity_of(record) not in self._existing:
            return False
        if isinstance(old, Cluster):
            # A cluster that nobody has named has its first node's name.
            return old.name not in self.catalog.members
        unset = (None, "", ()) if isinstance(old, Vhost) else (None,)
        pairs = zip(astuple(old), astuple(record), strict=True)
        return any(before != after and before not in unset for before, after in pairs)

    def _usable(self, policy: Policy) -> Policy:
        """A policy that also federates its queues should still mirror and limit them."""
        unusable = unusable_keys(policy)
        kept = {key: value for key, value in policy.definition.items() if key not in unusable}
        if unusable:
            reason = f"not supported: {', '.join(unusable)}"
            if not kept:
                raise UnsupportedError(reason)
            self._leave_out(reason, "part of ")
        nodes = kept.get("ha-params")
        if isinstance(nodes, list) and (
            strangers := [str(node) for node in nodes if str(node) not in self.catalog.members]
        ):
            self._note(f"it mirrors to nodes that the target lacks: {', '.join(strangers)}")
        return replace(policy, definition=kept)

    def _exchange(self, entry: file.ExchangeEntry) -> None:
        self._declaring = (entry.vhost, "exchange", entry.name)
        super()._exchange(entry)

    def _queue(self, entry: file.QueueEntry) -> None:
        self._declaring = (entry.vhost, "queue", entry.name)
        # A classic queue that is older than its vhost's default must not change its type.
        if entry.type == "classic" and self.catalog.queue_type_in(entry.vhost or "") != "classic":
            arguments = dict(entry.arguments or {}) | {"x-queue-type": "classic"}
            entry = replace(entry, arguments=arguments)
        super()._queue(entry)

    def _binding(self, entry: file.BindingEntry) -> None:
        for kind, name in (("exchange", entry.source), (entry.destination_type, entry.destination)):
            if (entry.vhost, kind, name) in self._conflicts:
                raise PreconditionFailedError(f"{kind} '{name}' is another one on the target")
        super()._binding(entry)

    def _changed(self, warning: str) -> None:
        self._note(warning)

    def _differs(self, difference: Exception) -> None:
        self._conflicts.add(self._declaring)
        raise PreconditionFailedError(f"the target has another of that name: {difference}")

    def _may_publish(self, vhost: str) -> bool:
        return self._access.permits(self._asker, vhost, "write", "amq.default")

    def _open(self, vhost: str) -> None:
        """Whoever adds a vhost through the API gets all permissions in it, as in RabbitMQ."""
        if identity_of(Vhost(vhost)) in self._existing:
            self.admission.closed_vhosts.append(vhost)
            return
        self._subject = f"permissions of '{self._asker}' in vhost '{vhost}'"
        self._run(SetPermission(Permission(vhost, self._asker, ".*", ".*", ".*")))
        self._note("all are granted on the target, so that this user can move the messages in")

    def _leave_out(self, reason: str, part: str = "") -> None:
        self.admission.left_out.append(Remark(part + self._subject, reason))

    def _note(self, text: str) -> None:
        remark = Remark(self._subject, text)
        if remark not in self.admission.notes[-1:]:
            self.admission.notes.append(remark)
