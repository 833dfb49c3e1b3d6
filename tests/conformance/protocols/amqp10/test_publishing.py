"""Links on which a client sends: addresses, outcomes, credit and long messages."""

from urllib.parse import unquote

import pytest

from tests.support.amqp10_wire import (
    MIXED,
    SETTLED,
    direct_replies,
    make,
    message,
    queue_address,
    temporary,
)
from tests.support.brokers import MESSAGE_SIZE_MAX_BYTES, VHOST
from tests.support.messaging import unique


def bodies(wire, address):
    return [got.body for got in wire.drain(wire.receiver(address, mode=SETTLED))[0]]


@pytest.mark.parametrize(
    ("target", "key", "subject"),
    [
        ("/exchanges/{exchange}/a%2Fb%20c", "a/b c", None),
        ("/exchanges/{exchange}", "", "ignored"),
        ("/queues/{queue}", "", None),
        ("/exchange/{exchange}/a%2Fb", "a/b", None),
        ("/exchange/{exchange}", "k", "k"),
        ("/amq/queue/{queue}", "", None),
        ("/queue/{queue}", "", None),
        ("/queue", "", "{queue}"),
        ("{queue}", "", None),
    ],
)
def test_a_target_is_found_by_its_address(wire, new_exchange, new_queue, target, key, subject):
    exchange = new_exchange()
    names = {"exchange": exchange, "queue": new_queue(bound_to=exchange, key=key)}
    payload = message(b"m", subject=subject and subject.format(**names))
    wire.publish_all(target.format(**names), [payload])
    assert bodies(wire, queue_address(names["queue"])) == [b"m"]


def test_an_old_address_declares_its_queue(wire):
    name = unique("queue")
    wire.publish_all(make("target", address=f"/queue/{name}", durable=1), [message(b"m")])
    assert wire.manage()("GET", queue_address(name))[1]["durable"]
    assert bodies(wire, name) == [b"m"]


def test_an_old_source_binds_a_queue_of_its_own(wire):
    key = unique("key")
    wire.receiver(f"/topic/{key}.*", 1)
    wire.publish_all(f"/topic/{key}.a", [message(b"m")])
    assert wire.take().annotations["x-routing-key"] == f"{key}.a"


@pytest.mark.parametrize(
    ("is_receiver", "terminus", "condition"),
    [
        (False, "/queues/missing", "not-found"),
        (True, "/queues/missing", "not-found"),
        (False, "/exchanges/missing/k", "not-found"),
        (False, "/exchanges/amq.default/k", "invalid-field"),
        (False, "/exchanges/amq.direct/a/b", "invalid-field"),
        (False, "/queues/", "invalid-field"),
        (True, "/queues/%zz", "invalid-field"),
        (True, "/exchanges/amq.direct", "invalid-field"),
        (True, None, "invalid-field"),
        (False, make("coordinator"), "not-implemented"),
        (True, make("source", dynamic=True), "not-implemented"),
    ],
)
def test_a_refused_link_leaves_its_session_usable(wire, is_receiver, terminus, condition):
    assert wire.refusal(is_receiver, terminus) == f"amqp:{condition}"
    assert wire.publish(wire.sender("/exchanges/amq.direct/none"), message()).kind == "released"


def test_an_internal_exchange_is_refused(wire, new_exchange):
    address = f"/exchanges/{new_exchange(internal=True)}"
    assert wire.refusal(False, address) == "amqp:unauthorized-access"


def test_a_full_queue_rejects(wire, new_queue, new_exchange):
    exchange = new_exchange("fanout")
    new_queue(bound_to=exchange)
    new_queue({"x-max-length": 1, "x-overflow": "reject-publish"}, bound_to=exchange)
    handle = wire.sender(f"/exchanges/{exchange}")
    assert [wire.publish(handle, message()).kind for _ in range(2)] == ["accepted", "rejected"]


def test_the_anonymous_terminus_routes_each_message(wire, address):
    handle = wire.sender(None, MIXED)
    assert wire.publish(handle, message(b"m", to=address)).kind == "accepted"
    assert wire.publish(handle, message(to="/queues/missing")).kind == "released"
    for to, condition in [
        (None, "amqp:precondition-failed"),
        ("/topic/old", "amqp:precondition-failed"),
        ("/exchanges/missing", "amqp:not-found"),
    ]:
        assert wire.publish(handle, message(to=to)).error.condition == condition
    number = wire.transfer(handle, message(to="/exchanges/missing"), settled=True)
    assert wire.expect("detach").error.info == {"delivery-tag": b"%d" % number}
    assert bodies(wire, address) == [b"m"]


def test_copies_go_by_x_cc_and_by_no_application_property(wire, new_queue):
    first, second, third = new_queue(), new_queue(), new_queue()
    payloads = [message(1, annotations={"x-cc": [second]}), message(2, application={"CC": third})]
    wire.publish_all(queue_address(first), payloads)
    assert [bodies(wire, queue_address(q)) for q in (first, second, third)] == [[1, 2], [1], []]
    outcome = wire.publish(wire.sender(queue_address(first)), message(annotations={"x-cc": "k"}))
    assert (outcome.kind, wire.condition("detach")) == ("released", "amqp:invalid-field")


