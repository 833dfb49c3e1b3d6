"""Queue features hold across a failover, and across a restart of the whole cluster.

Each check is a generator: it sets the scene, yields while the nodes are killed, and then looks
at what is left. All checks of one kind share a single kill.
"""

import json
from contextlib import ExitStack, contextmanager, suppress

import pika
import pytest
from pika.exceptions import AMQPError, NackError, ProbableAuthenticationError
from pika.spec import Confirm

from tests.conformance.wire import Wire
from tests.support.brokers import replicas
from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    bodies,
    channel_error,
    depth,
    drain,
    eventually,
    exchange_exists,
    get,
    numbered,
    publish,
    queue_exists,
    status,
    unique,
)
from warrenmq.testing.nodes import LocalCluster

REPLY_TO = "amq.rabbitmq.reply-to"


class Scene:
    """Queues are declared on the node that will die. Clients use another."""

    def __init__(self, cluster, connections):
        self.doomed, self.front, self.other = cluster
        self._connections = connections
        # Run just before the kill, for what is timed and must not happen while others set up.
        self.last_moment = []
        # Run straight after it, to race with the cluster's own recovery.
        self.first_moment = []
        self.queues = []
        self.home = self.new_channel(self.doomed)
        self.channel = self.new_channel()

    def new_channel(self, node=None, user="guest", password="guest"):
        parameters = pika.URLParameters((node or self.front).url)
        parameters.credentials = pika.PlainCredentials(user, password)
        parameters.heartbeat = 0
        connection = pika.BlockingConnection(parameters)
        self._connections.enter_context(suppress(AMQPError))
        self._connections.callback(connection.close)
        channel = connection.channel()
        channel.confirm_delivery()
        return channel

    def queue(self, arguments=None, name=None, durable=True):
        name = unique("queue") if name is None else name
        reply = self.home.queue_declare(name, durable=durable, arguments=arguments)
        self.queues.append(reply.method.queue)
        return reply.method.queue

    def queue_and_graveyard(self, arguments=None):
        graveyard = self.queue()
        dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": graveyard}
        return self.queue(dead_letters | (arguments or {})), graveyard

    def store(self, queue, *payloads, **properties):
        publish(self.channel, queue, *payloads, delivery_mode=2, **properties)


def message_ttl(scene):
    queue, graveyard = scene.queue_and_graveyard({"x-message-ttl": 600_000})

    def publish_brief():
        scene.store(queue, b"brief", expiration="1000")
        scene.store(queue, b"lasting")

    scene.last_moment.append(publish_brief)
    yield
    dead = await_message(scene.channel, graveyard)
    assert (dead.body, dead.headers["x-first-death-reason"]) == (b"brief", "expired")
    assert drain(scene.channel, queue) == [b"lasting"]


def queue_expiry(scene):
    exchange = unique("exchange")

    def declare_brief():
        scene.home.exchange_declare(exchange, durable=True, auto_delete=True)
        scene.home.queue_bind(scene.queue({"x-expires": 1500}), exchange)

    scene.last_moment.append(declare_brief)
    yield
    # Looking at the queue itself would count as using it.
    connection = scene.new_channel().connection
    eventually(lambda: not exchange_exists(connection, exchange), "the unused queue to expire")


def dead_lettering(scene):
    queue, graveyard = scene.queue_and_graveyard()
    scene.store(queue, b"before", b"after")
    scene.channel.basic_reject(get(scene.channel, queue, auto_ack=False).tag, requeue=False)
    await_depth(scene.channel, graveyard, 1)
    yield
    scene.channel.basic_reject(get(scene.channel, queue, auto_ack=False).tag, requeue=False)
    dead = Consumer(scene.new_channel(), graveyard).take_exactly(2)
    assert bodies(dead) == [b"before", b"after"]
    assert [message.headers["x-death"][0]["count"] for message in dead] == [1, 1]


def priorities(scene):
    queue = scene.queue({"x-max-priority": 9})
    for number, body in enumerate(numbered(30)):
        scene.store(queue, body, priority=number % 3)
    yield
    scene.store(queue, b"urgent", priority=9)
    by_priority = sorted(numbered(30), key=lambda body: -(int(body) % 3))
    assert drain(scene.channel, queue) == [b"urgent", *by_priority]


def length_limit(scene):
    queue = scene.queue({"x-max-length": 2})
    scene.store(queue, b"1", b"2", b"3")
    yield
    scene.store(queue, b"4")
    assert drain(scene.channel, queue) == [b"3", b"4"]


