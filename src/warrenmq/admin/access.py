"""Users, permissions and virtual hosts."""

import asyncio
import time
from collections.abc import Iterable
from functools import partial
from random import SystemRandom
from typing import Final

from warrenmq.admin.descriptions import describe_grant
from warrenmq.admin.reach import Action, Row, change, outcome, running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Credentials
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.commands import users
from warrenmq.core.catalog.commands.sessions import EndSession
from warrenmq.core.catalog.commands.vhosts import AddVhost, DeleteVhost, UpdateVhost
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.passwords import DEFAULT_ALGORITHM, hash_password
from warrenmq.core.catalog.records import Permission, TopicPermission, User, Vhost
from warrenmq.core.catalog.state import Catalog, identity_of
from warrenmq.core.errors import UnsupportedError
from warrenmq.server.node import NodeServer

_DELETION_CHECK_SECONDS: Final = 0.05


async def add_user(
    node: NodeServer, name: str, password: str = "", password_hash: str = ""
) -> None:
    await change(node, users.AddUser(User(name, password_hash or hash_of(password))))


async def put_user(
    node: NodeServer,
    name: str,
    tags: list[str],
    password: str | None = None,
    password_hash: str | None = None,
    hashing_algorithm: str = DEFAULT_ALGORITHM,
) -> None:
    """Add or update a user. Given neither a password nor a hash, the password stays."""
    if password is not None:
        password_hash, hashing_algorithm = hash_of(password), DEFAULT_ALGORITHM
    await change(node, users.PutUser(name, tuple(tags), password_hash, hashing_algorithm))


async def delete_user(node: NodeServer, name: str) -> None:
    await change(node, users.DeleteUser(name))


async def change_password(node: NodeServer, name: str, password: str) -> None:
    await change(node, users.ChangePassword(name, hash_of(password)))


async def authenticate_user(node: NodeServer, name: str, password: str) -> bool:
    credentials = Credentials(name, password.encode(), "")
    try:
        await outcome(partial(running(node).core.authenticator.authenticate, credentials))
    except LoginRefusedError:
        return False
    return True


async def log_out(node: NodeServer, name: str, session: int) -> None:
    await change(node, EndSession(name, session, time.time_ns() // 1_000))


async def set_user_tags(node: NodeServer, name: str, tags: list[str]) -> None:
    await change(node, users.SetUserTags(name, tuple(tags)))


async def list_users(node: NodeServer) -> list[Row]:
    known = sorted(running(node).catalog.users.items())
    return [{"user": name, "tags": user.tags} for name, user in known]


async def set_permissions(
    node: NodeServer, vhost: str, user: str, configure: str, write: str, read: str
) -> None:
    await change(node, users.SetPermission(Permission(vhost, user, configure, write, read)))


async def clear_permissions(node: NodeServer, vhost: str, user: str) -> None:
    await change(node, users.ClearPermission(vhost, user))


async def list_permissions(
    node: NodeServer, vhost: str | None = None, user: str | None = None
) -> list[Row]:
    catalog = running(node).catalog
    return await _grant_rows(catalog, catalog.permissions.values(), vhost, user)


async def set_topic_permissions(
    node: NodeServer, vhost: str, user: str, exchange: str, write: str, read: str
) -> None:
    await change(
        node, users.SetTopicPermission(TopicPermission(vhost, user, exchange, write, read))
    )


async def clear_topic_permissions(
    node: NodeServer, vhost: str, user: str, exchange: str | None
) -> None:
    await change(node, users.ClearTopicPermissions(vhost, user, exchange))


async def list_topic_permissions(
    node: NodeServer, vhost: str | None = None, user: str | None = None
) -> list[Row]:
    catalog = running(node).catalog
    return await _grant_rows(catalog, catalog.topic_permissions.values(), vhost, user)


async def add_vhost(
    node: NodeServer, name: str, description: str, tags: list[str], default_queue_type: str
) -> None:
    await change(node, AddVhost(Vhost(name, description, tuple(tags), default_queue_type)))


async def update_vhost(
    node: NodeServer, name: str, description: str, tags: list[str], default_queue_type: str
) -> None:
    require_vhost(running(node).catalog, name)
    await add_vhost(node, name, description, tags, default_queue_type)


async def set_vhost_tags(node: NodeServer, name: str, tags: list[str]) -> None:
    if tags:
        await update_vhost(node, name, "", tags, "")
    else:
        await _change_at_level_2(node, UpdateVhost(name, tags=()), "clearing a vhost's tags")


async def protect_vhost(node: NodeServer, name: str, protected: bool) -> None:
    await _change_at_level_2(node, UpdateVhost(name, protected=protected), "deletion protection")


async def trace_vhost(node: NodeServer, name: str, tracing: bool) -> None:
    catalog = running(node).catalog
    require_vhost(catalog, name)
    # Below level 2 it is always off.
    if tracing or catalog.level >= LEVEL_0_2:
        await _change_at_level_2(node, UpdateVhost(name, tracing=tracing), "tracing")


async def _change_at_level_2(node: NodeServer, command: UpdateVhost, what: str) -> None:
    if running(node).catalog.level < LEVEL_0_2:
        raise UnsupportedError(f"{what} needs the upgrade to be finished: see list_feature_flags")
    await change(node, command)


async def delete_vhost(node: NodeServer, name: str) -> None:
    await change(node, DeleteVhost(name))
    # A large one is now decided, and goes in steps.
    while running(node).catalog.is_being_deleted(name):
        await asyncio.sleep(_DELETION_CHECK_SECONDS)


async def list_vhosts(node: NodeServer) -> list[Row]:
    return [
        {"name": vhost.name, "description": vhost.description, "tags": vhost.tags}
        | {"default_queue_type": vhost.default_queue_type or "undefined"}
        | {"tracing": vhost.tracing, "protected_from_deletion": vhost.protected}
        for _, vhost in sorted(running(node).catalog.vhosts.items())
    ]


def hash_of(password: str) -> str:
    return hash_password(password.encode(), SystemRandom()) if password else ""


async def _grant_rows(
    catalog: Catalog,
    grants: Iterable[Permission | TopicPermission],
    vhost: str | None,
    user: str | None,
) -> list[Row]:
    if vhost is not None:
        require_vhost(catalog, vhost)
    if user is not None:
        users.require_user(catalog, user)
    chosen = [each for each in grants if vhost in (None, each.vhost) and user in (None, each.user)]
    return [
        describe_grant(each)
        async for each in in_slices(await sorted_in_slices(chosen, identity_of))
    ]


ACTIONS: Final[tuple[Action, ...]] = (
    add_user,
    put_user,
    delete_user,
    change_password,
    authenticate_user,
    set_user_tags,
    list_users,
    set_permissions,
    clear_permissions,
    list_permissions,
    set_topic_permissions,
    clear_topic_permissions,
    list_topic_permissions,
    add_vhost,
    update_vhost,
    set_vhost_tags,
    protect_vhost,
    trace_vhost,
    delete_vhost,
    list_vhosts,
)