def test_a_headers_exchange_reads_application_properties(wire, home, new_exchange, queue):
    exchange = new_exchange("headers")
    home.channel().queue_bind(queue, exchange, arguments={"colour": "red"})
    handle = wire.sender(f"/exchanges/{exchange}")
    outcomes = [wire.publish(handle, message(application={"colour": c})) for c in ("red", "blue")]
    assert [outcome.kind for outcome in outcomes] == ["accepted", "released"]


def test_a_user_id_must_be_the_senders(wire, address):
    handle = wire.sender(address)
    assert wire.publish(handle, message(user_id=b"guest")).kind == "accepted"
    wire.transfer(handle, message(user_id=b"other"))
    assert wire.condition("detach") == "amqp:unauthorized-access"


def test_a_transfer_must_keep_to_its_links_settle_mode(wire, address):
    wire.transfer(wire.sender(address), message(), settled=True)
    assert wire.condition("detach") == "amqp:invalid-field"


def test_a_message_without_a_body_ends_its_link(wire, address):
    wire.transfer(wire.sender(address), b"\x00\x53\x70\x45")
    assert wire.condition("detach") == "amqp:decode-error"


def test_a_malformed_message_ends_only_its_link(warrenmq_only, wire, address):
    """RabbitMQ ends the session."""
    wire.transfer(wire.sender(address), message(b"body")[:-1])
    assert wire.condition("detach") == "amqp:decode-error"
    wire.publish_all(address, [message()])


def test_credit_is_renewed_and_ids_wrap(dial, address):
    wire = dial().open(VHOST).begin(first_id=2**32 - 300)
    handle = wire.attach(False, address).handle
    limit, unsettled = 0, set()
    for count in range(600):
        while count >= limit:
            flow = wire.expect("flow", handle=handle)
            limit = flow.delivery_count + flow.link_credit
        unsettled.add(wire.transfer(handle, message(count)))
    while unsettled:
        got = wire.expect("disposition")
        assert got.state.kind == "accepted"
        length = 0 if got.last is None else (got.last - got.first) % 2**32
        for step in range(length + 1):
            unsettled.remove((got.first + step) % 2**32)


def test_frames_of_two_long_messages_may_alternate(wire, address):
    payloads = {wire.sender(address): message(bytes([n]) * 300_000) for n in range(2)}
    numbers = [wire.transfer(handle, data[:1], more=True) for handle, data in payloads.items()]
    for at in range(1, 300_010, 100_000):
        for handle, data in payloads.items():
            part, more = data[at : at + 100_000], at + 100_000 < len(data)
            wire.send("transfer", part, handle=handle, more=more)
    assert wire.expect("disposition", first=numbers[0]).state.kind == "accepted"
    wire.receiver(address, 2)
    assert [wire.take().body for _ in range(2)] == [bytes([n]) * 300_000 for n in range(2)]


def test_an_aborted_delivery_is_dropped(warrenmq_only, wire, address):
    """RabbitMQ takes what it has of it for a message."""
    handle = wire.sender(address)
    wire.transfer(handle, message(b"dropped"), more=True)
    wire.send("transfer", handle=handle, aborted=True)
    wire.publish(handle, message(b"kept"))
    assert bodies(wire, address) == [b"kept"]


def test_a_message_beyond_the_limit_ends_the_session(wire, address):
    answer = wire.attach(False, address)
    assert answer.max_message_size == MESSAGE_SIZE_MAX_BYTES
    wire.transfer(answer.handle, b"", more=True)
    for _ in range(MESSAGE_SIZE_MAX_BYTES // 100_000 + 1):
        wire.send("transfer", bytes(100_000), handle=answer.handle, more=True)
    assert wire.condition("end") == "amqp:link:message-size-exceeded"


def test_a_sender_hears_that_its_queue_is_deleted(wire, channel, queue, address):
    wire.publish_all(address, [message()])
    channel.queue_delete(queue)
    assert wire.condition("detach") == "amqp:resource-deleted"


@pytest.mark.parametrize("is_receiver", [True, False])
def test_a_dynamic_queue_goes_with_its_link(wire, is_receiver):
    answer = wire.attach(is_receiver, temporary("source" if is_receiver else "target"))
    address = (answer.source if is_receiver else answer.target).address
    request = wire.manage()
    assert request("GET", address)[1]["exclusive"]
    wire.detach(answer.handle)
    assert request("GET", address)[0] == 404


def test_a_direct_reply_crosses_nodes_and_protocols(broker, dial, wire, channel):
    answer = wire.attach(True, direct_replies(), SETTLED)
    address = answer.source.address
    assert address.startswith("/queues/amq.rabbitmq.reply-to.")
    wire.flow(answer.handle, 2, echo=True)
    wire.expect("flow", handle=answer.handle)
    server = dial(broker.home_ports).open(VHOST).begin()
    request = server.manage()
    assert request("GET", address)[0] == 200
    server.publish_all(address, [message("pong", correlation_id="1")])
    assert wire.take().body == "pong"
    channel.basic_publish("", unquote(address.removeprefix("/queues/")), b"again")
    assert wire.take().body == b"again"
    wire.detach(answer.handle)
    assert request("GET", address)[0] == 404