def byte_limit_that_rejects(scene):
    queue = scene.queue({"x-max-length-bytes": 4, "x-overflow": "reject-publish"})
    scene.store(queue, b"m1", b"m2")
    with pytest.raises(NackError):
        scene.store(queue, b"m3")
    yield
    with pytest.raises(NackError):
        scene.store(queue, b"m4")
    assert drain(scene.channel, queue) == [b"m1", b"m2"]


def delivery_limit(scene):
    queue, graveyard = scene.queue_and_graveyard({"x-queue-type": "quorum", "x-delivery-limit": 2})
    # A quorum queue keeps even a message that is not marked persistent.
    publish(scene.channel, queue, b"poison")
    for _ in range(2):
        scene.channel.basic_nack(await_message(scene.channel, queue, auto_ack=False).tag)
    await_depth(scene.channel, queue, 1)
    yield
    last = await_message(scene.channel, queue, auto_ack=False)
    assert last.headers["x-delivery-count"] == 2
    scene.channel.basic_nack(last.tag)
    dead = await_message(scene.channel, graveyard)
    assert dead.headers["x-first-death-reason"] == "delivery_limit"


def routing(scene):
    front, hashing, fallback = unique("front"), unique("hashing"), unique("fallback")
    home = scene.home
    home.exchange_declare(front, "topic", durable=True, arguments={"alternate-exchange": fallback})
    home.exchange_declare(hashing, "x-consistent-hash", durable=True)
    home.exchange_declare(fallback, "fanout", durable=True)
    home.exchange_bind(hashing, front, "job.*")
    shards, rest = [scene.queue(), scene.queue()], scene.queue()
    for queue, exchange in zip([*shards, rest], [hashing, hashing, fallback], strict=True):
        home.queue_bind(queue, exchange, "1")

    def spread():
        for key in ["other", *(f"job.{number}" for number in range(20))]:
            publish(scene.channel, key, key.encode(), exchange=front)
        return [drain(scene.channel, queue) for queue in (*shards, rest)]

    before = spread()
    assert sum(map(len, before)) == 21 and before[-1] == [b"other"]
    yield
    assert spread() == before


def policies(scene):
    name = unique("governed")
    scene.doomed.ctl("set_policy", "--priority", "1", name, name, mirrored({"max-length": 5}))
    scene.doomed.ctl("set_operator_policy", name, f"{name}.tight", '{"max-length": 2}')
    queues = [scene.queue(name=f"{name}.{ending}") for ending in ("loose", "tight")]
    yield
    for queue in queues:
        scene.store(queue, *numbered(8))
    assert [depth(scene.channel, queue) for queue in queues] == [5, 2]


def users_and_permissions(scene):
    user, queue = unique("user"), scene.queue()
    scene.doomed.ctl("add_user", user, "secret")
    scene.doomed.ctl("set_permissions", user, "", ".*", "")
    scene.doomed.ctl("set_topic_permissions", user, "amq.topic", "^public", "")
    yield
    with pytest.raises(ProbableAuthenticationError):
        scene.new_channel(user=user, password="wrong")
    refused = f"in vhost '/' refused for user '{user}'"
    channel = scene.new_channel(user=user, password="secret")
    publish(channel, "public", b"", exchange="amq.topic")
    topic = "topic 'private' in exchange 'amq.topic'"
    with channel_error(403, f"ACCESS_REFUSED - write access to {topic} {refused}"):
        publish(channel, "private", b"", exchange="amq.topic")
    with channel_error(403, f"ACCESS_REFUSED - read access to queue '{queue}' {refused}"):
        get(channel.connection.channel(), queue)


def single_active_consumer(scene):
    queue = scene.queue({"x-single-active-consumer": True})
    active = Consumer(scene.new_channel(), queue, auto_ack=True)
    standby = Consumer(scene.new_channel(scene.other), queue, auto_ack=True)
    yield
    eventually(lambda: status(scene.channel, queue).consumer_count == 2, "both consumers")
    scene.store(queue, *numbered(4))
    await_depth(scene.channel, queue, 0)
    assert bodies(active.take(4)) == numbered(4)
    active.cancel()
    scene.store(queue, b"handed over")
    assert standby.next().body == b"handed over"


def exclusive_consumer(scene):
    queue = scene.queue()
    owner = Consumer(scene.new_channel(), queue, exclusive=True)
    yield
    scene.store(queue, b"still mine")
    assert owner.next().body == b"still mine"
    with channel_error(403, f"ACCESS_REFUSED - queue '{queue}' in vhost '/' in exclusive use"):
        Consumer(scene.new_channel(scene.other), queue)


def consumer_priorities(scene):
    queue = scene.queue()
    low = Consumer(scene.new_channel(), queue)
    high = Consumer(scene.new_channel(), queue, prefetch=2, arguments={"x-priority": 1})
    yield
    scene.store(queue, *numbered(3))
    assert bodies(high.take(2) + low.take(1)) == numbered(3)


