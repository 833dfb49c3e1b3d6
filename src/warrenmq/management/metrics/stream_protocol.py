"""The stream protocol's own metrics, which a node has only while its plugin is enabled."""

from typing import Final

from warrenmq.admin.reach import Row, running
from warrenmq.admin.streams import local_stream_clients
from warrenmq.server.node import NodeServer

# By response code, RabbitMQ's name for its counter.
STREAM_ERRORS: Final = {
    0x02: "stream_does_not_exist",
    0x03: "subscription_id_already_exists",
    0x04: "subscription_id_does_not_exist",
    0x05: "stream_already_exists",
    0x06: "stream_not_available",
    0x07: "sasl_mechanism_not_supported",
    0x08: "authentication_failure",
    0x09: "sasl_error",
    0x0B: "sasl_authentication_failure_loopback",
    0x0C: "vhost_access_failure",
    0x0D: "unknown_frame",
    0x0E: "frame_too_large",
    0x0F: "internal_error",
    0x10: "access_refused",
    0x11: "precondition_failed",
    0x12: "publisher_does_not_exist",
}


async def read_stream_protocol(node: NodeServer) -> dict[str, list[tuple[dict[str, str], Row]]]:
    if not any(each.name == "stream" for each in node.config.protocols):
        return {"stream_errors": [], "stream_lag": []}
    counts = running(node).core.statistics.stream_errors
    errors = {name: counts[code] for code, name in STREAM_ERRORS.items()}
    consumers = await local_stream_clients(node, "consumers", None)
    lag = max((each["offset_lag"] for each in consumers), default=0)
    return {
        "stream_errors": [({"protocol": "stream"}, errors)],
        "stream_lag": [({}, {"offset_lag": lag})],
    }
