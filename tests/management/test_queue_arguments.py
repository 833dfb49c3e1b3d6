"""A live queue's arguments are changed while its clients carry on."""

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.support.messaging import await_depth, await_message, depth, publish

DECLARED = {"x-max-length": 5, "x-message-ttl": 600_000}


def change(api, vhost, arguments, prefix=""):
    return api.send("PUT", f"{prefix}queues/{vhost}/q/arguments", {"arguments": arguments})


@pytest.mark.parametrize("kind", [{}, {"x-queue-type": "quorum"}, {"x-max-priority": 3}])
def test_clients_may_declare_any_value_that_an_argument_has_had(api, vhost, channel, kind):
    def declare(arguments):
        return channel.queue_declare("q", durable=True, arguments=kind | arguments)

    channel.confirm_delivery()
    declare(DECLARED)
    publish(channel, "q", *[b""] * 5)
    changes = {"x-max-length": 3, "x-message-ttl": None}
    assert change(api, vhost, changes, "previews/").json()["messages_dropped"] == 2
    assert depth(channel, "q") == 5
    assert change(api, vhost, changes).status_code == 204
    await_depth(channel, "q", 3)
    change(api, vhost, {"x-max-length": 9})
    publish(channel, "q", *[b""] * 9)
    for arguments in (DECLARED, {"x-max-length": 3}, {"x-max-length": 9}):
        assert declare(arguments).method.message_count == 9
    listed = api.get(f"queues/{vhost}/q")
    assert listed["arguments"] == kind | DECLARED
    assert listed["changed_arguments"] == {"x-max-length": 9, "x-message-ttl": None}

    api.call("DELETE", f"queues/{vhost}/q/arguments")
    await_depth(channel, "q", 5)
    declare({"x-max-length": 9})
    assert "changed_arguments" not in api.get(f"queues/{vhost}/q")
    with pytest.raises(ChannelClosedByBroker, match="inequivalent arg 'x-max-length'"):
        declare(DECLARED | {"x-max-length": 4})


def test_warrenctl_adds_dead_lettering_to_every_partition(api, vhost, channel):
    channel.queue_declare("dead")
    channel.queue_declare("q", arguments={"x-partitions": 2})
    changes = '{"x-message-ttl":0,"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}'
    api.node.ctl("set_queue_arguments", "-p", vhost, "q", changes)
    for key in range(8):
        publish(channel, "q", b"late", headers={"x-partition-key": key})
    await_depth(channel, "dead", 8)
    api.node.ctl("reset_queue_arguments", "-p", vhost, "q")
    publish(channel, "q", b"kept")
    assert await_message(channel, "q").body == b"kept"


def test_an_operator_policy_still_caps_it(api, vhost, channel):
    channel.confirm_delivery()
    channel.queue_declare("q", arguments={"x-max-length": 1})
    api.put(f"operator-policies/{vhost}/cap", pattern="", definition={"max-length": 3})
    preview = change(api, vhost, {"x-max-length": 9}, "previews/").json()
    assert preview["warnings"] == ["A policy holds x-max-length at 3."]
    change(api, vhost, {"x-max-length": 9})
    publish(channel, "q", *[b""] * 9)
    assert depth(channel, "q") == 3


def test_the_changes_are_exported_and_imported(api, vhost, channel):
    channel.queue_declare("q", arguments=DECLARED)
    change(api, vhost, {"x-max-length": 3})
    change(api, vhost, {"x-max-length": 2, "x-message-ttl": None})
    export = api.get(f"definitions/{vhost}")
    channel.queue_delete("q")
    api.call("POST", f"definitions/{vhost}", export)
    assert api.get(f"definitions/{vhost}") == export
    assert api.call("POST", f"definitions/{vhost}?report=true", export)["changes"] == 0
    channel.queue_declare("q", arguments={"x-max-length": 3})
    publish(channel, "q", *[b""] * 4)
    await_depth(channel, "q", 2)

    api.call("DELETE", f"queues/{vhost}/q/arguments")
    report = api.call("POST", f"definitions/{vhost}?report=true", export)
    assert report["changes"] == 0 and "keeps the arguments" in report["warnings"][0]


def test_what_cannot_be_changed_is_refused_with_the_reason(api, vhost, channel):
    channel.queue_declare("q")
    for arguments, reason in [
        ({"x-max-priority": 3}, "cannot be changed"),
        ({"x-max-length": -1}, "value_negative"),
        ({"x-max-length": 2**64}, "does not fit"),
        ({"x-consumer-timeout": "soon"}, "expected an integer"),
        ({"x-delivery-limit": 3}, "rabbit_classic_queue"),
        ({"x-dead-letter-routing-key": "k"}, "no_dlx_defined"),
    ]:
        reply = change(api, vhost, arguments)
        assert reply.status_code == 400 and reason in reply.json()["reason"]
    assert "changed_arguments" not in api.get(f"queues/{vhost}/q")


def test_the_user_needs_the_permissions_of_such_a_declaration(api, vhost, channel):
    channel.queue_declare("q", arguments={"x-dead-letter-exchange": "amq.topic"})
    reader = api.add_user("arguments-reader", "management", vhost, configure="^$")
    assert change(reader, vhost, {"x-max-length": 1}).status_code == 401
    owner = api.add_user("arguments-owner", "management", vhost, write="^mine$")
    assert change(owner, vhost, {"x-max-length": 1}).status_code == 204
    assert change(owner, vhost, {"x-dead-letter-routing-key": "k"}).status_code == 401
    assert change(owner, vhost, {"x-dead-letter-exchange": "amq.direct"}).status_code == 401
    assert change(owner, vhost, {"x-dead-letter-exchange": "mine"}).status_code == 204


@pytest.mark.parametrize("by_policy", [False, True])
def test_no_change_to_a_queue_that_dead_letters_without_reading_it(api, vhost, channel, by_policy):
    """A lower limit would send its messages to where the user can read them."""
    channel.queue_declare("q", arguments={} if by_policy else {"x-dead-letter-exchange": ""})
    blind = api.add_user("arguments-blind", "management", vhost, read="^$")
    if by_policy:
        assert change(blind, vhost, {"x-max-length": 5}).status_code == 204
        api.put(f"policies/{vhost}/dies", pattern="^q$", definition={"dead-letter-exchange": "x"})
    assert change(api, vhost, {"x-max-length": 9}).status_code == 204
    for prefix in ("", "previews/"):
        for arguments in ({"x-max-length": 0}, {"x-message-ttl": 0}):
            reply = change(blind, vhost, arguments, prefix)
            assert reply.status_code == 401 and "read access" in reply.json()["reason"]
        assert blind.send("DELETE", f"{prefix}queues/{vhost}/q/arguments").status_code == 401
    assert api.get(f"queues/{vhost}/q")["changed_arguments"] == {"x-max-length": 9}
