"""A node's counts of logins, and its cache of what login backends have said."""

from typing import Final

from warrenmq.admin.audit import audited
from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.server.node import NodeServer


async def list_login_attempts(node: NodeServer) -> list[Row]:
    return [
        {
            "protocol": protocol,
            "auth_attempts": counts.succeeded + counts.failed,
            "auth_attempts_failed": counts.failed,
            "auth_attempts_succeeded": counts.succeeded,
        }
        for protocol, counts in running(node).core.statistics.logins.items()
    ]


@audited("login.counts.reset")
async def reset_login_attempts(node: NodeServer) -> None:
    for counts in running(node).core.statistics.logins.values():
        counts.succeeded = counts.failed = 0


@audited("login.cache.cleared")
async def clear_login_caches(node: NodeServer) -> list[str]:
    """On every node. Returns those that could not be asked."""
    answers = await on_every_node(node, clear_login_cache)
    return [name for name, answer in answers.items() if answer is None]


async def clear_login_cache(node: NodeServer) -> bool:
    chain = running(node).backends
    if chain is not None:
        chain.clear_cache()
    return True


ACTIONS: Final[tuple[Action, ...]] = (
    list_login_attempts,
    reset_login_attempts,
    clear_login_caches,
    clear_login_cache,
)
