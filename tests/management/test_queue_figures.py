"""The figures that monitors alert on are in every listing of queues."""

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.http_api import Api, eventually
from tests.support.messaging import Consumer, publish
from tests.support.metadata import channel_on
from warrenmq.testing.ports import free_port

FIGURES = ("head_message_timestamp", "consumer_utilisation", "consumer_capacity")
AGE = "warrenmq_queue_oldest_message_age_seconds"
EXPECTED = {"idle": [None, 1.0, 1.0], "old": [1700000000, 0.0, 0.0]}


def figures_in(rows):
    return {row["name"]: [row.get(name) for name in FIGURES] for row in rows}


def test_the_head_timestamp_the_oldest_age_and_the_consumers_capacity(start_cluster):
    port = free_port()
    (node,) = start_cluster(1, f"prometheus.tcp.port = {port}")
    api = Api(node)

    def scrape(path):
        text = requests.get(f"http://127.0.0.1:{port}/metrics{path}", timeout=30).text
        return [each for family in text_string_to_metric_families(text) for each in family.samples]

    with channel_on(node) as channel:
        channel.confirm_delivery()
        for name in EXPECTED:
            channel.queue_declare(name)
        publish(channel, "old", b"first", timestamp=1700000000)
        publish(channel, "old", b"second", timestamp=1800000000)
        Consumer(channel, "idle")
        assert figures_in(api.get(f"queues/%2F/{name}") for name in EXPECTED) == EXPECTED
        eventually(lambda: figures_in(api.get("queues")) == EXPECTED)
        listed = figures_in(node.ctl_json("list_queues", "name", *FIGURES))
        assert listed == EXPECTED | {"idle": ["", 1.0, 1.0]}
        found = {
            (each.name, each.labels.get("queue")): each.value for each in scrape("/per-object")
        }
        for queue, values in EXPECTED.items():
            assert [found.get((f"rabbitmq_queue_{name}", queue)) for name in FIGURES] == values
        assert found[AGE, "idle"] == 0
        channel.queue_declare("new")
        publish(channel, "new", b"with no timestamp")

        def ages(path):
            return {e.labels.get("queue"): e.value for e in scrape(path) if e.name == AGE}

        eventually(lambda: ages("/per-object")["new"] > 0.5)
        before, total, after = ages("/per-object"), ages(""), ages("/per-object")
        assert before["new"] < before["old"] <= total[None] <= after["old"]
        assert not [each for each in scrape("") if each.name.endswith("head_message_timestamp")]
