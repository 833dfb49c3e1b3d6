"""STOMP in simulated time: timeouts, alarms, slow clients, a slow cluster, and the settings."""

import pytest
from pika.spec import Queue

from tests.support.client_bench import Bench
from tests.support.stomp_bench import StompClient
from tests.support.stomp_wire import frame
from warrenmq.core.broker.budget import PATIENCE_MS
from warrenmq.core.broker.intake import BIG_BUDGET_BYTES
from warrenmq.core.catalog.commands.users import SetPermission
from warrenmq.core.catalog.commands.vhosts import UpdateVhost
from warrenmq.core.catalog.records import Permission
from warrenmq.protocols.stomp.codec.parser import HEAD_MAX_BYTES, HEADERS_MAX

KIB, MIB = 2**10, 2**20


@pytest.fixture
def bench():
    return Bench()


def client_of(bench, **settings):
    return StompClient(bench, **settings).open()


def depth(bench, queue="q"):
    return bench.connect().call(Queue.Declare(queue=queue, passive=True)).message_count


def test_a_client_that_does_not_log_in_is_dropped(bench):
    silent, prompt = StompClient(bench, login_timeout=500), client_of(bench, login_timeout=500)
    bench.clock.run(501)
    assert (silent.is_closed, prompt.is_closed) == (True, False)


def test_the_default_user_is_local_only(bench):
    remote = StompClient(bench, loopback=False).send("CONNECT")
    assert remote.frames()[0].error == ("Bad CONNECT", "Access refused for user 'guest'")
    assert remote.is_closed


def test_a_client_is_dropped_after_two_silent_intervals(bench):
    client = StompClient(bench).open(heart_beat="1000,0")
    for _ in range(5):
        bench.clock.run(1900)
        client.feed(b"\n")
    assert not client.is_closed
    bench.clock.run(2600)
    assert client.is_closed


@pytest.mark.parametrize(
    "data",
    [
        b"SEND\n" + b"a:b\n" * (HEADERS_MAX + 1),
        b"SEND\na:" + b"b" * HEAD_MAX_BYTES,
        b"SEND\ncontent-length:4194304\n\n",
        b"SEND\n\n" + b"b" * 4 * MIB,
    ],
    ids=["headers", "head", "announced", "endless"],
)
def test_an_oversized_frame_is_refused_before_it_ends(bench, data):
    client = client_of(bench)
    client.offer(data)
    assert client.frames()[0].error[0] == "Frame too large"
    assert client.is_closed
    assert bench.broker.intake.big.used == 0


def test_a_stranger_may_send_little(bench):
    client = StompClient(bench).send("CONNECT", login="x" * 8192)
    assert client.frames()[0].error == ("Frame too large", "A frame may be 8192 bytes at most.")


def test_the_limit_on_messages_holds_too():
    client = client_of(Bench(max_message_size=3)).send("SEND", b"four", destination="/topic/a")
    assert "larger than configured max size 3" in client.frames()[0].error[1]


def test_unfinished_bodies_share_the_nodes_budget(bench):
    opening = f"SEND\ndestination:/queue/q\ncontent-length:{3 * MIB}\n\n".encode()
    stuck = [client_of(bench) for _ in range(10)]
    for client in stuck:
        client.offer(opening + bytes(MIB))
    late = client_of(bench)
    late.offer(opening + bytes(3 * MIB + 1))
    assert bench.broker.intake.big.used <= BIG_BUDGET_BYTES
    assert not late.has_sent_all()
    bench.clock.run(PATIENCE_MS + 2_000)
    assert depth(bench) == 1
    assert any(client.is_closed for client in stuck)


def test_a_subscriber_that_does_not_read_leaves_the_backlog_in_its_queue(bench):
    slow = client_of(bench).send("SUBSCRIBE", destination="/queue/q")
    slow.hang()
    bodies = [b"%04d" % number * 8 * KIB for number in range(300)]
    client_of(bench).offer(b"".join(frame("SEND", body, destination="q") for body in bodies))
    bench.clock.run(100)
    assert bench.broker.unsent.of(False, 0).used < 2 * MIB
    assert depth(bench) > 230
    slow.read_on()
    bench.clock.run(100)
    assert [message.body for message in slow.frames()] == bodies


def test_an_alarm_holds_publishers_and_no_others(bench):
    publisher, reader = StompClient(bench).open(heart_beat="1000,0"), client_of(bench)
    publisher.send("SEND", b"before", destination="/queue/q")
    bench.service.set_blocked("low on memory")
    publisher.send("SEND", b"during", destination="/queue/q", receipt="r")
    assert reader.send("SUBSCRIBE", destination="/queue/q").names() == ["MESSAGE"]
    bench.clock.run(10_000)
    assert (publisher.names(), publisher.connection.row()["state"]) == ([], "blocked")
    bench.service.set_blocked(None)
    bench.clock.run(10)
    assert (publisher.names(), reader.names()) == (["RECEIPT"], ["MESSAGE"])


def test_a_held_subscriber_that_hangs_gives_its_messages_back(bench):
    client = StompClient(bench).open(heart_beat="1000,0")
    client.send("SUBSCRIBE", destination="/queue/q", ack="client").send("SEND", destination="q")
    bench.service.set_blocked("low on memory")
    client.send("SEND", destination="/queue/q")
    bench.clock.run(5_000)
    assert client.is_closed
    assert depth(bench) == 1


