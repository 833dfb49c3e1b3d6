"""Partitioned queues, with real clients on real nodes."""

import json
from collections import Counter, defaultdict

import pytest

from tests.support.documents import run_example
from tests.support.http_api import Api
from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    channel_error,
    depth,
    drain,
    eventually,
    get,
    numbered,
    publish,
    queue_exists,
    status,
    unique,
)
from tests.support.metadata import channel_on, names
from tests.support.traffic import Traffic
from warrenmq.testing.nodes import LocalCluster

KEYS = 12


@pytest.fixture(scope="module")
def trio(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("partitions"), 3)) as cluster:
        yield cluster


@pytest.fixture
def channel(trio):
    with channel_on(trio[0]) as channel:
        channel.confirm_delivery()
        yield channel


def declare(channel, partitions=6, name=None, arguments=None, **flags):
    name = name or unique("queue")
    arguments = {"x-partitions": partitions, **(arguments or {})}
    channel.queue_declare(name, arguments=arguments, **{"durable": True, **flags})
    return name


def publish_keyed(channel, queue, count, **properties):
    for number, body in enumerate(numbered(count)):
        publish(channel, queue, body, headers={"x-partition-key": number % KEYS}, **properties)


def by_key(numbers):
    found = defaultdict(list)
    for number in map(int, numbers):
        found[number % KEYS].append(number)
    return found


def leaders(node, queue):
    rows = node.ctl_json("list_queues", "name", "partition_leaders")
    return next(row["partition_leaders"] for row in rows if row["name"] == queue)


def test_the_example_in_the_docs(trio):
    lines = run_example("using/partitioned-queues.md", trio[1].url)
    for customer in ("ann", "bob"):
        steps = [line.split()[1] for line in lines if line.startswith(customer)]
        assert steps == ["placed", "paid", "shipped"]


@pytest.mark.parametrize(
    ("count", "problem"),
    [
        (1, "expected 2 to 256, got 1"),
        (257, "expected 2 to 256, got 257"),
        ("4", "expected integer, got longstr"),
    ],
)
def test_a_bad_number_of_partitions_is_refused(channel, count, problem):
    subject = "queue 'bad' in vhost '/'"
    with channel_error(
        406, f"PRECONDITION_FAILED - invalid arg 'x-partitions' for {subject}: \"{problem}\""
    ):
        declare(channel, count, "bad")


def test_the_number_cannot_change(channel):
    queue = declare(channel, 4)
    declare(channel, 4, queue)
    with channel_error(
        406,
        f"PRECONDITION_FAILED - inequivalent arg 'x-partitions' for queue '{queue}' in vhost '/': "
        "received '5' but current is '4'",
    ):
        declare(channel, 5, queue)


@pytest.mark.parametrize("partitions", [6, 256])
def test_counts_get_purge_and_delete_cover_the_whole_queue(trio, channel, partitions):
    queue = declare(channel, partitions)
    publish_keyed(channel, queue, 48)
    with channel_on(trio[2]) as other:
        assert get(other, queue).method.message_count == 47
        assert other.queue_purge(queue).method.message_count == 47
        publish_keyed(channel, queue, 36)
        assert by_key(drain(other, queue)) == by_key(range(36))
        consumer = Consumer(other, queue, prefetch=5)
        publish_keyed(channel, queue, 25)
        consumer.take_exactly(5)
        assert (depth(channel, queue), status(channel, queue).consumer_count) == (20, 1)
        assert channel.queue_delete(queue).method.message_count == 20
        consumer.await_cancel()


def test_a_global_prefetch_holds_across_partitions_and_queues(channel):
    queues = [declare(channel), declare(channel)]
    channel.basic_qos(prefetch_count=7, global_qos=True)
    consumers = [Consumer(channel, queue) for queue in queues]
    for queue in queues:
        publish_keyed(channel, queue, 20)
    for total in (7, 14, 21, 28, 35, 40):
        eventually(lambda n=total: sum(each.poll() for each in consumers) == n, "deliveries")
        assert sum(depth(channel, queue) for queue in queues) == 40 - total
        channel.basic_ack(total, multiple=True)


