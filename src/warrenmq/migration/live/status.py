"""What still keeps the old side in use."""

from collections import Counter
from dataclasses import dataclass, field

from warrenmq.admin.migration.format import Remark
from warrenmq.migration.live.side import LiveSide
from warrenmq.migration.live.topology import LOCK_QUEUE, STAND_IN
from warrenmq.migration.plan import delayed_messages
from warrenmq.migration.source import SourceClient


@dataclass
class OldSideUse:
    # How many connections each client has.
    clients: Counter[str] = field(default_factory=Counter)
    # By queue.
    consumers: dict[str, int] = field(default_factory=dict)
    # By queue. None if it did not say.
    messages: dict[str, int | None] = field(default_factory=dict)
    delayed: list[Remark] = field(default_factory=list)
    # What is never carried, and so is no reason to wait.
    staying: list[Remark] = field(default_factory=list)

    @property
    def has_clients(self) -> bool:
        return bool(self.clients or self.consumers)

    @property
    def is_over(self) -> bool:
        return not (self.has_clients or self.messages or self.delayed)


async def look_at(old: LiveSide) -> OldSideUse:
    """The clients come first: once there are none, no message can arrive unseen."""
    use = OldSideUse()
    if clients := await old.broker.clients(old.vhost):
        # Only RabbitMQ's statistics have the names that clients give themselves.
        path = "connections?columns=name,user_provided_name"
        listed = await old.api.get(path, list[SourceClient])
        titles = {each.name: each.user_provided_name for each in listed}
        use.clients.update(_describe(each, titles.get(each.name)) for each in clients)
    await old.measure()
    use.consumers = {name: each.consumers for name, each in old.depths.items() if each.consumers}
    use.messages = {name: each.ready for name, each in old.depths.items() if each.ready}
    queues = list(old.topology.queues.values())
    if not use.has_clients:
        # This also finds what is on its way back from a client, and queues that are new or down.
        queues = await old.broker.queues(old.vhost)
        for queue in queues:
            if queue.is_movable and queue.name != LOCK_QUEUE and queue.name not in use.messages:
                is_measured = queue.name in old.depths
                if queue.messages or not is_measured:
                    use.messages[queue.name] = queue.messages if is_measured else None
        use.delayed = (await delayed_messages(old.broker, old.vhost))[0]
    use.messages = {name.removeprefix(STAND_IN): count for name, count in use.messages.items()}
    use.staying = [
        Remark(f"messages in queue '{queue.name}'", f"those of a {queue.type} are not carried")
        for queue in queues
        if not queue.is_movable
    ]
    return use


def _describe(client: SourceClient, title: str | None) -> str:
    if client.name.startswith("<"):
        return "a shovel, a federation link or a plugin inside the broker"
    return f"user '{client.user}' at {client.address[0]}" + (f" ({title})" if title else "")
