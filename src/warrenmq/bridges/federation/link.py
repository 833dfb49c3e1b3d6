"""What the links of exchanges and of queues share."""

# Interpreted: it only sets a link up.

import asyncio
import json
from collections.abc import Callable, Coroutine
from hashlib import blake2b
from typing import Any, Final

from warrenmq.bridges.bridge import Bridge, BridgeKey
from warrenmq.bridges.ends.base import End
from warrenmq.bridges.federation.upstreams import Upstream
from warrenmq.bridges.moving import FlowOptions
from warrenmq.bridges.rights import OPERATOR
from warrenmq.bridges.uris import BridgeUri, parse_uri
from warrenmq.core.message.message import Message

EXCHANGE_LINK: Final = "federation-exchange"
QUEUE_LINK: Final = "federation-queue"
# RabbitMQ takes a delay of 0 for "at once", which against an upstream that is down would spin.
_RECONNECT_MIN_SECONDS: Final = 0.2


def link_key(kind: str, vhost: str, name: str, upstream: Upstream, source: str) -> BridgeKey:
    """`source` is the exchange or queue upstream. Entries of a set may differ only in that."""
    renamed = "" if source == name else f"{_quoted(source)} on "
    return BridgeKey(kind, vhost, f"{_quoted(name)} from {renamed}{_quoted(upstream.name)}")


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def link_details(key: BridgeKey, name: str, upstream: Upstream, source: str) -> dict[str, Any]:
    """The fields of its status that say which link it is, as RabbitMQ names them."""
    subject = "exchange" if key.kind == EXCHANGE_LINK else "queue"
    identity = repr((key.kind, key.vhost, key.name)).encode()
    return {
        subject: name,
        f"upstream_{subject}": source,
        "type": subject,
        "upstream": upstream.name,
        "id": blake2b(identity, digest_size=8).hexdigest(),
        "uri": str(upstream.uris[0]),
    }


def reconnect_seconds(upstream: Upstream) -> float:
    return max(upstream.options.reconnect_delay, _RECONNECT_MIN_SECONDS)


async def open_upstream(bridge: Bridge, upstream: Upstream) -> End:
    end = await bridge.open(upstream.uris)
    bridge.details["uri"] = str(end.uri)
    if end.uri.is_local and upstream.redirected_by not in (OPERATOR, upstream.user):
        # Or a set would open all of that vhost to someone who was lent one exchange or queue.
        await (await bridge.open([_local(end.uri.vhost)], upstream.redirected_by)).close()
    return end


async def open_downstream(bridge: Bridge, vhost: str) -> End:
    """As in RabbitMQ it needs no permission, like a policy's dead letter exchange."""
    return await bridge.open([_local(vhost)], OPERATOR)


def _local(vhost: str) -> BridgeUri:
    return parse_uri("amqp://", vhost)


def flow_options(
    upstream: Upstream,
    rewrite: Callable[[Message, bool], Message | None],
    consumer_arguments: bytes = b"",
) -> FlowOptions:
    return FlowOptions(
        ack_mode=upstream.options.ack_mode,
        prefetch=upstream.options.prefetch_count,
        consumer_arguments=consumer_arguments,
        consumer_tag=consumer_tag(upstream),
        rewrite=rewrite,
        trusted=True,
    )


def consumer_tag(upstream: Upstream) -> str:
    tag = upstream.options.consumer_tag or f"federation-link-{upstream.name}"
    return tag.encode()[:255].decode(errors="ignore")


async def until_one_ends(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs them together. Raises what the first to end raises, and cancels the rest."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
