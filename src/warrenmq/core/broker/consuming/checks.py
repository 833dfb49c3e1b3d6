"""What a queue refuses of a new consumer."""

from warrenmq.core.broker.consuming.prefetch import Prefetch
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name, type_name
from warrenmq.core.errors import PreconditionFailedError, UnsupportedError
from warrenmq.core.message.tables import Field


def check_consumer(
    queue: Queue, fields: dict[str, Field], prefetch: Prefetch, no_ack: bool
) -> None:
    _check_consumer_arguments(queue, fields)
    if queue.kind is STREAM:
        _check_stream_consumer(queue, prefetch, no_ack)


def _check_consumer_arguments(queue: Queue, fields: dict[str, Field]) -> None:
    subject = queue_name(queue.vhost, queue.name)
    for name, field in fields.items():
        if name == "x-priority" and not field.is_integer():
            problem = f': "expected integer, got {type_name(field)}"'
        elif name == "x-cancel-on-ha-failover" and field.tag != "t":
            problem = f": {{unacceptable_type,{type_name(field)}}}"
        elif name == ("x-priority" if queue.kind is STREAM else "x-stream-offset"):
            problem = f" of queue type rabbit_{queue.kind.type}_queue"
        else:
            continue
        raise PreconditionFailedError(f"invalid arg '{name}' for {subject}{problem}")


def _check_stream_consumer(stream: Queue, prefetch: Prefetch, no_ack: bool) -> None:
    subject = queue_name(stream.vhost, stream.name)
    if prefetch.consumer_limit == 0:
        raise PreconditionFailedError(f"consumer prefetch count is not set for stream {subject}")
    if no_ack:
        raise UnsupportedError(f"automatic acknowledgement not supported by stream {subject}")
    if prefetch.shared_limit != 0:
        raise UnsupportedError(f"{subject} does not support global qos")
