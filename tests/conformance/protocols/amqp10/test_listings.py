"""What operators see of AMQP 1.0's connections."""

from tests.support.amqp10_wire import message, symbolic
from tests.support.brokers import VHOST
from tests.support.http_api import eventually, quoted


def name_of(broker, wire):
    return f"127.0.0.1:{wire.socket.getsockname()[1]} -> 127.0.0.1:{broker.ports.amqp}"


def test_a_connection_is_listed_with_its_links_and_can_be_closed(broker, dial, queue, address):
    wire = dial().open(VHOST, properties=symbolic({"connection_name": "mine"})).begin()
    wire.publish_all(address, [message()])
    wire.receiver(address, 3, name="reader")
    wire.take()
    path = f"connections/{quoted(name_of(broker, wire))}"
    listed = eventually(lambda: broker.api.send("GET", path)).json()
    expected = {"protocol": "AMQP 1-0", "container_id": "tests", "user": "guest", "vhost": VHOST}
    assert expected.items() <= listed.items()
    assert listed["client_properties"] == {"connection_name": "mine"}
    (session,) = broker.api.get(f"{path}/sessions")
    assert session["outgoing_unsettled_deliveries"] == 1
    assert [link["target_address"] for link in session["incoming_links"]] == [address]
    (link,) = session["outgoing_links"]
    expected = {"link_name": "reader", "queue_name": queue, "credit": 2, "send_settled": False}
    assert expected.items() <= link.items()
    broker.api.call("DELETE", path)
    error = wire.expect("close").error
    assert error.condition == "amqp:internal-error" and "management plugin" in error.description


def test_why_names_a_consumer_without_credit(warrenmq_only, broker, wire, queue, address):
    wire.publish_all(address, [message(), message()])
    wire.receiver(address, 1)
    wire.take()
    report = broker.api.get(f"queues/{VHOST}/{queue}/why")
    assert [finding["cause"] for finding in report["findings"]] == ["no_credit"]
    assert "holds 1 unacknowledged message" in str(report["findings"])


def test_ctl_lists_only_these_connections(warrenmq_only, broker, wire, connection):
    listed = broker.ctl("list_amqp10_connections", "name", "protocol")
    assert f"{name_of(broker, wire)}\tAMQP 1-0" in listed
    assert "0-9-1" not in listed