def test_a_receipt_waits_for_the_disk(bench):
    client = client_of(bench).send("SEND", destination="/queue/q")
    bench.clock.run(100)
    client.send("SEND", b"kept", destination="/queue/q", persistent="true", receipt="r")
    assert client.frames(after_ms=0) == []
    assert client.names() == ["RECEIPT"]
    assert client.send("SEND", destination="/queue/q", receipt="r").frames(after_ms=0) != []


def test_a_node_that_is_cut_off_gives_no_receipt_for_what_it_could_not_route(bench):
    client = client_of(bench)
    bench.store.reachable = False
    (refusal,) = client.send("SEND", destination="/topic/a", receipt="r").frames()
    assert (refusal.error[0], refusal.headers["receipt-id"]) == ("precondition_failed", "r")


def test_frames_sent_before_the_socket_closed_are_carried_out(bench):
    client = StompClient(bench)
    bench.store.slow = True
    client.feed(frame("CONNECT") + frame("SEND", b"one", destination="/queue/q") * 3)
    client.close()
    bench.clock.run(1_000)
    bench.store.catch_up()
    bench.clock.run(100)
    assert not bench.service.connections
    assert depth(bench) == 3


def test_a_subscription_that_fails_leaves_no_queue(bench):
    client = client_of(bench).send("SUBSCRIBE", destination="/topic/a", x_stream_offset="first")
    assert client.frames()[0].error[0] == "precondition_failed"
    assert not bench.catalog.queues


def test_a_commit_that_fails_publishes_and_acknowledges_nothing(bench):
    client = client_of(bench).send("SUBSCRIBE", destination="/queue/q", ack="client")
    (job,) = client.send("SEND", b"job", destination="/queue/q").frames()
    client.send("BEGIN", transaction="t").send("ACK", id=job.headers["ack"], transaction="t")
    client.send("SEND", b"allowed", destination="/queue/q", transaction="t")
    client.send("SEND", b"forged", destination="/queue/q", transaction="t", user_id="boss")
    assert client.send("COMMIT", transaction="t", receipt="r").names() == ["ERROR"]
    assert bench.connect().drain("q") == [b"job"]


def test_a_delivery_may_stay_unacknowledged_only_so_long():
    bench = Bench(consumer_timeout=3_000)
    client = client_of(bench).send("SUBSCRIBE", destination="/queue/q", ack="client")
    client.send("SEND", destination="/queue/q")
    bench.clock.run(2_900)
    assert client.names() == ["MESSAGE"]
    bench.clock.run(1_200)
    assert "timed out" in client.frames()[0].error[1]
    assert depth(bench) == 1


def test_a_node_that_stops_says_so(bench):
    client = client_of(bench)
    bench.service.close_all("shutdown")
    assert client.frames()[0].error == ("connection_forced", "CONNECTION_FORCED - shutdown")
    assert client.is_closed


def test_implicit_connect(bench):
    client = StompClient(bench, implicit_connect=True)
    client.send("SEND", b"x" * 20_000, destination="/queue/q", receipt="r")
    assert client.names() == ["RECEIPT"]


def test_other_settings(bench):
    settings = {"default_topic_exchange": "amq.direct", "default_nack_requeue": False}
    client = StompClient(bench, hide_server_info=True, **settings)
    assert "server" not in client.send("CONNECT", accept_version="1.2").frames()[0].headers
    client.send("SUBSCRIBE", destination="/topic/a", ack="client")
    (message,) = client.send("SEND", destination="/topic/a").frames()
    assert message.headers["destination"] == "/exchange/amq.direct/a"
    assert client.send("NACK", id=message.headers["ack"]).names() == []


def test_a_subscriber_that_may_no_longer_read_its_queue_is_cancelled(bench):
    client = client_of(bench).send("SUBSCRIBE", destination="/queue/q", id="s", ack="client")
    assert client.send("SEND", destination="/queue/q").names() == ["MESSAGE"]
    bench.workbench.run(SetPermission(Permission("/", "guest", ".*", ".*", "^$")))
    assert client.frames()[0].error[0] == "Server cancelled subscription"
    assert (client.is_closed, depth(bench)) == (False, 1)


def test_the_firehose_shows_what_is_sent_and_delivered(bench):
    client = client_of(bench).send("SUBSCRIBE", destination="/queue/q")
    watcher = client_of(bench).send("SUBSCRIBE", destination="/exchange/amq.rabbitmq.trace/#.q")
    watcher.send("SUBSCRIBE", destination="/exchange/amq.rabbitmq.trace/publish.#")
    bench.workbench.run(UpdateVhost("/", tracing=True))
    bench.clock.run(0)
    assert client.send("SEND", b"seen", destination="/queue/q").names() == ["MESSAGE"]
    assert sorted((each.headers["destination"], each.body) for each in watcher.frames()) == [
        ("/exchange/amq.rabbitmq.trace/deliver.q", b"seen"),
        ("/exchange/amq.rabbitmq.trace/publish.", b"seen"),
    ]


def test_a_subscriber_says_what_it_holds_and_why_it_takes_no_more(bench):
    client = client_of(bench)
    client.send("SUBSCRIBE", destination="/queue/q", id="s", ack="client", prefetch_count=2)
    client.feed(frame("SEND", destination="/queue/q") * 3)
    first, _ = client.frames()
    client.send("BEGIN", transaction="t").send("ACK", id=first.headers["ack"], transaction="t")
    bench.clock.run(1_000)
    ((held,),) = client.connection.holdings(None, bench.clock.now)
    assert (held.tag, held.state, held.unacked) == (b"T_s", "prefetch_full", 2)
    assert held.has_uncommitted and held.oldest_ms >= 1_000
