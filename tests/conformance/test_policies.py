import pytest
from pika.exceptions import NackError
from pika.spec import Basic

from tests.support.brokers import VHOST
from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    drain,
    eventually,
    exchange_exists,
    get,
    numbered,
    publish,
    unique,
)


@pytest.fixture
def prefix():
    """Names this test's policy, and starts the name of all that the policy matches."""
    return unique("governed")


def capacity(channel, queue):
    """How many of ten messages the queue keeps."""
    publish(channel, queue, *numbered(10))
    return len(drain(channel, queue))


def test_a_policy_is_applied_changed_and_cleared_on_a_live_queue(
    broker, channel, new_queue, prefix
):
    queue, unrelated = new_queue(name=f"{prefix}.existing"), new_queue()
    publish(channel, queue, *numbered(5))
    broker.set_policy(prefix, f"^{prefix}", {"max-length": 2})
    await_depth(channel, queue, 2)
    assert drain(channel, queue) == [b"3", b"4"]
    assert capacity(channel, new_queue(name=f"{prefix}.later")) == 2
    assert capacity(channel, unrelated) == 10

    broker.set_policy(prefix, f"^{prefix}", {"max-length-bytes": 1, "overflow": "reject-publish"})
    publish(channel, queue, b"1")
    with pytest.raises(NackError):
        publish(channel, queue, b"2")

    broker.ctl("clear_policy", "-p", VHOST, prefix)
    assert capacity(channel, queue) == 11


def test_only_the_highest_priority_policy_applies(broker, channel, new_queue, prefix):
    queue = new_queue(name=f"unanchored.{prefix}")
    broker.set_policy(f"{prefix}-high", prefix, {"max-length": 5}, priority=9)
    broker.set_policy(f"{prefix}-low", prefix, {"max-length-bytes": 2}, priority=2)
    assert capacity(channel, queue) == 5
    broker.ctl("clear_policy", "-p", VHOST, f"{prefix}-high")
    assert capacity(channel, queue) == 2


def test_the_lowest_limit_of_argument_policy_and_operator_policy_wins(
    broker, channel, new_queue, prefix
):
    queues = [new_queue({"x-max-length": limit}, name=f"{prefix}.{limit}") for limit in (2, 8)]
    broker.set_policy(prefix, prefix, {"max-length": 6})
    assert [capacity(channel, queue) for queue in queues] == [2, 6]
    broker.set_operator_policy(prefix, prefix, {"max-length": 4})
    assert [capacity(channel, queue) for queue in queues] == [2, 4]
    broker.set_operator_policy(prefix, prefix, {"max-length": 7})
    assert [capacity(channel, queue) for queue in queues] == [2, 6]


def test_an_operator_policy_adds_to_a_policy(broker, channel, new_queue, graveyard, prefix):
    queue = new_queue(name=prefix)
    dead_letters = {"dead-letter-exchange": "", "dead-letter-routing-key": graveyard}
    broker.set_policy(prefix, prefix, dead_letters)
    broker.set_operator_policy(prefix, prefix, {"message-ttl": 1})
    publish(channel, queue, b"expired")
    assert await_message(channel, graveyard).body == b"expired"
    broker.ctl("clear_operator_policy", "-p", VHOST, prefix)
    publish(channel, queue, b"kept")
    Consumer(channel, graveyard).expect_nothing()
    assert drain(channel, queue) == [b"kept"]


def test_dead_lettering_reaches_held_messages_and_yields_to_arguments(
    broker, channel, new_queue, graveyard, to_graveyard, prefix
):
    by_policy = new_queue(bound_to="amq.direct", key=prefix)
    plain, explicit = new_queue(name=f"{prefix}.1"), new_queue(to_graveyard, name=f"{prefix}.2")
    for queue in (plain, explicit):
        publish(channel, queue, queue.encode())
        held = get(channel, queue, auto_ack=False)
    broker.set_policy(
        prefix, prefix, {"dead-letter-exchange": "amq.direct", "dead-letter-routing-key": prefix}
    )
    channel.basic_nack(held.tag, multiple=True, requeue=False)
    assert await_message(channel, by_policy).body == plain.encode()
    assert await_message(channel, graveyard).body == explicit.encode()


