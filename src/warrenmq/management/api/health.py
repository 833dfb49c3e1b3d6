"""Health checks, for probes: 200 with the status "ok", or 503 with the status "failed"."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Final

from aiohttp import web

from warrenmq.admin import maintenance, messages, nodes
from warrenmq.admin.compatibility import DAYS_IN, listener_protocol
from warrenmq.admin.reach import Row
from warrenmq.admin.requests import perform
from warrenmq.core.catalog.machines import machine_of, machines_among
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import AccessRefusedError, BrokerError
from warrenmq.core.forwarding.proxy.consuming import ACK
from warrenmq.core.message.message import join_address
from warrenmq.management.call import Call, json_response
from warrenmq.management.errors import bad_request
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT

routes: Final = HttpRoutes()

_OK: Final = {"status": "ok"}
_ALIVENESS_QUEUE: Final = "aliveness-test"
_ALIVENESS_SECONDS: Final = 10.0
_LEADERLESS: Final = "health/checks/quorum-queues-without-elected-leaders"
_DAY_SECONDS: Final = 24 * 60 * 60

_Check = Callable[[Call], Awaitable[object]]


def _needs_sound_node(check: _Check) -> _Check:
    """Whichever check a load balancer uses, it must send no clients to a hung or cut-off node."""

    @wraps(check)
    async def checked(call: Call) -> object:
        if ailment := call.broker.ailment():
            return _failed(ailment)
        return await check(call)

    return checked


@routes(MANAGEMENT, "GET", "aliveness-test/{vhost}")
@_needs_sound_node
async def aliveness(call: Call) -> object:
    """Sends one message through a queue."""
    session, address = call.session, join_address(b"", _ALIVENESS_QUEUE.encode())
    try:
        async with asyncio.timeout(_ALIVENESS_SECONDS):
            await perform(partial(session.declare_queue, _ALIVENESS_QUEUE, False, False, b""))
            await messages.publish(call.broker, session, address, bytes(2), b"test_message")
            fetched = await messages.fetch(session, _ALIVENESS_QUEUE, 1, ACK)
    except AccessRefusedError:
        raise
    except BrokerError as error:
        return _failed(str(error))
    except TimeoutError:
        return _failed(f"a message did not get through in {_ALIVENESS_SECONDS:g} s")
    return _OK if fetched else _failed("the message did not come back")


@routes(MANAGEMENT, "GET", "health/checks/alarms")
@_needs_sound_node
async def no_alarms(call: Call) -> object:
    alarms = _alarms(call)
    return _failed("There are alarms in effect in the cluster", alarms=alarms) if alarms else _OK


@routes(MANAGEMENT, "GET", "health/checks/local-alarms", "healthchecks/node")
@_needs_sound_node
async def no_local_alarms(call: Call) -> object:
    alarms = [alarm for alarm in _alarms(call) if machine_of(alarm["node"]) == call.node.name]
    return _failed("There are alarms in effect on the node", alarms=alarms) if alarms else _OK


@routes(MANAGEMENT, "GET", "health/checks/virtual-hosts")
@_needs_sound_node
async def vhosts_are_running(call: Call) -> object:
    """The only check that a suspended queue fails, or one message could take every node out."""
    suspended = await nodes.suspended_queues(call.node)
    queues = map(call.catalog.queues_by_id.get, suspended["ids"])
    troubled = {queue.vhost for queue in queues if queue is not None}
    if not troubled:
        return _OK
    visible = sorted(troubled.intersection(call.vhosts()))
    return _failed("Some queues are suspended on this node", **{"virtual-hosts": visible})


@routes(
    MANAGEMENT,
    "GET",
    "health/checks/metadata-store/initialized",
    "health/checks/metadata-store/initialized/with-data",
)
async def catalog_is_usable(call: Call) -> object:
    if call.broker.changes.coordinator() is None:
        return _failed("No voter can commit changes")
    is_empty = call.pattern.endswith("with-data") and not call.catalog.vhosts
    return _failed("There are no virtual hosts") if is_empty else _OK


@routes(
    MANAGEMENT,
    "GET",
    f"{_LEADERLESS}/all-vhosts",
    f"{_LEADERLESS}/all-vhosts/pattern/{{pattern}}",
    f"{_LEADERLESS}/vhost/{{vhost}}",
    f"{_LEADERLESS}/vhost/{{vhost}}/pattern/{{pattern}}",
)
async def quorum_queues_have_leaders(call: Call) -> object:
    found = await maintenance.leaderless_queues(call.node, call.path.get("pattern", ""))
    queues = _visible_queues(call, found, "quorum")
    return _failed("There are quorum queues without a leader", queues=queues) if queues else _OK


@routes(MANAGEMENT, "GET", "health/checks/node-is-quorum-critical")
async def not_quorum_critical(call: Call) -> object:
    return await _not_critical(call, quorum=True)


@routes(MANAGEMENT, "GET", "health/checks/node-is-mirror-sync-critical")
async def not_mirror_sync_critical(call: Call) -> object:
    return await _not_critical(call, quorum=False)


@routes(MANAGEMENT, "GET", "health/checks/port-listener/{port}")
@_needs_sound_node
async def port_is_open(call: Call) -> object:
    try:
        wanted = int(call.path["port"])
    except ValueError:
        raise bad_request("Invalid port") from None
    ports = [port for _, _, port in call.node.listeners]
    if wanted in ports:
        return {"status": "ok", "port": wanted}
    return _failed("No active listener", missing=wanted, ports=ports)


@routes(MANAGEMENT, "GET", "health/checks/protocol-listener/{name}")
@_needs_sound_node
async def protocol_is_served(call: Call) -> object:
    """As in RabbitMQ 4, several names may be given, with commas between."""
    wanted = {listener_protocol(name) for name in call.name.split(",")}
    protocols = [protocol for protocol, _, _ in call.node.listeners]
    if wanted.issubset(protocols):
        return {"status": "ok", "protocol": call.name}
    return _failed("No active listener", missing=call.name, protocols=protocols)


@routes(MANAGEMENT, "GET", "health/checks/certificate-expiration/{within}/{unit}")
async def certificates_last(call: Call) -> object:
    try:
        days = int(call.path["within"]) * DAYS_IN[call.path["unit"].lower()]
    except (KeyError, ValueError):
        raise bad_request(f"expected a whole number and one of {', '.join(DAYS_IN)}") from None
    expiring = [
        {"node": call.node.name, "certfile": path, "certfile_expires_on": [expiry]}
        for path, expiry in call.node.config.certificate_expiries.items()
        if expiry.timestamp() - time.time() < days * _DAY_SECONDS
    ]
    return _failed("Certificates expiring", expired=expiring) if expiring else _OK


async def _not_critical(call: Call, quorum: bool) -> object:
    if len(machines_among(call.catalog.members)) == 1:
        return {"status": "ok", "reason": "single node cluster"}
    critical = await maintenance.critical_queues(call.node, quorum)
    if not critical:
        return _OK
    queues = _visible_queues(call, critical, "quorum" if quorum else "classic")
    if critical[0].get("voters"):
        name = maintenance.CATALOG_NAME
        row = {"name": name, "virtual_host": critical[0]["vhost"], "readable_name": name}
        reason = "Without this node, no majority of the voters would be left"
        return _failed(reason, queues=[row | {"type": "process"}, *queues])
    return _failed("There are queues that would stop confirming without this node", queues=queues)


def _visible_queues(call: Call, queues: list[Row], queue_type: str) -> list[Row]:
    vhosts = set(call.vhosts())
    return [
        {
            "name": queue["name"],
            "virtual_host": queue["vhost"],
            "readable_name": queue_name(queue["vhost"], queue["name"]),
            "type": queue_type,
        }
        for queue in queues
        if queue["vhost"] in vhosts
    ]


def _alarms(call: Call) -> list[Row]:
    return [
        {"node": node, "resource": resource}
        for node, resources in sorted(call.broker.alarms.in_force().items())
        for resource in resources
    ]


def _failed(reason: str, **details: object) -> web.Response:
    return json_response({"status": "failed", "reason": reason, **details}, 503)
