"""An authorised API request, and helpers for the handlers that answer it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, TypeVar

from aiohttp import web
from msgspec import DecodeError, ValidationError, convert, json

from warrenmq.admin.audit import current_actor
from warrenmq.admin.requests import authorized
from warrenmq.admin.statistics.observer import ClusterFigures, Observer
from warrenmq.core.broker.principal import AnswerPending, Principal
from warrenmq.core.broker.session import VhostSession
from warrenmq.management.errors import bad_request, not_found
from warrenmq.management.history import ChartHistory
from warrenmq.management.rules import Rule
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Erlang cannot tell an empty object from an empty list, so tools send either for these.
_TABLES: Final = ("arguments", "properties")


class Context:
    """What requests share for as long as one run of the broker lasts."""

    def __init__(self, node: NodeServer, broker: RunningBroker) -> None:
        self.node = node
        self.broker = broker
        self.logins = node.config.logins
        self.observer = Observer(node)
        self.history = ChartHistory()
        self.regex_lock = asyncio.Lock()


class Call:
    """A handler's view of its request: the user, the path, the body and the broker."""

    def __init__(
        self,
        context: Context,
        request: web.Request,
        pattern: str,
        rule: Rule,
        user: Principal,
        content: bytes,
    ) -> None:
        self.node = context.node
        self.broker = context.broker
        self.catalog = context.broker.catalog
        self.history = context.history
        self.regex_lock = context.regex_lock
        self.pattern = pattern
        self.path: Mapping[str, str] = request.match_info
        self.query: Mapping[str, str] = request.query
        self.headers: Mapping[str, str] = request.headers
        self.user = user
        self.content = content
        # The nodes whose part of the answer is missing.
        self.unreachable: set[str] = set()
        self._context = context
        self._rule = rule
        # The vhosts that the user may see, if a backend had to be asked.
        self._reachable: set[str] | None = None

    async def run(self, handler: Callable[["Call"], Awaitable[_Value]]) -> _Value:
        """The handler is run again if `vhosts` finds that the user's backend must be asked."""
        try:
            return await handler(self)
        except AnswerPending:
            self._reachable = {
                vhost
                for vhost in list(self.catalog.vhosts)
                if await authorized(partial(self._rule.reaches, self.user, vhost))
            }
            return await handler(self)

    @property
    def vhost(self) -> str:
        return self.path["vhost"]

    @property
    def name(self) -> str:
        return self.path["name"]

    @property
    def exchange(self) -> str:
        name = self.path["exchange"]
        return "" if name == "amq.default" else name

    @property
    def session(self) -> VhostSession:
        return VhostSession(self.broker.core, self.user, self.vhost, actor=current_actor.get())

    def vhosts(self) -> list[str]:
        """The one in the path, or else all that the route's rule lets this user see.

        Call it before the handler has any effect: see `run`.
        """
        if "vhost" in self.path:
            return [self.vhost]
        if self._reachable is not None:
            return sorted(self._reachable & self.catalog.vhosts.keys())
        return sorted(v for v in self.catalog.vhosts if self._rule.reaches(self.user, v))

    def flag(self, name: str) -> bool:
        return self.query.get(name) == "true"

    def number(self, name: str, default: int) -> int:
        text = self.query.get(name, "")
        if not text:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise bad_request(f"{name} must be a whole number")
        return int(text)

    def body(self, shape: type[_Value]) -> _Value:
        return parse_body(self.content, shape)

    async def snapshot(self) -> ClusterFigures:
        snapshot = await self._context.observer.snapshot()
        self.unreachable.update(snapshot.unreachable)
        return snapshot


def parse_body(content: bytes, shape: type[_Value]) -> _Value:
    """Lenient about types, since rabbitmqadmin sends booleans and numbers as strings."""
    try:
        given = json.decode(content or b"{}", type=dict[str, Any])
        fields: dict[str, object] = {
            name: {} if name in _TABLES and value == [] else value
            for name, value in given.items()
            if value is not None
        }
        return convert(fields, shape, strict=False)
    except ValidationError as error:
        raise bad_request(str(error)) from None
    except (DecodeError, RecursionError, UnicodeError):
        raise bad_request("not_json") from None


def existing(table: Mapping[_Key, _Value], key: _Key) -> _Value:
    if key not in table:
        raise not_found()
    return table[key]


def first_of(matches: Sequence[_Value]) -> _Value:
    if not matches:
        raise not_found()
    return matches[0]


def stored(is_new: bool) -> web.Response:
    """The answer to a PUT."""
    return web.Response(status=201 if is_new else 204)


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=json.encode(value), content_type="application/json")
