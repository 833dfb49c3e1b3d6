"""A node's counts of logins, and its cache of what login backends have said."""

from collections import Counter, defaultdict
from typing import Final

from warrenmq.admin.audit import audited
from warrenmq.admin.cores import from_every_core
from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.server.node import NodeServer


async def list_login_attempts(node: NodeServer) -> list[Row]:
    """Those of the whole machine."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for by_protocol in await from_every_core(node, core_login_attempts):
        for protocol, counts in by_protocol.items():
            totals[protocol].update(counts)
    return [{"protocol": protocol, **counts} for protocol, counts in totals.items()]


async def core_login_attempts(node: NodeServer) -> dict[str, dict[str, int]]:
    return {
        protocol: {
            "auth_attempts": counts.succeeded + counts.failed,
            "auth_attempts_failed": counts.failed,
            "auth_attempts_succeeded": counts.succeeded,
        }
        for protocol, counts in running(node).core.statistics.logins.items()
    }


@audited("login.counts.reset")
async def reset_login_attempts(node: NodeServer) -> None:
    await from_every_core(node, reset_core_login_attempts)


async def reset_core_login_attempts(node: NodeServer) -> None:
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
    core_login_attempts,
    reset_login_attempts,
    reset_core_login_attempts,
    clear_login_caches,
    clear_login_cache,
)
