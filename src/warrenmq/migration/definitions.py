"""Which of a broker's definitions are carried over, and what is added to keep their meaning."""

from typing import Final

from msgspec import Struct

from warrenmq.admin.definitions.format import (
    Definitions,
    ParameterEntry,
    QueueEntry,
    UserEntry,
    parse_definitions,
)
from warrenmq.admin.migration.format import Remark
from warrenmq.core.catalog.kinds import QUORUM_PRIORITIES
from warrenmq.core.catalog.passwords import algorithm_of, password_matches
from warrenmq.core.catalog.records import User
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.migration.api import ManagementClient, Overview
from warrenmq.migration.errors import ApiNotFoundError, MigrationError
from warrenmq.migration.source import SourceBroker, SourceQueue

SHOVEL: Final = "shovel"
UPSTREAM: Final = "federation-upstream"
_GUEST: Final = "guest"
# Of a quorum queue that has none of its own, from RabbitMQ 4.0 on.
_DELIVERY_LIMIT: Final = 20
_VHOST_SECTIONS: Final = (
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
)


async def read_definitions(source: SourceBroker, vhost: str | None) -> Definitions:
    """All, or one vhost with the users who have permissions in it."""
    definitions = parse_definitions(await source.definitions())
    if vhost is None:
        return definitions
    chosen = Definitions(vhosts=[each for each in definitions.vhosts if each.name == vhost])
    if not chosen.vhosts:
        raise MigrationError(f"{source.api.url} has no vhost '{vhost}'")
    for name in _VHOST_SECTIONS:
        setattr(chosen, name, [each for each in getattr(definitions, name) if each.vhost == vhost])
    users = {each.user for each in chosen.permissions} | {
        each.user for each in chosen.topic_permissions
    }
    chosen.users = [each for each in definitions.users if each.name in users]
    return chosen


async def leave_out_guest(definitions: Definitions, target: ManagementClient) -> list[Remark]:
    """An administrator whose password everybody knows must not appear where there is none."""
    if not any(map(_is_default_user, definitions.users)):
        return []
    try:
        await target.get(f"users/{_GUEST}", Struct)
    except ApiNotFoundError:
        definitions.users = [each for each in definitions.users if each.name != _GUEST]
        for name in ("permissions", "topic_permissions"):
            kept = [each for each in getattr(definitions, name) if each.user != _GUEST]
            setattr(definitions, name, kept)
        reason = "it has the default password, so it is not added without --add-guest"
        return [Remark(f"user '{_GUEST}'", reason)]
    return []


def _is_default_user(entry: UserEntry) -> bool:
    if entry.name != _GUEST or not entry.password_hash:
        return False
    try:
        algorithm = algorithm_of(entry.password_hash)
    except PreconditionFailedError:
        return False
    if algorithm is None:
        return False
    user = User(entry.name, password_hash=entry.password_hash, hashing_algorithm=algorithm)
    return password_matches(user, _GUEST.encode())


def keep_quorum_defaults(entry: QueueEntry, queue: SourceQueue, source: Overview) -> list[Remark]:
    """Spells out what RabbitMQ 4 gives a quorum queue unasked, and WarrenMQ, like 3.13, does not.

    Either leaves clients free to declare the queue as they always have.
    """
    major = source.rabbitmq_version.partition(".")[0]
    if queue.type != "quorum" or not major.isdecimal() or int(major) < 4:
        return []
    entry.arguments = dict(entry.arguments or {}) | {QUORUM_PRIORITIES: True}
    kept = "its two priorities"
    limit = _DELIVERY_LIMIT if queue.delivery_limit is None else queue.delivery_limit
    if isinstance(limit, int) and not queue.has_setting("delivery-limit"):
        entry.changed_arguments = {"x-delivery-limit": limit}
        kept += f" and its default delivery limit of {limit}"
    return [Remark(queue_name(*queue.key), f"it keeps {kept}")]


def take_out_links(definitions: Definitions) -> list[ParameterEntry]:
    """The parameters that make a broker move messages. A copy would have both brokers do it."""
    links = [each for each in definitions.parameters if each.component in (SHOVEL, UPSTREAM)]
    definitions.parameters = [
        each for each in definitions.parameters if each.component not in (SHOVEL, UPSTREAM)
    ]
    return links


def not_handed_over(link: ParameterEntry) -> Remark:
    reason = "it keeps running where it is, and is not copied: --hand-over-links moves it"
    return Remark(link_name(link), reason)


def link_name(link: ParameterEntry) -> str:
    return f"{link.component} '{link.name}' in vhost '{link.vhost}'"
