"""`x-random`, `x-local-random`, `x-modulus-hash` and `x-recent-history`, on a real cluster."""

from contextlib import ExitStack, suppress

import pytest
from pika.exceptions import AMQPError, UnroutableError

from tests.support.http_api import Api
from tests.support.messaging import channel_error, drain, get, numbered, publish, unique
from tests.support.metadata import await_changes, channel_on
from warrenmq.testing.nodes import LocalCluster


@pytest.fixture(scope="module")
def cluster(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("exchanges"), 3)) as cluster:
        yield cluster


@pytest.fixture
def on():
    with suppress(AMQPError), ExitStack() as stack:

        def confirming(node):
            channel = stack.enter_context(channel_on(node))
            channel.confirm_delivery()
            return channel

        yield confirming


def declare(channel, kind, **arguments):
    name = unique(kind)
    channel.exchange_declare(name, kind, durable=True, arguments=arguments)
    return name


def bound(channel, exchange, arguments=None, key=""):
    queue = channel.queue_declare(unique("queue"), durable=True, arguments=arguments).method.queue
    channel.queue_bind(queue, exchange, key)
    return queue


def spread(channel, exchange, queues):
    for key in numbered(30):
        publish(channel, key.decode(), key, exchange=exchange)
    return [drain(channel, queue) for queue in queues]


def test_random_gives_each_message_of_one_key_to_one_queue(cluster, on):
    channel = on(cluster[0])
    exchange = declare(channel, "x-random")
    queues = [bound(on(node), exchange, key="ignored") for node in cluster[:2]]
    publish(channel, "key", *numbered(40), exchange=exchange)
    first, second = (drain(channel, queue) for queue in queues)
    assert first and second
    assert sorted(first + second) == sorted(numbered(40))


def test_local_random_stays_on_the_publishers_node(cluster, on):
    channels = [on(node) for node in cluster]
    exchange = declare(channels[0], "x-local-random")
    queues = [bound(channel, exchange) for channel in channels[:2]]
    assert spread(channels[0], exchange, queues) == [numbered(30), []]
    assert spread(channels[1], exchange, queues) == [[], numbered(30)]
    with pytest.raises(UnroutableError):
        publish(channels[2], "", b"nobody", exchange=exchange, mandatory=True)
    with channel_error(406, "PRECONDITION_FAILED - Non empty binding 'k' key not permitted"):
        bound(channels[0], exchange, key="k")
    refusal = "Queue type rabbit_quorum_queue not valid for this exchange type"
    with channel_error(406, f"PRECONDITION_FAILED - {refusal}"):
        bound(channels[1], exchange, {"x-queue-type": "quorum"})


def test_a_new_binding_gets_the_history_once_and_then_what_is_published(cluster, on):
    first, second = on(cluster[0]), on(cluster[1])
    exchange = declare(first, "x-recent-history")
    publish(first, "key", *numbered(25), exchange=exchange)
    publish(first, "", b"no", exchange=exchange, headers={"x-recent-history-no-store": True})
    queue = bound(second, exchange)
    second.queue_bind(queue, exchange, "")
    publish(first, "", b"live", exchange=exchange)
    oldest = get(second, queue)
    assert (oldest.body, oldest.method.exchange, oldest.method.routing_key) == (
        b"5",
        exchange,
        "key",
    )
    assert drain(second, queue) == [*numbered(25)[6:], b"live"]


def test_what_only_the_history_takes_is_unroutable_but_kept(cluster, on):
    channel, api = on(cluster[2]), Api(cluster[1])
    exchange, topics = declare(channel, "x-recent-history"), declare(channel, "topic")
    with pytest.raises(UnroutableError):
        publish(channel, "a.1", b"returned", exchange=exchange, mandatory=True)
    for key in ("a.2", "b.1"):
        message = {"routing_key": key, "payload": key, "payload_encoding": "string"}
        answer = api.post(f"exchanges/%2F/{exchange}/publish", properties={}, **message)
        assert answer == {"routed": False}
    queue = bound(channel, topics, key="a.*")
    api.post(f"bindings/%2F/e/{exchange}/e/{topics}")
    assert drain(channel, queue) == [b"returned", b"a.2"]
    assert exchange not in [row["name"] for row in api.get("queues")]


@pytest.mark.parametrize(("length", "shown"), [(0, "0"), ("5", '<<"5">>')])
def test_the_length_of_a_history_is_checked(cluster, on, length, shown):
    text = f"Invalid argument {shown}, 'x-recent-history-length' must be a positive integer"
    with channel_error(406, f"PRECONDITION_FAILED - {text}"):
        declare(on(cluster[0]), "x-recent-history", **{"x-recent-history-length": length})


def test_history_and_hashing_outlast_a_failover_and_a_restart(cluster, on):
    channel = on(cluster[0])
    history = declare(channel, "x-recent-history", **{"x-recent-history-length": 3})
    hashed = declare(channel, "x-modulus-hash")
    queues = [bound(channel, hashed, {"x-queue-type": "quorum"}) for _ in range(3)]
    shares = spread(channel, hashed, queues)
    assert all(shares) and sum(map(len, shares)) == 30
    publish(channel, "", *numbered(5), exchange=history)

    leader = cluster.named(Api(cluster[0]).get(f"exchanges/%2F/{history}")["history"]["node"])
    leader.kill()
    survivor = next(node for node in cluster if node is not leader)
    await_changes(survivor)
    channel = on(survivor)
    assert drain(channel, bound(channel, history)) == [b"2", b"3", b"4"]
    assert spread(channel, hashed, queues) == shares
    publish(channel, "", b"5", exchange=history)

    cluster.stop()
    cluster.start()
    channel = on(leader)
    assert drain(channel, bound(channel, history)) == [b"3", b"4", b"5"]
    assert spread(channel, hashed, queues) == shares
