"""What arrives, and what is listed and stays."""

import os
import pty
from contextlib import suppress
from decimal import Decimal

import pika

from tests.migration.migrating import INCOMPLETE, between, fill, migrate, migrating, take_all
from tests.support.documents import run_example
from tests.support.http_api import Api
from tests.support.messaging import await_depth, depth, drain, numbered, publish
from tests.support.metadata import channel_on

PROPERTIES = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "headers": {"nested": {"list": [1, "é", None]}, "price": Decimal("1.5"), "raw": b"\xff"},
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "c",
    "reply_to": "r",
    "expiration": "600000",
    "message_id": "m",
    "timestamp": 1_700_000_000,
    "type": "t",
    "user_id": "guest",
    "app_id": "a",
}


def definitions_of(node, vhost):
    """What is in the vhost, and the user of the same name."""
    return {
        section: sorted(
            (each for each in entries if vhost in (each.get("vhost"), each.get("name"))), key=str
        )
        for section, entries in Api(node).get("definitions").items()
        if isinstance(entries, list) and section != "global_parameters"
    }


def as_published(delivery):
    method = delivery.method
    return method.exchange, method.routing_key, vars(delivery.properties), delivery.body


def test_definitions_and_messages_arrive_unchanged_and_in_order(source, target, vhost, old):
    api = Api(source)
    api.add_user(vhost, "management", vhost, read="^reçus")
    api.put(f"topic-permissions/{vhost}/{vhost}", exchange="orders", write="^paid", read="")
    api.put(f"policies/{vhost}/cap", pattern="^reçus", definition={"max-length": 5000})
    api.put(f"vhost-limits/{vhost}/max-queues", value=9)
    old.exchange_declare("orders", "topic", durable=True)
    queues = {"reçus": {}, "payments": {"x-queue-type": "quorum"}}
    for queue, arguments in queues.items():
        old.queue_declare(queue, durable=True, arguments=arguments)
        old.queue_bind(queue, "orders", "paid.*")
    sent = [
        ("orders", f"paid.{index % 7}", PROPERTIES if index % 2 else {}, body)
        for index, body in enumerate([*numbered(700), b"", b"large" * 1_000_000])
    ]
    for exchange, key, properties, body in sent:
        publish(old, key, body, exchange=exchange, **properties)
    for queue in queues:
        await_depth(old, queue, len(sent))

    output = migrate(*between(source, target))

    assert "Moved 1,404 messages" in output
    copied = definitions_of(target, vhost)
    assert copied == definitions_of(source, vhost) and all(copied.values())
    assert Api(target, (vhost, "secret")).get("whoami")["name"] == vhost
    expected = [(*each[:2], vars(pika.BasicProperties(**each[2])), each[3]) for each in sent]
    with channel_on(target, vhost) as new:
        for queue in queues:
            assert [as_published(each) for each in take_all(new, queue)] == expected
            assert depth(old, queue) == 0


def test_a_dry_run_prints_the_plan_and_changes_nothing(source, target, vhost, old):
    fill(old, "orders", numbered(3))
    before = Api(target).get("definitions")

    output = migrate(*between(source, target), "--dry-run")

    assert "1  queues" in output and f"3  queue 'orders' in vhost '{vhost}'" in output
    assert Api(target).get("definitions") == before
    assert [each.method.redelivered for each in take_all(old, "orders")] == [False] * 3


def test_what_cannot_be_carried_is_listed_first_and_stays(source, target, vhost, old, new):
    new.queue_declare("clash", durable=True, arguments={"x-max-priority": 3})
    fill(old, "clash", numbered(2))
    fill(old, "plain", numbered(3))
    old.queue_declare("private", exclusive=True)
    old.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    old.confirm_delivery()
    publish(old, "", b"tomorrow", exchange="later", headers={"x-delay": 86_400_000})
    # The API's counts may be a second old, unless something is done through it.
    Api(source).publish(vhost, "private", "mine")

    plan, ending = migrate(*between(source, target), status=INCOMPLETE).split("Moved 3 messages")

    for listing in (plan.split("Cannot be carried over:")[1], ending):
        assert f"queue 'clash' in vhost '{vhost}': the target has another" in listing
        assert "2 messages in queue 'clash'" in listing
        assert f"queue 'private' in vhost '{vhost}': it is exclusive" in listing
        assert "1 message in queue 'private'" in listing
        assert "1 message in exchange 'later'" in listing
    assert (drain(old, "clash"), drain(new, "clash")) == (numbered(2), [])
    assert (drain(old, "plain"), drain(new, "plain")) == ([], numbered(3))
    assert Api(target).get(f"exchanges/{vhost}/later")["type"] == "x-delayed-message"


def test_a_full_queue_drops_nothing_and_gets_the_rest_later(source, target, vhost, old, new):
    limits = {"count": {"max-length": 12}, "size": {"max-length-bytes": 14}}
    for queue, limit in limits.items():
        Api(target).put(f"policies/{vhost}/{queue}", pattern=queue, definition=limit)
        fill(old, queue, numbered(18))

    output = migrate(*between(source, target), status=INCOMPLETE)

    assert f"6 messages in queue 'count' in vhost '{vhost}': the target's queue is at" in output
    assert "limit of 14 bytes" in output
    assert [drain(new, queue) for queue in limits] == [numbered(12)] * 2
    migrate(*between(source, target))
    assert [drain(new, queue) for queue in limits] == [numbered(18)[12:]] * 2


def test_each_partition_has_its_own_limit(source, target, vhost, old, new):
    Api(target).put(f"policies/{vhost}/cap", pattern="", definition={"max-length": 5})
    fill(old, "spread", numbered(15), {"x-partitions": 3})
    fill(old, "keyed", numbered(8), {"x-partitions": 3}, headers={"x-partition-key": "ann"})

    output = migrate(*between(source, target), status=INCOMPLETE)

    assert "its partition is at its limit of 5 messages" in output
    assert sorted(drain(new, "spread"), key=int) == numbered(15)
    assert drain(old, "keyed") == numbered(8)[5:]
    # What a client publishes with that key goes to the same partition, and pushes out its head.
    new.confirm_delivery()
    publish(new, "keyed", b"next", headers={"x-partition-key": "ann"})
    assert drain(new, "keyed") == [*numbered(5)[1:], b"next"]


def test_a_terminal_shows_a_progress_bar(source, target, old):
    fill(old, "orders", numbered(80))
    screen, terminal = pty.openpty()
    shown = b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    with migrating(*between(source, target), output=terminal, env=environment) as run:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
        assert run.wait() == 0
    assert "━" in shown.decode() and b"80/80" in shown


def test_the_example_in_the_docs(source, target):
    try:
        lines = run_example("operating/migrating.md", source.url, target.url)
    finally:
        Api(source).send("DELETE", "queues/%2F/greetings")
    assert lines[-3:] == ["hello 0", "hello 1", "hello 2"]
