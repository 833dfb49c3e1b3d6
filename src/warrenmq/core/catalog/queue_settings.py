"""A queue's effective settings, from its arguments and its policies."""

from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from warrenmq.core.catalog.arguments import EXPIRY_MAX_MS
from warrenmq.core.message.tables import decode_table, encode_text

# An argument can be an unsigned 64-bit number, which the compiled code would not take.
_LIMIT_MAX: Final = 2**63 - 1
_LOCATORS: Final = {
    "client-local": "client-local",
    "balanced": "balanced",
    "min-masters": "balanced",
    "least-leaders": "balanced",
    "random": "random",
}


class QueueSettings(Struct, frozen=True):
    message_ttl_ms: int | None = None
    expires_ms: int | None = None
    max_length: int | None = None
    max_length_bytes: int | None = None
    # "drop-head", "reject-publish" or "reject-publish-dlx".
    overflow: str = "drop-head"
    # The empty string is the default exchange.
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: bytes | None = None
    dead_letter_at_least_once: bool = False
    # 0 for a queue without priorities.
    max_priority: int = 0
    single_active_consumer: bool = False
    delivery_limit: int | None = None
    consumer_timeout_ms: int | None = None
    # "client-local", "balanced" or "random".
    locator: str = "client-local"
    # "" for no mirrors, "all", "exactly" (`ha_count` replicas) or "nodes" (`ha_nodes`).
    ha_mode: str = ""
    ha_count: int = 0
    ha_nodes: tuple[str, ...] = ()
    min_in_sync: int | None = None
    # The operator chose availability: a mirror that is out of sync may lead.
    promote_stale: bool = False
    policy: str = ""
    operator_policy: str = ""
    # All priorities below `max_priority` count as one.
    has_two_priorities: bool = False
    # For streams.
    max_age_ms: int | None = None
    segment_bytes: int = 500_000_000
    filter_bytes: int = 16


class SettingSources:
    """A queue's arguments and its policy, in which a setting is named `x-key` and `key`.

    Of two limits the lower wins. Otherwise an argument beats a policy.
    """

    def __init__(
        self, arguments: bytes, definition: dict[str, Any], defaults: QueueSettings
    ) -> None:
        self.arguments: dict[str, Any] = decode_table(arguments)
        self.policy = definition
        self.defaults = defaults

    def lowest(self, key: str) -> int | None:
        given = [self.arguments.get(f"x-{key}"), self.policy.get(key)]
        # Some arguments go unchecked, as in RabbitMQ, and -1 is its way to say "no limit".
        limits = [value for value in given if type(value) is int and value >= 0]
        return min(*limits, _LIMIT_MAX) if limits else None

    def lowest_ms(self, key: str) -> int | None:
        duration = self.lowest(key)
        return None if duration is None else min(duration, EXPIRY_MAX_MS)

    def chosen(self, key: str) -> Any:
        """For streams, where a policy beats an argument."""
        return self.policy.get(key, self.arguments.get(f"x-{key}"))

    def text(self, key: str) -> str | None:
        given = [self.arguments.get(f"x-{key}"), self.policy.get(key)]
        return next((value for value in given if isinstance(value, str)), None)


def shared_settings(sources: SettingSources) -> QueueSettings:
    """The settings that every type of queue has. See `QueueKind.settings` for the rest."""
    routing_key = sources.text("dead-letter-routing-key")
    locator = sources.text("queue-leader-locator") or sources.text("queue-master-locator")
    return replace(
        sources.defaults,
        message_ttl_ms=sources.lowest_ms("message-ttl"),
        expires_ms=sources.lowest_ms("expires"),
        max_length=sources.lowest("max-length"),
        max_length_bytes=sources.lowest("max-length-bytes"),
        overflow=sources.text("overflow") or "drop-head",
        dead_letter_exchange=sources.text("dead-letter-exchange"),
        dead_letter_routing_key=None if routing_key is None else encode_text(routing_key),
        single_active_consumer=sources.arguments.get("x-single-active-consumer") is True,
        consumer_timeout_ms=sources.lowest_ms("consumer-timeout"),
        locator=_LOCATORS.get(locator or "", sources.defaults.locator),
    )
