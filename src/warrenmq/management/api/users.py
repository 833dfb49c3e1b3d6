"""Users and their permissions."""

from typing import Final

from aiohttp import web
from msgspec import Struct

from warrenmq.admin import access
from warrenmq.admin.definitions.format import tags_of
from warrenmq.admin.descriptions import describe_user
from warrenmq.admin.reach import Row
from warrenmq.core.catalog.passwords import DEFAULT_ALGORITHM
from warrenmq.management.call import Call, existing, first_of, stored
from warrenmq.management.errors import bad_request
from warrenmq.management.listing import listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT

routes: Final = HttpRoutes()

_TOPIC_PERMISSIONS: Final = (
    "topic-permissions/{vhost}/{user}",
    "topic-permissions/{vhost}/{user}/{exchange}",
)


class _User(Struct):
    tags: list[str] | str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str = DEFAULT_ALGORITHM


class _Names(Struct):
    users: list[str]


class _Permission(Struct):
    configure: str
    write: str
    read: str


class _TopicPermission(Struct):
    exchange: str
    write: str
    read: str


@routes(MANAGEMENT, "GET", "whoami")
async def whoami(call: Call) -> Row:
    is_internal = call.broker.users.owns(call.user)
    return {"name": call.user.name, "tags": call.user.tags, "is_internal_user": is_internal}


@routes(ADMINISTRATOR, "GET", "users")
async def list_users(call: Call) -> object:
    return await listing(
        call, [describe_user(user) for _, user in sorted(call.catalog.users.items())]
    )


@routes(ADMINISTRATOR, "GET", "users/without-permissions")
async def list_users_without_permissions(call: Call) -> object:
    names = call.catalog.users.keys() - {user for _, user in call.catalog.permissions}
    return await listing(call, [describe_user(call.catalog.users[name]) for name in sorted(names)])


@routes(ADMINISTRATOR, "POST", "users/bulk-delete")
async def delete_users(call: Call) -> None:
    for name in call.body(_Names).users:
        await access.delete_user(call.node, name)


@routes(ADMINISTRATOR, "GET", "users/{name}")
async def get_user(call: Call) -> Row:
    return with_columns(call, describe_user(existing(call.catalog.users, call.name)))


@routes(ADMINISTRATOR, "PUT", "users/{name}")
async def put_user(call: Call) -> web.Response:
    given, is_new = call.body(_User), call.name not in call.catalog.users
    if given.password and given.password_hash:
        raise bad_request("give either a password or a password_hash, not both")
    # rabbitmqadmin sends both fields, with the one that it was not given empty.
    password = None if given.password_hash else given.password
    tags, algorithm = list(tags_of(given.tags)), given.hashing_algorithm
    await access.put_user(call.node, call.name, tags, password, given.password_hash, algorithm)
    return stored(is_new)


@routes(ADMINISTRATOR, "DELETE", "users/{name}")
async def delete_user(call: Call) -> None:
    await access.delete_user(call.node, existing(call.catalog.users, call.name).name)


@routes(ADMINISTRATOR, "GET", "auth/hash_password/{password}")
async def hash_password(call: Call) -> Row:
    return {"ok": access.hash_of(call.path["password"])}


@routes(
    ADMINISTRATOR, "GET", "permissions", "vhosts/{vhost}/permissions", "users/{user}/permissions"
)
async def list_permissions(call: Call) -> object:
    return await listing(call, await access.list_permissions(call.node, *_scope_of(call)))


@routes(ADMINISTRATOR, "GET", "permissions/{vhost}/{user}")
async def get_permission(call: Call) -> Row:
    return first_of(await access.list_permissions(call.node, *_scope_of(call)))


@routes(ADMINISTRATOR, "PUT", "permissions/{name}/{user}")
async def set_permission(call: Call) -> web.Response:
    given, scope = call.body(_Permission), _grantee(call)
    is_new = scope not in call.catalog.permissions
    await access.set_permissions(call.node, *scope, given.configure, given.write, given.read)
    return stored(is_new)


@routes(ADMINISTRATOR, "DELETE", "permissions/{vhost}/{user}")
async def clear_permission(call: Call) -> None:
    existing(call.catalog.permissions, (call.vhost, call.path["user"]))
    await access.clear_permissions(call.node, call.vhost, call.path["user"])


@routes(
    ADMINISTRATOR,
    "GET",
    "topic-permissions",
    "vhosts/{vhost}/topic-permissions",
    "users/{user}/topic-permissions",
)
async def list_topic_permissions(call: Call) -> object:
    return await listing(call, await access.list_topic_permissions(call.node, *_scope_of(call)))


@routes(ADMINISTRATOR, "GET", *_TOPIC_PERMISSIONS)
async def get_topic_permissions(call: Call) -> list[Row]:
    rows = await access.list_topic_permissions(call.node, *_scope_of(call))
    rows = [row for row in rows if "exchange" not in call.path or row["exchange"] == call.exchange]
    first_of(rows)
    return rows


@routes(
    ADMINISTRATOR,
    "PUT",
    "topic-permissions/{name}/{user}",
    "topic-permissions/{name}/{user}/{exchange}",
)
async def set_topic_permission(call: Call) -> web.Response:
    given, scope = call.body(_TopicPermission), _grantee(call)
    is_new = (*scope, given.exchange) not in call.catalog.topic_permissions
    await access.set_topic_permissions(call.node, *scope, given.exchange, given.write, given.read)
    return stored(is_new)


@routes(ADMINISTRATOR, "DELETE", *_TOPIC_PERMISSIONS)
async def clear_topic_permissions(call: Call) -> None:
    exchange = call.exchange if "exchange" in call.path else None
    await get_topic_permissions(call)
    await access.clear_topic_permissions(call.node, call.vhost, call.path["user"], exchange)


def _scope_of(call: Call) -> tuple[str | None, str | None]:
    return call.path.get("vhost"), call.path.get("user")


def _grantee(call: Call) -> tuple[str, str]:
    """Here alone, RabbitMQ answers a missing virtual host with 400 and not 404."""
    if call.name not in call.catalog.vhosts or call.path["user"] not in call.catalog.users:
        raise bad_request("vhost_or_user_not_found")
    return call.name, call.path["user"]
