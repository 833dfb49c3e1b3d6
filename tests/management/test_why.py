"""`why` names each cause. Clients are on one node, and the question goes to the other."""

from contextlib import ExitStack, contextmanager

import pika
import pytest
from pika.spec import Basic

from tests.conformance.wire import Wire, publish_frames
from tests.support.http_api import Api, eventually
from tests.support.messaging import Consumer, await_message, get, publish
from tests.support.operating import run_ctl_in_process
from warrenmq.admin.why.holders import SHOWN_MAX

QUORUM = {"x-queue-type": "quorum"}


def await_finding(api, vhost, cause, queue="q"):
    def look():
        findings = api.get(f"queues/{vhost}/{queue}/why")["findings"]
        return next((each for each in findings if each["cause"] == cause), None)

    return eventually(look)


def causes(api, vhost, queue="q"):
    return [each["cause"] for each in api.get(f"queues/{vhost}/{queue}/why")["findings"]]


def declare(channel, messages=0, name="q", arguments=None):
    channel.queue_declare(name, durable=True, arguments=arguments)
    publish(channel, name, *[b"body"] * messages)


def parameters_for(node, vhost):
    return pika.URLParameters(node.url.replace("%2F", vhost))


@contextmanager
def wire_to(parameters, **options):
    wire = Wire(parameters, **options)
    with wire.socket:
        yield wire.open()


@pytest.fixture
def connect(shared, vhost):
    with ExitStack() as connections:

        def open_channel(name, node=1, user=None):
            parameters = parameters_for(shared[node], vhost)
            parameters.client_properties = {"connection_name": name}
            if user is not None:
                parameters.credentials = pika.PlainCredentials(user, "secret")
            return connections.enter_context(pika.BlockingConnection(parameters)).channel()

        yield open_channel


@pytest.fixture
def channel(channel):
    channel.confirm_delivery()
    return channel


def test_it_says_so_when_nothing_is_wrong(shared, api, vhost, channel):
    declare(channel)
    answer = api.get(f"queues/{vhost}/q/why")
    assert (answer["summary"], answer["findings"]) == ("Nothing holds this queue up", [])
    assert (answer["contents"], answer["oldest_message_age"]) == (
        "It is empty, and has 0 consumers.",
        None,
    )
    consumer = Consumer(channel, "q", prefetch=5)
    publish(channel, "q", b"in hand")
    consumer.next()
    for node in shared:
        lines = run_ctl_in_process(node, "why", "q", "-p", vhost, "-q").stdout.splitlines()
        assert lines[0] == "Nothing holds this queue up."
        assert lines[1].startswith("It has 0 ready, 1 unacknowledged and 1 consumer. Its oldest")


def test_a_queue_that_does_not_exist(shared, api, vhost):
    assert api.send("GET", f"queues/{vhost}/none/why").status_code == 404
    result = run_ctl_in_process(shared[0], "why", "none", "-p", vhost)
    assert result.returncode != 0
    assert f"no queue 'none' in vhost '{vhost}'" in result.stderr


@pytest.mark.parametrize("arguments", [{}, QUORUM, {"x-max-priority": 3}, {"x-partitions": 4}])
def test_no_consumer_and_then_a_full_prefetch(api, vhost, channel, connect, arguments):
    declare(channel, 7, arguments=arguments)
    assert "7 messages ready" in await_finding(api, vhost, "no_consumer")["detail"]
    Consumer(connect("billing"), "q", prefetch=2, consumer_tag="slow").take(2)
    detail = await_finding(api, vhost, "prefetch_full")["detail"]
    assert "Consumer 'slow' of client 'billing' (user 'guest', channel 127.0.0.1:" in detail
    assert "holds 2 unacknowledged messages; its oldest delivery is" in detail
    assert "no_consumer" not in causes(api, vhost)