def cancel_on_failover(scene):
    queue = scene.queue()
    leaving = Consumer(scene.new_channel(), queue, arguments={"x-cancel-on-ha-failover": True})
    scene.store(queue, b"0")
    leaving.next()
    staying = Consumer(scene.new_channel(), queue)
    yield
    leaving.await_cancel()
    # It was told, so it may drop what it held.
    assert staying.next().method.redelivered
    scene.store(queue, b"1", b"2")
    assert bodies(staying.take(2)) == [b"1", b"2"]
    assert not staying.cancelled


def transient_and_server_named_queues(scene):
    queues = [scene.queue(durable=False), scene.queue(name="", durable=False)]
    for queue in queues:
        scene.home.queue_bind(queue, "amq.direct", queue)
        publish(scene.channel, queue, b"before")
    yield
    for queue in queues:
        publish(scene.channel, queue, b"after", exchange="amq.direct")
        assert drain(scene.channel, queue) == [b"before", b"after"]


def global_qos(scene):
    queue, channel = scene.queue(), scene.new_channel()
    scene.store(queue, *numbered(6))
    channel.basic_qos(prefetch_count=2, global_qos=True)
    consumer = Consumer(channel, queue)
    held = consumer.take(2)
    yield
    channel.basic_ack(held[-1].tag, multiple=True)
    received = []
    while len(received) < 4:
        received += consumer.take_exactly(2)
        channel.basic_ack(received[-1].tag, multiple=True)
    assert bodies(held + received) == numbered(6)
    assert not any(message.method.redelivered for message in received)


def fetched_messages_stay_held(scene):
    queue, channel = scene.queue(), scene.new_channel()
    scene.store(queue, *numbered(3))
    acked, requeued = (get(channel, queue, auto_ack=False) for _ in range(2))
    yield
    assert depth(channel, queue) == 1
    channel.basic_ack(acked.tag)
    channel.basic_nack(requeued.tag)
    rest = Consumer(channel, queue).take_exactly(2)
    assert [(each.body, each.method.redelivered) for each in rest] == [(b"1", True), (b"2", False)]


def direct_reply_to(scene):
    queue = scene.queue()
    client = Consumer(scene.new_channel(), REPLY_TO, auto_ack=True)
    publish(client.channel, queue, b"question", reply_to=REPLY_TO)
    yield
    server = scene.new_channel(scene.other)
    publish(server, await_message(server, queue).properties.reply_to, b"answer")
    assert client.next().body == b"answer"


def exclusive_queue_goes_with_its_node(scene):
    name = scene.home.queue_declare(unique("queue"), exclusive=True).method.queue
    yield
    channel = scene.new_channel()
    eventually(lambda: not queue_exists(channel.connection, name), "the name to be freed")
    assert channel.queue_declare(name, exclusive=True).method.queue == name


def a_fanout_is_nacked_for_a_queue_that_lost_its_node(scene):
    exchange, kept = unique("exchange"), scene.queue()
    lost = scene.home.queue_declare(unique("unmirrored"), durable=True).method.queue
    scene.home.exchange_declare(exchange, "fanout")
    for queue in (kept, lost):
        scene.home.queue_bind(queue, exchange)
    yield
    with pytest.raises(NackError):
        publish(scene.channel, "", b"partly", exchange=exchange)
    assert drain(scene.channel, kept) == [b"partly"]


def transient_queues_redeclared_elsewhere_escape_the_clean_up(scene):
    exchange, names = unique("exchange"), [unique("unmirrored") for _ in range(100)]
    scene.home.exchange_declare(exchange, "fanout")

    def declare_all(channel):
        for name in names:
            channel.queue_declare(name)
            channel.queue_bind(name, exchange)

    declare_all(scene.home)
    scene.first_moment.append(lambda: declare_all(scene.channel))
    yield
    publish(scene.channel, "", b"bound", exchange=exchange)
    assert [drain(scene.channel, name) for name in names] == [[b"bound"]] * 100


def only_what_is_durable_and_persistent_returns(scene):
    durable, transient = scene.queue(), scene.queue(durable=False)
    publish(scene.channel, durable, b"transient")
    scene.store(durable, b"persistent")
    yield
    assert drain(scene.channel, durable) == [b"persistent"]
    connection = scene.new_channel().connection
    eventually(lambda: not queue_exists(connection, transient), "the transient queue to go")


