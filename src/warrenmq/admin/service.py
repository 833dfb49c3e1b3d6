"""Registers every admin action as a call on the cluster port."""

from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any

from msgspec import DecodeError, convert, msgpack

from warrenmq.admin import (
    access,
    bridges,
    connections,
    diagnostics,
    feature_flags,
    federation,
    history,
    logins,
    maintenance,
    message_path,
    nodes,
    parameters,
    plugins,
    queue_arguments,
    queues,
    rebalancing,
    replay,
    replicas,
    shovels,
    streams,
    topology,
)
from warrenmq.admin.audit import current_actor
from warrenmq.admin.backup import ACTION_PATHS as BACKUP_ACTIONS
from warrenmq.admin.browsing import listing, transfers
from warrenmq.admin.definitions import transfer
from warrenmq.admin.previews import imports, policies
from warrenmq.admin.reach import Action, verb_of
from warrenmq.admin.slices import encode_in_slices
from warrenmq.admin.statistics import figures
from warrenmq.admin.tail import local as local_tails
from warrenmq.admin.tail import reading as tails
from warrenmq.admin.why import evidence, holders, report
from warrenmq.core.catalog.actors import CTL_USER, Actor
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.server.links.server import caller_host
from warrenmq.server.node import NodeServer


def attach(node: NodeServer) -> None:
    for module in (
        access,
        bridges,
        connections,
        diagnostics,
        transfer,
        feature_flags,
        federation,
        shovels,
        figures,
        history,
        logins,
        maintenance,
        rebalancing,
        replicas,
        nodes,
        parameters,
        plugins,
        queues,
        queue_arguments,
        tails,
        local_tails,
        streams,
        topology,
        listing,
        transfers,
        replay,
        evidence,
        holders,
        report,
        message_path,
        policies,
        imports,
    ):
        for action in module.ACTIONS:
            node.links.register(verb_of(action), partial(_serve, node, action))
    for path in BACKUP_ACTIONS:
        node.links.register(f"admin.{path.partition(':')[2]}", partial(_load_and_serve, node, path))


async def _load_and_serve(node: NodeServer, path: str, payload: bytes) -> bytes:
    module, _, name = path.partition(":")
    return await _serve(node, getattr(import_module(module), name), payload)


async def _serve(node: NodeServer, action: Action, payload: bytes) -> bytes:
    current_actor.set(Actor(CTL_USER, "warrenctl", caller_host.get()))
    return await encode_in_slices(await action(node, **_arguments_for(action, payload)))


def _arguments_for(action: Action, payload: bytes) -> dict[str, Any]:
    """Checked against the action's signature, as a value of the wrong type could be stored."""
    expected = signature(action)
    try:
        given = msgpack.decode(payload, type=dict[str, Any])
        expected.bind(None, **given)
        return {
            name: convert(value, expected.parameters[name].annotation)
            for name, value in given.items()
        }
    except (DecodeError, TypeError) as error:
        raise PreconditionFailedError(f"invalid arguments for {action.__name__}: {error}") from None
