"""Links on which a client receives: credit, drain, windows and outcomes."""

import pytest

from tests.support.amqp10_wire import SETTLED, make, message, queue_address, symbolic
from tests.support.brokers import VHOST
from warrenmq.core.message.amqp10.values import Described, TypedValue, symbol


def fill(wire, address, count):
    wire.publish_all(address, [message(number) for number in range(count)])


def test_no_more_is_sent_than_there_is_credit_for(wire, address):
    fill(wire, address, 5)
    handle = wire.receiver(address, 2)
    assert [wire.take().body for _ in range(2)] == [0, 1]
    # Credit counts from the deliveries that the client had seen, so this adds nothing.
    wire.flow(handle, 1, count=1, echo=True)
    flow = wire.expect("flow", handle=handle)
    assert (flow.delivery_count, flow.link_credit, flow.available) == (2, 0, 3)
    assert not [each for each in wire.passed if each.kind == "transfer"]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
@pytest.mark.parametrize(("ready", "credit"), [(0, 3), (2, 5), (5, 2)])
def test_a_drain_uses_the_credit_up(wire, new_queue, kind, ready, credit):
    address = queue_address(new_queue({"x-queue-type": kind}))
    fill(wire, address, ready)
    taken, flow = wire.drain(wire.receiver(address), credit)
    assert [got.body for got in taken] == list(range(min(ready, credit)))
    assert (flow.delivery_count, flow.drain) == (credit, True)
    assert flow.available == max(0, ready - credit)


def test_a_drain_outlasts_the_windows_of_large_messages(wire, address):
    payload, handle = message(bytes(100_000)), wire.sender(address)
    assert all(wire.publish(handle, payload).kind == "accepted" for _ in range(30))
    assert len(wire.drain(wire.receiver(address), 40)[0]) == 30


def test_a_waiting_single_consumer_drains_nothing(wire, new_queue):
    address = queue_address(new_queue({"x-single-active-consumer": True}))
    fill(wire, address, 1)
    active, waiting = wire.receiver(address), wire.receiver(address)
    assert wire.drain(waiting)[0] == []
    assert len(wire.drain(active)[0]) == 1


def test_transfers_wait_for_the_sessions_window(dial, address):
    wire = dial().open(VHOST, max_frame_size=512).begin(window=2)
    wire.publish_all(address, [message(bytes(2000))])
    wire.receiver(address, 1)
    first = [wire.expect("transfer") for _ in range(2)]
    # A round trip, within which a third would have come.
    wire.sender(address)
    assert not [each for each in wire.passed if each.kind == "transfer"]
    wire.passed += first
    wire.window = 100
    wire.flow()
    got = wire.take()
    assert got.body == bytes(2000)
    assert max(part.size for part in got.frames) <= 512


def test_a_link_that_leaves_mid_message_gives_it_back(dial, wire, address):
    wire.publish_all(address, [message(bytes(2000)), message(b"next")])
    narrow = dial().open(VHOST, max_frame_size=512).begin(window=1)
    handle = narrow.receiver(address, 2)
    narrow.expect("transfer")
    narrow.detach(handle)
    wire.receiver(address, 2)
    assert [wire.take().body for _ in range(2)] == [bytes(2000), b"next"]


def test_a_settled_link_takes_messages_for_good(wire, address):
    fill(wire, address, 1)
    handle = wire.receiver(address, 1, SETTLED)
    assert wire.take().transfer.settled
    wire.detach(handle)
    assert wire.drain(wire.receiver(address))[0] == []


def test_one_disposition_settles_a_range_across_links(wire, new_queue):
    addresses, taken = [queue_address(new_queue()) for _ in range(2)], []
    for address in addresses:
        fill(wire, address, 2)
        taken += wire.drain(wire.receiver(address))[0]
    wire.settle(taken[0], last=taken[2], settled=False)
    answer = wire.expect("disposition", role=False)
    assert (answer.last - answer.first, answer.settled) == (2, True)
    for handle in {got.transfer.handle for got in taken}:
        wire.detach(handle)
    left = [[got.body for got in wire.drain(wire.receiver(each))[0]] for each in addresses]
    assert left == [[], [1]]


@pytest.mark.parametrize("ending", ["detach", "end", "disconnect"])
def test_unsettled_deliveries_return(dial, wire, address, ending):
    fill(wire, address, 1)
    first = dial().open(VHOST).begin()
    handle = first.receiver(address, 1)
    assert first.take().header.first_acquirer
    if ending == "disconnect":
        first.disconnect()
    else:
        first.detach(handle) if ending == "detach" else first.send("end")
    wire.receiver(address, 1)
    assert not wire.take().header.first_acquirer


