"""Conditional requests: the routes that have an `ETag`, and take `If-Match` and `If-None-Match`."""

import re
from collections.abc import Awaitable, Callable

from aiohttp import ETag, hdrs, web
from msgspec import Struct

from warrenmq.admin.conditions import only_if
from warrenmq.bridges.components import COMPONENTS
from warrenmq.core.catalog.commands.conditions import Condition, Subject
from warrenmq.core.catalog.commands.parameters import USER_LIMITS, VHOST_LIMITS
from warrenmq.management.call import Call
from warrenmq.management.errors import bad_request
from warrenmq.management.rules import ADMINISTRATOR


class _OnExchange(Struct):
    exchange: str


async def honouring_conditions(
    request: web.Request, call: Call, answer: Callable[[], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    if request.method in (hdrs.METH_GET, hdrs.METH_HEAD):
        # Read first: a tag that is older than the body costs a retry, but a newer one an update.
        subject = _subject_of(call)
        version = subject.version_in(call.catalog) if subject else None
        reply = await answer()
        if version is not None:
            reply.etag = version
        return reply
    condition = _condition_in(request, call)
    if condition is not None:
        # Also here, or the handler would refuse what is gone in words that name no conflict.
        condition.check(call.catalog)
    with only_if(condition):
        return await answer()


def _condition_in(request: web.Request, call: Call) -> Condition | None:
    if hdrs.IF_MATCH not in request.headers and hdrs.IF_NONE_MATCH not in request.headers:
        return None
    subject = _subject_of(call)
    if subject is None:
        raise bad_request("this route takes neither If-Match nor If-None-Match")
    # Its handler goes by the exchange in the body, whatever the path says.
    is_by_body = request.method == hdrs.METH_PUT and "exchange" in call.path
    if is_by_body and call.body(_OnExchange).exchange != call.exchange:
        raise bad_request("the path and the body name different exchanges")
    one_of = _tags_in(request, hdrs.IF_MATCH, request.if_match)
    none_of = _tags_in(request, hdrs.IF_NONE_MATCH, request.if_none_match)
    return Condition(subject, one_of, none_of or ())


def _tags_in(
    request: web.Request, header: str, tags: tuple[ETag, ...] | None
) -> tuple[str, ...] | None:
    """A weak tag counts too, since a proxy that compresses a reply marks its tag so."""
    if header not in request.headers:
        return None
    if not tags:
        raise bad_request(f"{header} must be *, or an ETag with its quotes")
    return tuple(tag.value for tag in tags)


def _parameter_subject(call: Call, vhost: str, component: str, name: str) -> Subject:
    """Whoever is not shown its passwords gets no digest of them either, to try guesses against."""
    stored = call.catalog.parameters.get(component, {}).get((vhost, name))
    is_own = stored and stored.user == call.user.name and call.broker.users.owns(call.user)
    field = "" if is_own or ADMINISTRATOR.admits(call.user) else "user"
    return Subject(f"{component} '{name}'", ("parameter", vhost, component, name), field)


def _subject_of(call: Call) -> Subject | None:
    section = call.pattern.partition("/")[0]
    is_item = re.fullmatch(r"[\w-]+(/\{\w+\})+", call.pattern)
    names = [call.path[each] for each in re.findall(r"\{(\w+)\}", call.pattern)]
    match [section, *names] if is_item else []:
        case ["users", user]:
            return Subject(f"user '{user}'", ("user", user))
        case ["vhosts", vhost]:
            return Subject(f"virtual host '{vhost}'", ("vhost", vhost))
        case ["policies", vhost, name]:
            return Subject(f"policy '{name}'", ("policy", vhost, name, False))
        case ["operator-policies", vhost, name]:
            return Subject(f"operator policy '{name}'", ("policy", vhost, name, True))
        case ["parameters", component, vhost, name] if component in COMPONENTS:
            return _parameter_subject(call, vhost, component, name)
        case ["permissions", vhost, user]:
            return Subject(f"the permission of '{user}' in '{vhost}'", ("permission", vhost, user))
        case ["topic-permissions", vhost, user, exchange]:
            title = f"the topic permission of '{user}' on '{exchange}'"
            return Subject(title, ("topic-permission", vhost, user, call.exchange))
        case ["user-limits", user, name] if name in USER_LIMITS:
            return Subject(f"the limit {name} of '{user}'", ("user", user), USER_LIMITS[name])
        case ["vhost-limits", vhost, name] if name in VHOST_LIMITS:
            return Subject(f"the limit {name} of '{vhost}'", ("vhost", vhost), VHOST_LIMITS[name])
    return None