def test_expires_by_policy_spares_a_queue_in_use(
    broker, home, channel, new_exchange, new_queue, prefix
):
    exchange = new_exchange(auto_delete=True)
    new_queue(name=f"{prefix}.idle", bound_to=exchange)
    busy = new_queue(name=f"{prefix}.busy")
    consumer = Consumer(channel, busy)
    broker.set_policy(prefix, prefix, {"expires": 100})
    # Looking at the queue itself would count as using it.
    eventually(lambda: not exchange_exists(home, exchange), "the idle queue to go")
    publish(channel, busy, b"still here")
    assert consumer.next().body == b"still here"


def test_alternate_exchange_by_policy(broker, channel, new_exchange, new_queue, prefix):
    exchange, alternate = new_exchange(name=prefix), new_exchange("fanout")
    fallback = new_queue(bound_to=alternate)
    publish(channel, "key", b"before", exchange=exchange)
    broker.set_policy(prefix, prefix, {"alternate-exchange": alternate}, apply_to="exchanges")
    publish(channel, "key", b"during", exchange=exchange)
    broker.set_policy(prefix, prefix, {"alternate-exchange": alternate}, apply_to="queues")
    publish(channel, "key", b"after", exchange=exchange)
    assert drain(channel, fallback) == [b"during"]


def test_a_policy_for_quorum_queues_alone(broker, channel, new_queue, prefix):
    quorum = new_queue({"x-queue-type": "quorum"}, name=f"{prefix}.quorum")
    classic = new_queue(name=f"{prefix}.classic")
    definition = {"max-length": 3, "delivery-limit": 1}
    broker.set_policy(prefix, prefix, definition, apply_to="quorum_queues")
    assert (capacity(channel, quorum), capacity(channel, classic)) == (3, 10)
    publish(channel, quorum, b"poison")
    for _ in range(2):
        channel.basic_nack(await_message(channel, quorum, auto_ack=False).tag)
    assert drain(channel, quorum) == []


def test_a_new_ttl_spares_messages_already_queued(broker, channel, new_queue, prefix):
    queue = new_queue(name=prefix)
    publish(channel, queue, b"older")
    broker.set_policy(prefix, prefix, {"message-ttl": 1})
    publish(channel, queue, b"newer")
    channel.connection.sleep(0.05)
    assert drain(channel, queue) == [b"older"]


def test_consumer_timeout_by_policy(own_broker, wire, channel, new_queue, prefix):
    own_broker.set_policy(prefix, prefix, {"consumer-timeout": 200})
    publish(channel, new_queue(name=prefix), b"forgotten")
    wire.call(Basic.Consume(queue=prefix))
    wire.expect(Basic.Deliver)
    code, text = wire.channel_error()
    assert code == 406 and "Timeout value used: 200 ms" in text


def test_a_queue_in_use_carries_on_while_its_mirroring_changes(broker, channel, new_queue, prefix):
    queue = new_queue(name=prefix)
    publish(channel, queue, *numbered(5), delivery_mode=2)
    consumer = Consumer(channel, queue, prefetch=2)
    received = consumer.take(2)
    broker.set_policy(prefix, prefix, {"ha-mode": "exactly", "ha-params": 1})
    publish(channel, queue, b"5")
    broker.set_policy(prefix, prefix, {"ha-mode": "exactly", "ha-params": 3})
    while len(received) < 6:
        channel.basic_ack(received[-1].tag, multiple=True)
        received += consumer.take(2)
    assert [(m.body, m.method.redelivered) for m in received] == [(n, False) for n in numbered(6)]


def test_a_pattern_may_have_a_posix_class(broker, channel, new_queue, prefix):
    broker.set_policy(prefix, f"^{prefix}[[:digit:]]", {"max-length": 1})
    assert capacity(channel, new_queue(name=f"{prefix}7")) == 1
    assert capacity(channel, new_queue(name=f"{prefix}d")) == 10
