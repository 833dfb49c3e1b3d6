"""Previews. Each takes the method and body of the route that it has after `previews/`."""

from typing import Final

from warrenmq.admin.parameters import PolicyTerms
from warrenmq.admin.previews import imports, policies
from warrenmq.admin.previews.report import Preview
from warrenmq.management.call import Call
from warrenmq.management.routes import LARGE_BODY_MAX_BYTES, HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, POLICYMAKER

routes: Final = HttpRoutes()

_POLICY: Final = "previews/policies/{vhost}/{name}"
_OPERATOR_POLICY: Final = "previews/operator-policies/{vhost}/{name}"
_DEFINITIONS: Final = ("previews/definitions", "previews/definitions/{vhost}")


@routes(POLICYMAKER, "PUT", _POLICY)
@routes(ADMINISTRATOR, "PUT", _OPERATOR_POLICY)
async def preview_set_policy(call: Call) -> Preview:
    given, operator = call.body(PolicyTerms), call.pattern == _OPERATOR_POLICY
    terms = (given.pattern, given.definition, given.priority, given.apply_to)
    return await policies.preview_set_policy(call.node, call.vhost, call.name, *terms, operator)


@routes(POLICYMAKER, "DELETE", _POLICY)
@routes(ADMINISTRATOR, "DELETE", _OPERATOR_POLICY)
async def preview_clear_policy(call: Call) -> Preview:
    operator = call.pattern == _OPERATOR_POLICY
    return await policies.preview_clear_policy(call.node, call.vhost, call.name, operator)


@routes(ADMINISTRATOR, "POST", *_DEFINITIONS, body_max_bytes=LARGE_BODY_MAX_BYTES)
async def preview_import(call: Call) -> Preview:
    return await imports.preview_import(call.node, call.content, call.path.get("vhost"))