def single_active_consumer_is_still_set(scene):
    queue = scene.queue({"x-single-active-consumer": True})
    scene.store(queue, b"before")
    yield
    active, standby = (Consumer(scene.new_channel(), queue) for _ in range(2))
    scene.store(queue, b"1", b"2")
    assert bodies(active.take(3)) == [b"before", b"1", b"2"]
    standby.expect_nothing()


STORED = [
    message_ttl,
    queue_expiry,
    dead_lettering,
    priorities,
    length_limit,
    byte_limit_that_rejects,
    delivery_limit,
    routing,
    policies,
    users_and_permissions,
]
AFTER_FAILOVER = [
    *STORED,
    single_active_consumer,
    exclusive_consumer,
    consumer_priorities,
    cancel_on_failover,
    transient_and_server_named_queues,
    global_qos,
    fetched_messages_stay_held,
    direct_reply_to,
    exclusive_queue_goes_with_its_node,
    a_fanout_is_nacked_for_a_queue_that_lost_its_node,
    transient_queues_redeclared_elsewhere_escape_the_clean_up,
]
AFTER_RESTART = [
    *STORED,
    only_what_is_durable_and_persistent_returns,
    single_active_consumer_is_still_set,
]


def mirrored(definition):
    return json.dumps({"ha-mode": "all"} | definition)


@contextmanager
def paused_checks(cluster, checks):
    """Run each check up to its yield, and give the scene and the paused checks."""
    cluster[0].ctl("set_policy", "mirrored", "^(?!unmirrored)", mirrored({}))
    with ExitStack() as connections:
        scene = Scene(cluster, connections)
        paused = {check: check(scene) for check in checks}
        for check in paused.values():
            next(check)
        placed = replicas(scene.front, "/")
        survivors = {scene.front.name, scene.other.name}
        assert all(placed[queue] == (scene.doomed.name, survivors) for queue in scene.queues)
        for action in scene.last_moment:
            action()
        yield scene, paused


def finish(paused_check):
    assert next(paused_check, "finished") == "finished"


def test_a_restarted_mirror_leads_a_deep_priority_queue_in_order(warrenmq_cluster):
    leader, mirror, front = warrenmq_cluster
    pair = {"ha-mode": "nodes", "ha-params": [leader.name, mirror.name]}
    leader.ctl("set_policy", "pair", "^ranked$", json.dumps(pair))
    with pika.BlockingConnection(pika.URLParameters(leader.url)) as connection:
        channel = connection.channel()
        channel.queue_declare("ranked", durable=True, arguments={"x-max-priority": 9})
        channel.queue_declare("unmirrored", durable=True)
        channel.queue_bind("unmirrored", "amq.fanout")
        for number, body in enumerate(numbered(5000)):
            publish(channel, "ranked", body, priority=number % 10, delivery_mode=2)
        await_depth(channel, "ranked", 5000)
    mirror.kill()
    mirror.start()
    in_sync = (leader.name, {mirror.name})
    eventually(lambda: replicas(front, "/")["ranked"] == in_sync, "the mirror to catch up")

    # The same kill shows that a confirm already pending on a lost node is never left unanswered.
    wire = Wire(pika.URLParameters(front.url)).open()
    with wire.socket:
        wire.call(Confirm.Select())
        leader.freeze()
        wire.publish("", b"pending", exchange="amq.fanout")
        wire.expect_nothing()
        leader.kill()
        assert wire.confirms(1) == {1: False}

    with pika.BlockingConnection(pika.URLParameters(front.url)) as connection:
        received = Consumer(connection.channel(), "ranked", auto_ack=True).take(5000)
    assert bodies(received) == sorted(numbered(5000), key=lambda body: -(int(body) % 10))


class TestFailover:
    @pytest.fixture(scope="class")
    @staticmethod
    def paused(watched, tmp_path_factory):
        with (
            watched(LocalCluster(tmp_path_factory.mktemp("failover"))) as cluster,
            paused_checks(cluster, AFTER_FAILOVER) as (scene, paused),
        ):
            scene.doomed.kill()
            for action in scene.first_moment:
                action()
            yield paused

    @pytest.mark.parametrize("check", AFTER_FAILOVER)
    def test_feature_holds(self, paused, check):
        finish(paused[check])


class TestRestart:
    @pytest.fixture(scope="class")
    @staticmethod
    def paused(watched, tmp_path_factory):
        with (
            watched(LocalCluster(tmp_path_factory.mktemp("restart"))) as cluster,
            paused_checks(cluster, AFTER_RESTART) as (scene, paused),
        ):
            for node in cluster:
                node.kill()
            cluster.start()
            scene.channel = scene.new_channel()
            yield paused

    @pytest.mark.parametrize("check", AFTER_RESTART)
    def test_feature_holds(self, paused, check):
        finish(paused[check])
