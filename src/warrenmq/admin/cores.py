"""What admin actions need on a machine with several cores."""

import asyncio
from typing import Any

from msgspec import msgpack

from warrenmq.admin.errors import BrokerStateError
from warrenmq.admin.reach import ANSWER_SECONDS, Action, Row, running, verb_of
from warrenmq.admin.slices import decode_in_slices
from warrenmq.core.catalog.machines import core_name, machine_of
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.server.node import NodeServer


def first_core(node: NodeServer) -> NodeServer:
    """For what is done to a machine as a whole."""
    if node.core is not None and not node.core.is_first:
        raise PreconditionFailedError(
            f"{node.name} is one core of {machine_of(node.name)}: run this on that node"
        )
    return node


async def on_other_cores(node: NodeServer, action: Action, **arguments: object) -> None:
    """Passes over a core that is down or starting. Raises if one that runs has not done it."""
    for number, answer in (await ask_other_cores(node, action, **arguments)).items():
        is_failure = isinstance(answer, BrokerError) and not isinstance(answer, BrokerStateError)
        if is_failure and node.core is not None and number in node.core.others_loaded():
            raise answer


async def from_every_core(node: NodeServer, action: Action) -> list[Any]:
    """The results of this core, and if it is the first, of those others that answer."""
    is_machine = node.core is not None and node.core.is_first and node.broker is not None
    answers = (await ask_other_cores(node, action)).values() if is_machine else ()
    return [await action(node), *(each for each in answers if not isinstance(each, BrokerError))]


async def ask_other_cores(node: NodeServer, action: Action, **arguments: object) -> dict[int, Any]:
    """By each core's number, its result or its `BrokerError`."""
    if node.core is None:
        return {}
    # If this core is stopped, that is raised, and is not taken for the others' answer.
    running(node)

    async def ask(number: int) -> Any:
        name = core_name(machine_of(node.name), number)
        try:
            return await on_core(node, name, action, ANSWER_SECONDS, **arguments)
        except BrokerError as error:
            return error

    numbers = node.core.others_loaded()
    return dict(zip(numbers, await asyncio.gather(*map(ask, numbers)), strict=True))


async def on_core(
    node: NodeServer, name: str, action: Action, seconds: float, /, **arguments: object
) -> Any:
    """`name` is this core's, or that of another of its machine."""
    if name == node.name:
        return await action(node, **arguments)
    request = verb_of(action), msgpack.encode(arguments), seconds
    return await decode_in_slices(await running(node).calls.call(name, *request))


def core_rows(node: NodeServer) -> list[Row]:
    """The machine's processes. Empty if it has but one."""
    if node.core is None:
        return []
    machine = node.core.machine
    return [
        {
            "name": core_name(machine.name, number),
            "number": number,
            "pid": machine.board.slots[number].pid or None,
            "rss": machine.board.slots[number].memory,
            "restarts": machine.board.slots[number].restarts,
            "surplus": number > machine.config.cores,
        }
        for number in machine.numbers()
    ]
