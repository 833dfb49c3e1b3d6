"""A live migration, with clients on both sides. The drill runs these on RabbitMQ too."""

from tests.migration.following import SAFE, await_binding, following, live_options, queues_on
from tests.migration.migrating import INTERRUPTED, fill, migrate, take_all
from tests.support.http_api import Api
from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    depth,
    eventually,
    numbered,
    publish,
)
from tests.support.metadata import channel_on

DIRECT_REPLY = "amq.rabbitmq.reply-to"


def address_of(delivery):
    return delivery.method.exchange, delivery.method.routing_key, delivery.body


def test_messages_follow_their_consumers_until_it_is_safe_to_finish(source, target, vhost):
    Api(source).add_user(vhost, "", vhost)
    Api(source).add_user(f"{vhost}-stranger", "")
    with channel_on(source, vhost) as old:
        old.exchange_declare("orders", "topic", durable=True)
        old.queue_declare("paid", durable=True, arguments={"x-queue-type": "quorum"})
        old.queue_bind("paid", "orders", "paid.*")
        staying = Consumer(old, "paid", auto_ack=True)
        with following(source, target, vhost) as run, channel_on(target, vhost) as new:
            run.await_text("1  user 'guest' at 127.0.0.1")
            run.await_text("1  queue 'paid'")
            publish(new, "paid.eu", b"back", exchange="orders")
            assert address_of(staying.next()) == ("orders", "paid.eu", b"back")

            staying.cancel()
            moved = Consumer(new, "paid", auto_ack=True)
            publish(old, "paid.us", *numbered(700), exchange="orders")
            expected = [("orders", "paid.us", body) for body in numbered(700)]
            assert list(map(address_of, moved.take(700))) == expected
            assert SAFE not in run.output

            old.connection.close()
            run.finish()
            moved.expect_nothing()
    assert "Finished. Carried 700 messages to the new side, and 1 to the old." in run.output
    assert Api(target).get(f"permissions/{vhost}/{vhost}")["read"] == ".*"
    assert Api(target).send("GET", f"users/{vhost}-stranger").status_code == 404


def test_a_broadcast_reaches_each_subscriber_once_wherever_it_is(source, target, vhost, old, new):
    with following(source, target, vhost) as run:
        subscribers = []
        for channel, side in ((old, "old"), (new, "new")):
            channel.exchange_declare("news", "fanout")
            names = [
                channel.queue_declare("", exclusive=True).method.queue,
                channel.queue_declare("same-name", exclusive=True).method.queue,
                channel.queue_declare(f"{side}-box", auto_delete=True).method.queue,
            ]
            for name in names:
                channel.queue_bind(name, "news")
                subscribers.append(Consumer(channel, name, auto_ack=True))
        for node in (source, target):
            await_binding(node, vhost, "news", 6)

        publish(old, "sport", b"old", exchange="news", headers={"CC": ["old-box"]})
        publish(new, "sport", b"new", exchange="news")

        for subscriber in subscribers:
            arrived = subscriber.take_exactly(2)
            assert sorted(bodies(arrived)) == [b"new", b"old"]
            assert {each.method.routing_key for each in arrived} == {"sport"}
        old.connection.close()
        run.finish()
    assert queues_on(source, vhost) == set()
    assert queues_on(target, vhost) == set(names)


def test_a_request_is_answered_from_the_other_side(source, target, vhost, old, new):
    with following(source, target, vhost):
        for caller, callee, service in ((old, new, "quotes"), (new, old, "prices")):
            callee.queue_declare(service, durable=True)
            requests = Consumer(callee, service, auto_ack=True)
            caller.queue_declare(service, durable=True)
            # Each is declared just before its request, as callers do.
            for declare in (
                lambda channel: channel.queue_declare("", exclusive=True).method.queue,
                lambda channel: (
                    channel.queue_declare(f"r{id(channel)}", auto_delete=True).method.queue
                ),
                lambda _: DIRECT_REPLY,
            ):
                address = declare(caller)
                answers = Consumer(caller, address, auto_ack=True)
                publish(caller, service, b"question", reply_to=address)
                publish(callee, requests.next().properties.reply_to, b"answer")
                assert answers.next().body == b"answer"