def test_only_a_failed_delivery_is_counted(wire, quorum):
    fill(wire, quorum, 1)
    handle = wire.receiver(quorum, 10)
    got, counts = wire.take(), []
    failed = {"delivery_failed": True}
    for outcome, fields in [("released", {}), ("modified", failed), ("modified", {})] * 2:
        wire.settle(got, outcome, **fields)
        got = wire.take()
        counts.append(got.header.delivery_count)
    assert counts == [0, 1, 1, 1, 2, 2]
    assert got.annotations["x-delivery-count"] == 6
    wire.detach(handle)
    wire.receiver(quorum, 1)
    assert wire.take().header.delivery_count == 2
    wire.send("end")
    wire.expect("end")
    wire.begin().receiver(quorum, 1)
    assert wire.take().header.delivery_count == 3


def test_modified_annotates_later_deliveries_and_the_dead_letter(wire, quorum, graveyard):
    wire.publish_all(quorum, [message("m", annotations={"x-own": 1, "x-step": "new"}, subject="s")])
    wire.receiver(quorum, 3)
    wire.settle(wire.take(), "modified", annotations=symbolic({"x-step": "tried", "x-by": "a"}))
    got = wire.take()
    assert {"x-own": 1, "x-step": "tried", "x-by": "a"}.items() <= got.annotations.items()
    wire.settle(got, "modified", undeliverable_here=True, annotations=symbolic({"x-step": "dead"}))
    wire.receiver(queue_address(graveyard), 1)
    letter = wire.take()
    assert {"x-own": 1, "x-step": "dead", "x-by": "a"}.items() <= letter.annotations.items()
    assert (letter.body, letter.properties.subject) == ("m", "s")


def test_a_rejected_message_has_its_death(wire, new_queue, to_graveyard, graveyard):
    queue = new_queue(to_graveyard)
    wire.publish_all(queue_address(queue), [message("m", header={"ttl": 600_000})])
    wire.receiver(queue_address(queue), 1)
    wire.settle(wire.take(), "rejected")
    wire.receiver(queue_address(graveyard), 1)
    letter = wire.take()
    (death,) = letter.annotations["x-opt-deaths"]
    assert death.pop("first-time") == death.pop("last-time") > 0
    assert death == {
        "queue": queue,
        "reason": "rejected",
        "count": 1,
        "exchange": "",
        "routing-keys": [queue],
        "ttl": 600_000,
    }
    assert letter.annotations["x-first-death-queue"] == queue
    assert (letter.header.ttl, letter.header.first_acquirer) == (None, False)


def test_a_consumer_of_higher_priority_comes_first(wire, address):
    properties = symbolic({"rabbitmq:priority": TypedValue("int", 5)})
    handles = [wire.receiver(address), wire.receiver(address, properties=properties)]
    for handle in handles:
        wire.flow(handle, 5, echo=True)
        wire.expect("flow", handle=handle)
    fill(wire, address, 3)
    assert {wire.take().transfer.handle for _ in range(3)} == {handles[1]}


def test_a_receivers_limit_on_size_ends_its_session(wire, address):
    wire.publish_all(address, [message(bytes(1000))])
    wire.receiver(address, 1, max_message_size=500)
    assert wire.condition("end") == "amqp:link:message-size-exceeded"
    wire.begin().receiver(address, 1)
    assert wire.take().body == bytes(1000)


def test_a_receiver_hears_that_its_queue_is_deleted(wire, channel, queue, address):
    wire.receiver(address, 1)
    channel.queue_delete(queue)
    assert wire.condition("detach") == "amqp:resource-deleted"


def test_another_connections_exclusive_queue_is_locked(wire, new_queue):
    address = queue_address(new_queue(durable=False, exclusive=True))
    assert wire.refusal(True, address) == "amqp:resource-locked"


def test_settling_second_is_refused(wire, address):
    assert wire.refusal(True, address, rcv_settle_mode=1) == "amqp:not-implemented"


def test_a_queue_says_that_it_applies_no_filter(warrenmq_only, wire, address):
    """RabbitMQ applies none either, but answers that it does."""
    filters = symbolic({"sql-filter": Described(symbol("amqp:sql-filter"), "a = 1")})
    assert wire.attach(True, make("source", address=address, filter=filters)).source.filter == {}
