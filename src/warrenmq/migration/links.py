"""Hands shovels and federation upstreams from one broker to another, so that one of them runs each.

A link is started on the new side before it is removed from the old, so that it is never on
neither. Two that read one queue share its messages. Only a link that reads an exchange can repeat
some, for the moment that both run. A run that finds a link on both sides completes its handover.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from msgspec import Struct

from warrenmq.admin.definitions.format import ParameterEntry
from warrenmq.admin.migration.format import Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.api import ManagementClient, Overview, path_of
from warrenmq.migration.definitions import SHOVEL, UPSTREAM, link_name
from warrenmq.migration.errors import ApiNotFoundError

_START_SECONDS: Final = 15.0
# For a RabbitMQ that lacks the management plugins for links, and so cannot say when one runs.
_UNSEEN_START_SECONDS: Final = 2.0
# In which a link that is removed deletes its queue at the upstream.
_CLEAN_UP_SECONDS: Final = 2.0
_POLL_SECONDS: Final = 0.02


class _LinkStatus(Struct):
    """A shovel's, or that of one of an upstream's links."""

    name: str = ""
    state: str = ""
    upstream: str = ""
    status: str = ""
    id: str = ""
    node: str = ""
    reason: object = None
    error: object = None

    @property
    def is_running(self) -> bool:
        return (self.state or self.status) in ("running", "flow", "blocked")


class LinkHandover:
    def __init__(
        self,
        old: ManagementClient,
        new: ManagementClient,
        on_done: Callable[[str], None],
        on_started: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`on_started` is awaited when a link runs on both sides."""
        self._old = old
        self._new = new
        self._on_done = on_done
        self._on_started = on_started

    async def hand_over(self, links: list[ParameterEntry], stop: asyncio.Event) -> list[Remark]:
        """Returns those that stay."""
        left: list[Remark] = []
        for link in links:
            if stop.is_set():
                break
            try:
                await self._hand_over(link)
            except RefusedError as error:
                left.append(Remark(link_name(link), str(error)))
            else:
                self._on_done(link_name(link))
        return left

    async def _hand_over(self, link: ParameterEntry) -> None:
        path = path_of("parameters", link.component, link.vhost or "", link.name)
        value = link.value if isinstance(link.value, dict) else {}
        if value.get("src-delete-after", value.get("delete-after", "never")) != "never":
            raise RefusedError("it ends by itself, and would count from the start again")
        running = [each for each in await _statuses(self._old, link) or () if each.is_running]
        try:
            if (await self._new.get(path, ParameterEntry)).value != link.value:
                raise RefusedError("the target has another of that name")
        except ApiNotFoundError:
            await self._new.change("PUT", path, {"value": link.value})
        if problem := await self._await_start(link, len(running)):
            await self._new.change("DELETE", path)
            raise RefusedError(f"it runs on the source, but did not start on the target: {problem}")
        if self._on_started is not None:
            await self._on_started()
        with suppress(ApiNotFoundError):
            await self._old.change("DELETE", path)
        if link.component == UPSTREAM:
            await self._repair_shared_queues(link)

    async def _await_start(self, link: ParameterEntry, running_before: int) -> str:
        """Returns why it has not started. One that ran nowhere is not waited for."""
        deadline = time.monotonic() + _START_SECONDS
        while (statuses := await _statuses(self._new, link)) is not None:
            failing = [each for each in statuses if not each.is_running]
            if len(statuses) - len(failing) >= running_before or (statuses and not failing):
                return ""
            if time.monotonic() > deadline:
                reasons = (each.reason or each.error for each in failing)
                return str(next(filter(None, reasons), f"not within {_START_SECONDS:g} s"))
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.sleep(_UNSEEN_START_SECONDS)
        return ""

    async def _repair_shared_queues(self, link: ParameterEntry) -> None:
        """Clusters of one name share their queues at the upstream, which the old one deletes."""
        old, new = [await side.get("overview", Overview) for side in (self._old, self._new)]
        if old.cluster_name != new.cluster_name:
            return
        # The new links end then, and would miss what is published during their reconnect delay.
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        restarted: set[str] = set()
        while time.monotonic() < deadline:
            for each in await _statuses(self._new, link) or ():
                if not each.is_running and each.id not in restarted:
                    restarted.add(each.id)
                    where = path_of("vhost", link.vhost or "", each.id, each.node)
                    with suppress(RefusedError):
                        await self._new.change("DELETE", f"federation-links/{where}/restart")
            await asyncio.sleep(_POLL_SECONDS)


async def _statuses(api: ManagementClient, link: ParameterEntry) -> list[_LinkStatus] | None:
    """None if the broker does not tell."""
    route = "shovels" if link.component == SHOVEL else "federation-links"
    try:
        listed = await api.get(path_of(route, link.vhost or ""), list[_LinkStatus])
    except RefusedError:
        return None
    is_shovel = link.component == SHOVEL
    return [each for each in listed if (each.name if is_shovel else each.upstream) == link.name]
