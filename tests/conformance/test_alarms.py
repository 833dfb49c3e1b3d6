import time
from contextlib import contextmanager

from pika.spec import Basic, Confirm, Connection, Queue

from tests.conformance.wire import HEARTBEAT
from tests.support.messaging import Consumer, eventually, publish, queue_exists


@contextmanager
def memory_alarm(broker):
    broker.ctl("set_vm_memory_high_watermark", "0")
    try:
        yield
    finally:
        broker.ctl("set_vm_memory_high_watermark", "0.4")


def publish_until_blocked(wire, queue):
    wire.publish(queue, b"sets off the block")
    return wire.expect(Connection.Blocked)


def test_an_alarm_blocks_publishers_and_not_consumers(own_broker, wire, channel, new_queue):
    backlog, queue = new_queue(), new_queue()
    publish(channel, backlog, b"draining")
    with memory_alarm(own_broker):
        assert publish_until_blocked(wire, queue).reason == "low on memory"
        wire.send(Confirm.Select())
        wire.publish(queue, b"held back")
        wire.expect_nothing()
        assert Consumer(channel, backlog).next().body == b"draining"
    wire.expect(Connection.Unblocked)
    wire.expect(Confirm.SelectOk)
    wire.expect(Basic.Ack)
    assert wire.call(Queue.Purge(queue=queue)).message_count == 2


def test_a_blocked_publisher_is_closed_only_if_it_dies(own_broker, dial, connection, queue):
    with memory_alarm(own_broker):
        live, dead = dial().open(heartbeat=1), dial().open(heartbeat=1)
        owned = dead.call(Queue.Declare(exclusive=True)).queue
        for wire in (live, dead):
            publish_until_blocked(wire, queue)
        dead.reset()
        # Longer than the silence after which an unblocked client is dropped.
        deadline = time.monotonic() + 3.2
        while time.monotonic() < deadline:
            assert live.next_frame().kind == HEARTBEAT
        eventually(lambda: not queue_exists(connection, owned), "the dead publisher to be closed")
    live.expect(Connection.Unblocked)
    live.call(Basic.Qos())