def test_the_ages_rise_and_the_oldest_delivery_is_named(shared, api, vhost, channel, connect):
    declare(channel, 5)
    Consumer(connect("first"), "q", prefetch=1).next()
    eventually(lambda: api.get(f"queues/{vhost}/q/why")["holders"][0]["oldest_delivery_ms"] > 1000)
    Consumer(connect("second", node=0), "q", prefetch=1).next()
    finding = await_finding(api, vhost, "prefetch_full")
    assert finding["title"] == "Prefetch is full at 2 consumers"
    assert "client 'first'" in finding["detail"]
    answer = shared[0].ctl_json("why", "q", "-p", vhost)
    assert [each["client"] for each in answer["holders"]] == ["first", "second"]
    assert answer["oldest_message_age"] >= 1
    assert api.get(f"queues/{vhost}/q")["oldest_message_age"] >= 1
    eventually(lambda: (api.get(f"queues/{vhost}")[0]["oldest_message_age"] or 0) >= 1)
    listed = run_ctl_in_process(shared[0], "list_queues", "oldest_message_age", "-s", "-p", vhost)
    assert int(listed.stdout) >= 1


def test_a_prefetch_that_a_channels_consumers_share(api, vhost, channel):
    declare(channel, 1, "other")
    declare(channel, 3)
    channel.basic_qos(prefetch_count=1, global_qos=True)
    Consumer(channel, "other").next()
    Consumer(channel, "q")
    assert "all of its channel's consumers" in await_finding(api, vhost, "prefetch_full")["detail"]


def test_a_single_active_consumer_that_is_stuck(api, vhost, channel, connect):
    declare(channel, 3, arguments={"x-single-active-consumer": True})
    Consumer(connect("stuck"), "q", prefetch=1, consumer_tag="a").next()
    Consumer(connect("idle", node=0), "q", prefetch=10, consumer_tag="b")
    assert causes(api, vhost) == ["prefetch_full", "single_active_consumer"]
    consumers = api.get(f"queues/{vhost}/q/why")["consumers"]
    assert [(each["client"], each["state"]) for each in consumers] == [
        ("stuck", "prefetch_full"),
        ("idle", "waiting"),
    ]


def test_a_client_that_is_not_reading(shared, api, vhost, channel):
    declare(channel)
    with wire_to(parameters_for(shared[1], vhost), receive_buffer=4096) as wire:
        wire.call(Basic.Consume(queue="q", consumer_tag="deaf", no_ack=True))
        publish(channel, "q", *[b"." * 100_000] * 150)
        finding = await_finding(api, vhost, "not_reading")
    assert "consumer 'deaf'" in finding["detail"]
    assert finding["severity"] == "stopped"


def test_who_holds_messages_without_consuming(api, vhost, channel, connect):
    declare(channel, 6)
    declare(channel, 1, "other")
    fetcher, quitter, undecided = connect("fetcher"), connect("quitter"), connect("undecided")
    for queue in ("other", "q", "q"):
        get(fetcher, queue, auto_ack=False)
    consumer = Consumer(quitter, "q", prefetch=3)
    consumer.take(3)
    consumer.cancel()
    undecided.tx_select()
    undecided.basic_ack(Consumer(undecided, "q").next().tag)
    undecided.basic_qos()
    holders = {each["client"]: each for each in api.get(f"queues/{vhost}/q/why")["holders"]}
    assert "2 unacknowledged messages from basic.get" in holders["fetcher"]["text"]
    assert "3 unacknowledged messages from a consumer that was" in holders["quitter"]["text"]
    assert "a transaction that it has not committed" in holders["undecided"]["text"]
    of_channel = api.get(f"channels/{holders['fetcher']['channel']}")["holders"]
    assert {each["queue"]: each["unacknowledged"] for each in of_channel} == {"other": 1, "q": 2}


def test_the_answer_stays_small_with_many_consumers(api, vhost, channel):
    declare(channel, 301)
    channel.basic_qos(prefetch_count=1)
    for number in range(300):
        channel.basic_consume("q", lambda *_: None, consumer_tag=f"c{number}")
    eventually(lambda: api.get(f"queues/{vhost}/q/why")["holder_count"] == 300)
    answer = api.get(f"queues/{vhost}/q/why")
    assert answer["summary"] == "Prefetch is full at 300 consumers"
    assert (len(answer["consumers"]), len(answer["holders"])) == (SHOWN_MAX, SHOWN_MAX)
    assert answer["holders"][0]["consumer_tag"] == "c0"
    assert "consumer_details" not in api.get(f"queues/{vhost}/q?disable_consumer_details=true")


