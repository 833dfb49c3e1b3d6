"""Puts a condition on the change that an admin action makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final

from warrenmq.core.catalog.commands.conditions import Condition, Conditional
from warrenmq.core.catalog.draft import Command, encode_command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.state import Catalog

_pending: Final[ContextVar[Condition | None]] = ContextVar("pending_condition", default=None)


@contextmanager
def only_if(condition: Condition | None) -> Iterator[None]:
    """The first change in the block is made only if `condition` holds. Any others follow it."""
    token = _pending.set(condition)
    try:
        yield
    finally:
        _pending.reset(token)


def with_pending_condition(catalog: Catalog, command: Command) -> Command:
    condition = _pending.get()
    if condition is None:
        return command
    _pending.set(None)
    if catalog.level >= LEVEL_0_2:
        return Conditional(condition, encode_command(command))
    # The coordinator may be of release 0.1.0, so a change that is under way can slip past.
    condition.check(catalog)
    return command
