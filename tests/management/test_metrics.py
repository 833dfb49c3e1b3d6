"""The metrics that RabbitMQ's dashboards and alerts read. Names and labels are RabbitMQ's."""

import pika
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.http_api import Api, eventually
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

DEAD = "global_messages_dead_lettered"


class Scraper:
    def __init__(self, node, port):
        self.node, self.port = node, port

    def samples(self, path=""):
        reply = requests.get(f"http://127.0.0.1:{self.port}/metrics{path}")
        assert reply.ok, reply.text
        return [s for family in text_string_to_metric_families(reply.text) for s in family.samples]

    def __call__(self, name, path="", **labels):
        """The sum of that metric's samples with those labels, or None if there are none."""
        values = [
            sample.value
            for sample in self.samples(path)
            if sample.name == f"rabbitmq_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


@pytest.fixture(scope="module")
def scrape(watched, tmp_path_factory):
    port = free_port()
    config = f"prometheus.tcp.port = {port}"
    with watched(LocalCluster(tmp_path_factory.mktemp("metrics"), 1, config)) as cluster:
        yield Scraper(cluster[0], port)


@pytest.fixture
def api(scrape):
    return Api(scrape.node)


@pytest.fixture
def connection(scrape, vhost):
    url = pika.URLParameters(scrape.node.url.replace("%2F", vhost))
    with pika.BlockingConnection(url) as connection:
        yield connection


@pytest.mark.parametrize("path", ["", "/per-object", "/detailed", "/memory-breakdown"])
def test_each_path_names_itself(scrape, path):
    assert scrape("identity_info", path, rabbitmq_endpoint=path[1:] or "aggregated") == 1
    assert bool(scrape("memory_other_system_bytes", path)) == (path == "/memory-breakdown")


def test_a_channel_is_a_publisher_from_its_first_message_until_it_closes(scrape, connection):
    def gauges():
        return [scrape(f"global_{who}", protocol="amqp091") for who in ("publishers", "consumers")]

    first, second = connection.channel(), connection.channel()
    first.confirm_delivery()
    first.queue_declare("q")
    assert gauges() == [0, 0]
    for _ in range(2):
        first.basic_publish("", "q", b"")
        second.basic_consume("q", print)
    assert gauges() == [1, 2]
    first.close()
    second.close()
    assert gauges() == [0, 0]


def test_global_counters_outlast_the_channel_the_exchange_and_the_vhost(scrape, api, vhost):
    def counters():
        names = ("received", "received_confirm", "routed", "confirmed")
        return [scrape(f"global_messages_{name}_total") for name in names]

    before = counters()
    with pika.BlockingConnection(pika.URLParameters(scrape.node.url.replace("%2F", vhost))) as own:
        channel = own.channel()
        for name in ("a", "b"):
            channel.queue_declare(name)
            channel.queue_bind(name, "amq.fanout")
        channel.basic_publish("amq.fanout", "", b"")
        channel.confirm_delivery()
        for _ in range(2):
            channel.basic_publish("amq.fanout", "", b"")
        after = counters()
    assert [now - then for now, then in zip(after, before, strict=True)] == [3, 2, 6, 2]
    api.call("DELETE", f"vhosts/{vhost}")
    assert counters() == after


def test_deaths_are_counted_by_reason_type_and_strategy(scrape, connection):
    def deaths(reason, kind, strategy):
        labels = {"queue_type": f"rabbit_{kind}_queue", "dead_letter_strategy": strategy}
        return scrape(f"{DEAD}_{reason}_total", **labels)

    assert deaths("maxlen", "classic", "disabled") == 0
    channel = connection.channel()
    channel.confirm_delivery()
    onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}
    quorum = {"x-queue-type": "quorum"}
    surely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    for name, arguments in {
        "target": {},
        "short": {"x-max-length": 1},
        "brief": {"x-message-ttl": 0} | onward,
        "sure": quorum | onward | surely,
        "once": quorum | {"x-delivery-limit": 0},
    }.items():
        channel.queue_declare(name, durable=True, arguments=arguments)
    for name in ("short", "short", "short", "brief", "sure", "once"):
        channel.basic_publish("", name, b"")
    channel.basic_reject(channel.basic_get("sure")[0].delivery_tag, requeue=False)
    channel.basic_reject(channel.basic_get("once")[0].delivery_tag, requeue=True)
    channel.exchange_declare(
        "history", "x-recent-history", arguments={"x-recent-history-length": 1}
    )
    for _ in range(3):
        channel.basic_publish("history", "", b"")
    expected = {
        ("maxlen", "classic", "disabled"): 2,
        ("expired", "classic", "at_most_once"): 1,
        ("rejected", "quorum", "at_least_once"): 1,
        ("confirmed", "quorum", "at_least_once"): 1,
        ("delivery_limit", "quorum", "disabled"): 1,
    }
    eventually(lambda: {series: deaths(*series) for series in expected} == expected)
    assert sum(each.value for each in scrape.samples() if DEAD in each.name) == 6


def test_the_detailed_families_of_queues_and_exchanges(scrape, vhost, connection):
    name = 'odd "\\ name'
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare(name, durable=True, arguments={"x-queue-type": "quorum"})
    channel.queue_bind(name, "amq.fanout")
    channel.basic_publish("amq.fanout", "", b"")
    for _ in range(3):
        channel.basic_get(name, auto_ack=True)

    def detailed(family, metric, **labels):
        return scrape(metric, f"/detailed?vhost={vhost}&family={family}", **labels)

    assert detailed("queue_delivery_metrics", "detailed_queue_get_total", queue=name) == 1
    assert detailed("queue_delivery_metrics", "detailed_queue_get_empty_total", queue=name) == 2
    published = "detailed_exchange_messages_published_total"
    assert detailed("exchange_metrics", published, exchange="amq.fanout") == 1
    assert detailed("exchange_bindings", "cluster_exchange_bindings", type="fanout") == 1
    assert detailed("exchange_names", "cluster_exchange_name") == 5
    assert detailed("vhost_status", "cluster_vhost_status") == 1
    assert detailed("vhost_status", "cluster_exchange_name") is None
    led = {"queue": name, "queue_type": "rabbit_quorum_queue", "membership": "leader"}
    assert scrape("queue_info", "/per-object", **led) == 1
    assert scrape("queue_info") is scrape("cluster_vhost_status", "/per-object") is None


def test_a_refused_login_is_counted(scrape):
    before = scrape("auth_attempts_failed_total", protocol="http")
    assert Api(scrape.node, ("guest", "wrong")).send("GET", "whoami").status_code == 401
    assert scrape("auth_attempts_failed_total", protocol="http") == before + 1


def test_a_stream_has_its_messages_and_segments(scrape, vhost, connection):
    channel = connection.channel()
    channel.confirm_delivery()
    arguments = {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 1}
    channel.queue_declare("log", durable=True, arguments=arguments)
    for _ in range(3):
        channel.basic_publish("", "log", b"")

    def of_stream(name):
        return scrape(name, "/per-object", vhost=vhost, queue="log")

    eventually(lambda: (of_stream("queue_messages"), of_stream("stream_segments")) == (3, 3))