@pytest.mark.parametrize(
    ("arguments", "severity", "words"),
    [
        (
            {"x-max-length": 2},
            "warning",
            "The limit is 2 messages. For each new message the oldest",
        ),
        ({"x-max-length-bytes": 9, "x-overflow": "reject-publish"}, "stopped", "are refused"),
    ],
)
def test_a_length_limit(api, vhost, channel, arguments, severity, words):
    declare(channel, 1, arguments=arguments)
    assert causes(api, vhost) == ["no_consumer"]
    publish(channel, "q", b"body")
    finding = await_finding(api, vhost, "length_limit")
    assert finding["severity"] == severity
    assert words in finding["detail"]


def test_a_policy_that_is_displaced_by_another(api, vhost, channel):
    declare(channel)
    api.put(f"policies/{vhost}/general", pattern=".*", definition={"message-ttl": 9000})
    api.put(f"policies/{vhost}/own", pattern="^q$", definition={"message-ttl": 10}, priority=5)
    api.put(f"policies/{vhost}/elsewhere", pattern="^x", definition={"max-length": 1})
    assert causes(api, vhost) == []
    api.put(f"policies/{vhost}/mirrors", pattern=".*", definition={"ha-mode": "all"})
    finding = await_finding(api, vhost, "policy_displaced")
    assert finding["title"] == "Policy 'mirrors' is displaced by 'own'"
    assert "goes without its ha-mode" in finding["detail"]


def test_a_policy_that_one_key_rules_out(api, vhost, channel):
    declare(channel, arguments=QUORUM)
    mirrors = {"ha-mode": "exactly", "ha-params": 2}
    api.put(f"policies/{vhost}/p", pattern=".*", definition=mirrors)
    assert causes(api, vhost) == []
    api.put(f"policies/{vhost}/p", pattern=".*", definition=mirrors | {"max-length": 5})
    assert "without its max-length" in await_finding(api, vhost, "policy_unfit")["detail"]


def test_one_message_that_is_requeued_again_and_again(api, vhost, channel):
    declare(channel, 1)
    consumer = Consumer(channel, "q")
    for _ in range(6):
        channel.basic_reject(consumer.next().tag)
    last = consumer.next()
    assert "requeued 6 times" in await_finding(api, vhost, "going_round")["detail"]
    channel.basic_ack(last.tag)
    eventually(lambda: causes(api, vhost) == [])


def test_many_messages_that_are_requeued_once_are_not_going_round(api, vhost, channel):
    declare(channel, 20)
    consumer = Consumer(channel, "q")
    channel.basic_nack(consumer.take(20)[-1].tag, multiple=True)
    consumer.take(20)
    assert causes(api, vhost) == []


def test_one_message_that_is_dead_lettered_back_again_and_again(api, vhost, channel):
    declare(channel, 1, arguments={"x-dead-letter-exchange": ""})
    for _ in range(5):
        channel.basic_reject(await_message(channel, "q", auto_ack=False).tag, requeue=False)
    assert "from this queue 5 times" in await_finding(api, vhost, "going_round")["detail"]


def test_dead_letters_with_nowhere_to_go(api, vhost, channel):
    insisting = {"x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once"}
    declare(channel, 1, arguments=QUORUM | insisting | {"x-dead-letter-exchange": "missing"})
    channel.basic_reject(get(channel, "q", auto_ack=False).tag, requeue=False)
    assert "keeps 1 dead letter" in await_finding(api, vhost, "dead_letters_stuck")["detail"]
    assert "'missing'" in await_finding(api, vhost, "no_dead_letter_exchange")["detail"]


