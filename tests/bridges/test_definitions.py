"""URIs and shovels' definitions, as they are read and refused."""

import pytest

from warrenmq.admin.bridges import definition_command
from warrenmq.bridges.shovels.definition import parse_shovel
from warrenmq.bridges.uris import parse_uri
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError

GOOD = {"src-uri": "amqp://", "src-queue": "out", "dest-uri": "amqp://"}


@pytest.mark.parametrize(
    ("text", "shown", "vhost", "is_local"),
    [
        ("amqp://", "amqp://", "/", True),
        ("amqp:///a%2Fb", "amqp:///a%2Fb", "a/b", True),
        ("amqp://u:p%40ss@/%2F", "amqp:///%2F", "/", True),
        ("amqp://:5673", "amqp://localhost:5673", "/", False),
        ("amqps://u:p@[::1]/v?password=p&verify=verify_none", "amqps://[::1]/v", "v", False),
    ],
)
def test_a_uri_is_shown_without_its_secrets(text, shown, vhost, is_local):
    uri = parse_uri(text)
    assert (str(uri), uri.vhost, uri.is_local) == (shown, vhost, is_local)
    assert "password" not in repr(uri)


@pytest.mark.parametrize(
    "text",
    [
        "http://u:hunter2@host",
        "amqp:u:hunter2@host",
        "amqp://u:hunter2",
        "amqp://u%3Ahunter2@host",
        "amqp://u:12/hunter2@host",
        "amqp://u:12?hunter2@host",
        "amqp://u:12#hunter2@host",
        "amqp://u:hunter2@host/a/b",
        "amqp://u:hunter2@host:0",
        "amqp://u:hunter2@host?heartbeat=soon",
        "amqp://u:hunter2@ho\nst",
        "amqps://u:hunter2@host?verify=maybe",
    ],
)
def test_a_bad_uri_is_refused_without_being_quoted(text):
    with pytest.raises(BrokerError, match="not a valid URI") as refusal:
        parse_uri(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"src-uri": None}, "needs src-uri"),
        ({"dest-uri": []}, "dest-uri: expected a URI"),
        ({"src-queue": None}, "needs src-queue or src-exchange"),
        ({"src-exchange": "x"}, "not both"),
        ({"dest-queue": "q", "dest-exchange": "x"}, "not both"),
        ({"dest-queue": "q" * 256}, "dest-queue: expected a string of 255 bytes"),
        ({"src-protocol": "amqp10"}, "needs src-address, and a host in src-uri"),
        ({"ack-mode": ["on-confirm"]}, "ack-mode: expected one of"),
        ({"ack-mode": "no-ack", "src-delete-after": 5}, "cannot go with no-ack"),
        ({"src-delete-after": -1}, "src-delete-after: expected never"),
        ({"src-prefetch-count": 65_536}, "src-prefetch-count: expected a whole number"),
        ({"reconnect-delay": "5"}, "reconnect-delay: expected a number"),
        ({"src-queue-args": {"x-max-length": 2**64}}, "does not fit"),
        ({"dest-queue-args": {"x-max-length": "many"}}, "x-max-length"),
        ({"src-consumer-args": {"x-priority": "high"}}, "x-priority must be"),
        ({"dest-publish-properties": {"headers": {}}}, "'headers' is not a property"),
        ({"dest-publish-properties": {"expiration": "soon"}}, "invalid expiration"),
        ({"dest-add-forward-headers": "yes"}, "expected true or false"),
        ({"src-qeue": "out"}, "has no key src-qeue"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(change, refusal):
    with pytest.raises(BrokerError, match=refusal):
        parse_shovel(GOOD | change)


def test_shovels_wait_until_no_node_of_the_first_release_can_return():
    with pytest.raises(BrokerError, match="needs every node upgraded"):
        definition_command(Catalog(), "/", "shovel", "s", GOOD)


def test_a_refused_definition_leaves_the_shovel_as_it_was(here):
    here.set_shovel(src_queue="out", dest_queue="in")
    reply = here.try_shovel(src_queue="out", dest_queue="in", ack_mode="later")
    assert (reply.status_code, "ack-mode" in reply.json()["reason"]) == (400, True)
    assert here.await_shovel()["ack_mode"] == "on-confirm"
