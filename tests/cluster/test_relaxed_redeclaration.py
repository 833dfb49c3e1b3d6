"""`quorum_queue.property_equivalence.relaxed_checks_on_redeclaration`."""

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.support.http_api import Api
from tests.support.messaging import publish, unique
from warrenmq.testing.nodes import LocalCluster

SETTING = "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true"
CLASSIC, QUORUM = {"x-queue-type": "classic"}, {"x-queue-type": "quorum"}


@pytest.fixture(scope="module")
def node(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("relaxed"), 1, SETTING)) as cluster:
        yield cluster[0]


@pytest.fixture
def channel(node):
    with pika.BlockingConnection(pika.URLParameters(node.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.mark.parametrize(
    "options",
    [
        {"durable": True, "arguments": CLASSIC | {"x-max-priority": 5}},
        {"durable": False, "auto_delete": True, "arguments": CLASSIC},
        {"durable": True},
    ],
)
def test_a_quorum_queue_passes_for_a_classic_one_and_stays_as_it_is(node, channel, options):
    name = unique("q")
    channel.queue_declare(name, durable=True, arguments=QUORUM)
    publish(channel, name, b"kept")
    assert channel.queue_declare(name, **options).method.message_count == 1
    Api(node).put(f"queues/%2F/{name}", **options)
    queue = Api(node).get(f"queues/%2F/{name}")
    assert (queue["type"], queue["durable"], queue["arguments"]) == ("quorum", True, QUORUM)


@pytest.mark.parametrize(
    ("first", "options", "refusal"),
    [
        (QUORUM, {"arguments": CLASSIC | {"x-max-length": 1}}, "406.*x-max-length"),
        (QUORUM | {"x-message-ttl": 9}, {"arguments": CLASSIC}, "406.*x-message-ttl"),
        (QUORUM, {"arguments": QUORUM | {"x-delivery-limit": 1}}, "406.*x-delivery-limit"),
        (QUORUM, {"arguments": {"x-queue-type": "stream"}}, "406.*x-queue-type"),
        (QUORUM, {"arguments": CLASSIC, "exclusive": True}, "405"),
        (CLASSIC, {"arguments": QUORUM}, "406.*x-queue-type"),
        (CLASSIC, {"arguments": CLASSIC | {"x-max-priority": 5}}, "406.*x-max-priority"),
    ],
)
def test_other_differences_are_still_refused(channel, first, options, refusal):
    name = unique("q")
    channel.queue_declare(name, durable=True, arguments=first)
    with pytest.raises(ChannelClosedByBroker, match=refusal):
        channel.queue_declare(name, durable=True, **options)
