import os

import pika
import pytest
from pika.exceptions import AMQPConnectionError

from tests.support.messaging import depth, drain, get, numbered, publish, queue_exists
from tests.support.metadata import channel_on


def publish_confirmed(node, payloads, queue="q"):
    with channel_on(node) as channel:
        channel.confirm_delivery()
        channel.queue_declare(queue, durable=True)
        publish(channel, queue, *payloads, delivery_mode=2)


def test_persistent_messages_in_durable_queues_return_after_a_kill_and_nothing_else(warrenmq_node):
    with channel_on(warrenmq_node) as channel:
        channel.confirm_delivery()
        channel.queue_declare("durable", durable=True)
        channel.queue_declare("transient")
        publish(channel, "transient", b"lost with its queue", delivery_mode=2)
        publish(channel, "durable", b"acked", b"unacked", delivery_mode=2)
        publish(channel, "durable", b"transient", delivery_mode=1)
        publish(channel, "durable", b"waiting", delivery_mode=2, headers={"kept": 1})
        channel.basic_ack(get(channel, "durable", auto_ack=False).tag)
        get(channel, "durable", auto_ack=False)
        publish(channel, "durable", b"last", delivery_mode=2)
        warrenmq_node.kill()
        with pytest.raises(AMQPConnectionError):
            depth(channel, "durable")
    warrenmq_node.start()
    with channel_on(warrenmq_node) as channel:
        assert not queue_exists(channel.connection, "transient")
        unacked, waiting = get(channel, "durable"), get(channel, "durable")
        assert (unacked.body, unacked.method.redelivered) == (b"unacked", True)
        assert (waiting.body, waiting.headers) == (b"waiting", {"kept": 1})
        assert drain(channel, "durable") == [b"last"]


def test_a_backlog_larger_than_the_write_ahead_log_returns_after_a_kill(warrenmq_node):
    payloads = [number + bytes(1 << 20) for number in numbered(80)]
    publish_confirmed(warrenmq_node, payloads)
    warrenmq_node.kill()
    warrenmq_node.start()
    with channel_on(warrenmq_node) as channel:
        assert drain(channel, "q") == payloads


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's devices")
@pytest.mark.parametrize(
    ("device", "cause"),
    # Writing to /dev/null works, and its fsync fails.
    [("/dev/full", "No space left on device"), ("/dev/null", "Invalid argument")],
)
def test_a_failed_write_or_fsync_stops_the_node_and_confirms_nothing(warrenmq_node, device, cause):
    wal = warrenmq_node.data_dir / "messages" / "0000000001.wal"
    wal.symlink_to(device)
    with pytest.raises((AMQPConnectionError, pika.exceptions.NackError)):
        publish_confirmed(warrenmq_node, [b"never stored"])
    assert warrenmq_node.wait_for_exit() != 0
    assert f"cannot write {wal}: {cause}" in warrenmq_node.log()
    wal.unlink()
    warrenmq_node.start()
    publish_confirmed(warrenmq_node, [b"stored"])


@pytest.mark.parametrize("harm", ["flip a byte", "delete it"])
def test_a_damaged_segment_is_reported_and_repaired_from_a_mirror(warrenmq_cluster, harm):
    warrenmq_cluster[0].ctl("set_policy", "ha", ".*", '{"ha-mode": "all"}')
    publish_confirmed(warrenmq_cluster[0], numbered(50))
    for node in warrenmq_cluster:
        node.stop()
    for node in warrenmq_cluster[:2]:
        (segment,) = (node.data_dir / "messages").glob("*.segment")
        if harm == "delete it":
            segment.unlink()
        else:
            data = bytearray(segment.read_bytes())
            data[-1] ^= 1
            segment.write_bytes(data)
    for node in warrenmq_cluster:
        node.start()
    with channel_on(warrenmq_cluster[0]) as channel:
        assert drain(channel, "q") == numbered(50)