def test_a_user_sees_no_more_of_others_clients_than_elsewhere(api, vhost, channel, connect):
    declare(channel, 4)
    user = api.add_user(f"{vhost}-user", "management", vhost)
    get(connect("secret fetcher"), "q", auto_ack=False)
    Consumer(connect("secret consumer"), "q", prefetch=1).next()
    Consumer(connect("mine", user=user.auth[0]), "q", prefetch=1).next()
    reply = user.send("GET", f"queues/{vhost}/q/why")
    assert "secret" not in reply.text
    seen = {(each["user"], each["client"]) for each in reply.json()["holders"]}
    assert seen == {(None, None), ("guest", None), (user.auth[0], "mine")}
    (fetcher,) = [e for e in api.get(f"queues/{vhost}/q/why")["holders"] if e["state"] == "fetched"]
    assert fetcher["channel"] not in reply.text
    assert user.send("GET", f"channels/{fetcher['channel']}").status_code == 401
    stranger = api.add_user(f"{vhost}-stranger", "management")
    assert stranger.send("GET", f"queues/{vhost}/q/why").status_code == 401


def test_a_clients_name_cannot_drive_the_terminal(shared, vhost, channel, connect):
    declare(channel, 2)
    Consumer(connect("a\x1b[2J\nb" + "." * 5000), "q", prefetch=1).next()
    output = run_ctl_in_process(shared[0], "why", "q", "-p", vhost).stdout
    assert r"client 'a\033[2J\012b" in output
    assert len(output) < 2000


def test_an_alarm_and_a_consumer_that_it_blocks(start_cluster):
    (node,) = start_cluster(1)
    api = Api(node)
    api.put("queues/%2F/q")
    for _ in range(2):
        api.publish("%2F", "q", "body")
    with wire_to(pika.URLParameters(node.url)) as wire:
        wire.call(Basic.Qos(prefetch_count=1))
        wire.call(Basic.Consume(queue="q", consumer_tag="both"))
        run_ctl_in_process(node, "set_disk_free_limit", "1000000GB")
        assert f"{node.name} is low on disk" in await_finding(api, "%2F", "alarm")["detail"]
        wire.publish("q")
        assert "Consumer 'both'" in await_finding(api, "%2F", "consumer_blocked")["detail"]
        assert causes(api, "%2F") == ["alarm", "consumer_blocked"]


def test_what_the_loss_of_a_node_does_to_each_queue(start_cluster):
    survivor, lost = start_cluster(["disc", "ram"])
    api = Api(survivor)
    api.put(
        "policies/%2F/two", pattern="^strict", definition={"ha-mode": "all", "ha-min-in-sync": 2}
    )
    api.put("policies/%2F/one", pattern="^lenient", definition={"ha-mode": "all"})
    for name in ("strict", "lenient", "q"):
        api.put(f"queues/%2F/{name}", durable=True, node=survivor.name)
    api.put("queues/%2F/lone", durable=True, node=lost.name)
    api.put("queues/%2F/parts", durable=True, arguments={"x-partitions": 4})
    api.publish("%2F", "q", "body")
    eventually(lambda: causes(api, "%2F", "strict") == causes(api, "%2F", "lenient") == [])
    lost.kill()
    detail = await_finding(api, "%2F", "too_few_replicas", "strict")["detail"]
    assert f"without {lost.name}. The queue needs 2 replicas in sync, and has 1." in detail
    assert lost.name in await_finding(api, "%2F", "replicas_behind", "lenient")["detail"]
    assert "Likewise partition" in await_finding(api, "%2F", "no_leader", "parts")["detail"]
    result = run_ctl_in_process(survivor, "why", "lone")
    assert "[stopped] The queue has no leader" in result.stdout
    assert f"What to do: Start {lost.name}" in result.stdout
    assert f"no answer from {lost.name}" in result.stderr

    # A client that publishes to the queue that cannot confirm is no longer read.
    with wire_to(pika.URLParameters(survivor.url)) as wire:
        wire.call(Basic.Consume(queue="q", consumer_tag="both"))
        wire.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            wire.write(publish_frames("strict", b"." * 100_000) * 600)
        assert "Consumer 'both'" in await_finding(api, "%2F", "consumer_paused")["detail"]