def test_a_backlog_is_shared_with_idle_consumers_on_the_other_side(source, target, vhost, old, new):
    fill(old, "work", numbered(200))
    stuck = Consumer(old, "work", prefetch=1)
    held = stuck.next()
    with following(source, target, vhost):
        arrived = Consumer(new, "work", auto_ack=True).take(198)
    assert [held.body, *bodies(arrived)] == numbered(199)


def test_a_stopped_or_killed_command_is_simply_run_again(source, target, vhost, old, new):
    old.queue_declare("work", durable=True)
    with following(source, target, vhost) as run:
        refusal = migrate(*live_options(source, target, vhost), "--back", status=1)
        assert f"another command is following vhost '{vhost}'" in refusal
        run.interrupt(INTERRUPTED)
    assert "Stopped, but not finished" in run.output

    fill(old, "work", [b"first"])
    with following(source, target, vhost) as run:
        await_depth(new, "work", 1)
        run.process.kill()

    # The kill may have come between the confirm and the acknowledgement.
    publish(old, "work", b"second")
    old.connection.close()
    with following(source, target, vhost) as run:
        run.finish()
    assert bodies(take_all(new, "work")) in ([b"first", b"second"], [b"first"] * 2 + [b"second"])


def test_back_returns_what_the_new_side_has_gained(source, target, vhost, old):
    api = Api(target)
    api.put(f"vhosts/{vhost}")
    api.add_user(f"{vhost}-late", "management", vhost, read="^orders")
    api.put(f"policies/{vhost}/cap", pattern="^orders", definition={"max-length": 900})
    sent = [*numbered(600), b"", b"large" * 100_000]
    with channel_on(target, vhost) as new:
        fill(new, "orders", sent, message_id="m", headers={"kept": 1})

    with following(source, target, vhost, "--back") as run:
        run.finish()

    arrived = take_all(old, "orders")
    assert bodies(arrived) == sent
    assert all((each.properties.message_id, each.headers) == ("m", {"kept": 1}) for each in arrived)
    assert Api(source).get(f"policies/{vhost}/cap")["definition"] == {"max-length": 900}
    assert Api(source).get(f"permissions/{vhost}/{vhost}-late")["read"] == "^orders"
    assert Api(source, (f"{vhost}-late", "secret")).get("whoami")["name"] == f"{vhost}-late"


def test_messages_still_leave_a_side_that_has_an_alarm(source, target, vhost, old, new):
    old.queue_declare("a-inward", durable=True)
    old.queue_declare("b-outward", durable=True)
    fill(new, "b-outward", numbered(3))
    with following(source, target, vhost) as run:
        target.ctl("set_vm_memory_high_watermark", "0")
        try:
            eventually(lambda: not Api(target).send("GET", "health/checks/alarms").ok, "the alarm")
            publish(old, "a-inward", b"later")
            run.await_text("messages in queue 'a-inward' on the old side")
            assert bodies(Consumer(old, "b-outward", auto_ack=True).take(3)) == numbered(3)
        finally:
            target.ctl("set_vm_memory_high_watermark", "0.4")
        await_depth(new, "a-inward", 1)


def test_what_cannot_flow_is_shown_and_stays(source, target, vhost, old, new):
    new.queue_declare("clash", durable=True, arguments={"x-max-priority": 3})
    fill(old, "clash", numbered(2))
    old.connection.close()
    with following(source, target, vhost) as run:
        run.await_text("queue 'clash': the two sides have different ones")
        run.await_text("2  queue 'clash'")
        run.interrupt(INTERRUPTED)
    assert SAFE not in run.output
    assert depth(new, "clash") == 0