def test_an_exclusive_consumer_and_auto_delete_are_about_the_whole_queue(trio, channel):
    queue = declare(channel, auto_delete=True)
    consumer = Consumer(channel, queue, exclusive=True)
    text = f"ACCESS_REFUSED - queue '{queue}' in vhost '/' in exclusive use"
    with channel_on(trio[1]) as other, channel_error(403, text):
        Consumer(other, queue)
    consumer.cancel()
    assert not queue_exists(channel.connection, queue)


def test_limits_apply_to_each_partition_and_dead_letters_name_the_queue(channel):
    dead = declare(channel)
    limited = {"x-max-length": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    queue = declare(channel, 2, arguments=limited)
    publish_keyed(channel, queue, 24)
    await_depth(channel, dead, 20)
    assert depth(channel, queue) == 4
    assert get(channel, dead).headers["x-first-death-queue"] == queue


def test_the_api_shows_one_queue_and_its_partitions(trio, channel):
    queue, api = declare(channel), Api(trio[1])
    publish_keyed(channel, queue, 24)
    Consumer(channel, queue, prefetch=4).take(4)
    (listed,) = eventually(
        lambda: [
            row
            for row in api.get("queues")
            if row["name"] == queue and row["messages_unacknowledged"] == 4
        ],
        "the listing",
    )
    assert (listed["messages"], listed["consumers"], listed["state"]) == (24, 1, "running")
    assert sum(part["messages"] for part in listed["partitions"]) == 24
    assert Counter(p["leader"] for p in listed["partitions"]) == dict.fromkeys(names(trio), 2)
    lines = api.get(f"cluster-map?name={queue}")["queues"]
    assert [line["partition"] for line in lines] == list(range(6))
    (exported,) = (each for each in api.get("definitions")["queues"] if each["name"] == queue)
    assert exported["arguments"] == {"x-partitions": 6}


def test_each_key_keeps_its_order_while_each_node_is_killed(start_cluster):
    cluster = start_cluster(3)
    cluster[0].ctl("set_policy", "ha", ".*", json.dumps({"ha-mode": "all"}))
    with channel_on(cluster[0]) as channel:
        queue = declare(channel)
    for victim in cluster:
        one, other = (node for node in cluster if node is not victim)
        one.ctl("rebalance", "all")
        assert victim.name in leaders(one, queue)
        with Traffic(one, other, queue, keys=KEYS) as traffic:
            traffic.await_progress()
            victim.kill()
            traffic.await_progress()
            victim.start()
            eventually(lambda n=one: is_whole(n, queue), "every mirror", 30)
        assert by_key(traffic.firsts()) == by_key(range(traffic.confirmed))
        with channel_on(one) as channel:
            channel.queue_purge(queue)


def is_whole(node, queue):
    partitions = Api(node).get(f"queues/%2F/{queue}")["partitions"]
    return all(len(part["synchronised_mirrors"]) == 2 for part in partitions)


def test_rebalance_uses_a_new_node_and_a_restart_keeps_every_partition(start_cluster):
    cluster = start_cluster(1)
    with channel_on(cluster[0]) as channel:
        channel.confirm_delivery()
        queue = declare(channel)
        publish_keyed(channel, queue, 60, delivery_mode=2)
    newcomer = cluster.add_node(ram=True)
    newcomer.ctl("rebalance", "all")
    assert Counter(leaders(newcomer, queue)) == dict.fromkeys(names(cluster), 3)
    api = Api(cluster[0])
    eventually(lambda: not api.get(f"queues/%2F/{queue}")["mirrors"], "the old copies to go")
    newcomer.kill()
    eventually(lambda: api.get(f"queues/%2F/{queue}")["state"] == "partial", "the state")
    assert api.send("DELETE", f"queues/%2F/{queue}?if-empty=true").status_code == 400
    cluster[0].kill()
    cluster.start()
    with channel_on(newcomer) as channel:
        assert by_key(bodies(Consumer(channel, queue).take(60))) == by_key(range(60))
