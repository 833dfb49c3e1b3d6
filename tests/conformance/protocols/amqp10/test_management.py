"""The management link pair."""

import pytest

from tests.support.amqp10_wire import SETTLED, message, queue_address, symbolic
from tests.support.brokers import VHOST
from tests.support.messaging import unique


@pytest.fixture
def ask(wire):
    return wire.manage()


def test_a_queue_from_declaration_to_deletion(wire, ask):
    name = unique("a/b c")
    path, arguments = queue_address(name), {"x-queue-type": "quorum", "x-max-length": 9}
    status, made = ask("PUT", path, {"arguments": arguments})
    assert (status, made["leader"] in made["replicas"]) == (201, True)
    wire.detach(wire.publish_all(path, [message(), message()]))
    status, found = ask("PUT", path, {"arguments": arguments})
    del found["leader"], found["replicas"]
    assert (status, found) == (
        200,
        {
            "name": name,
            "vhost": VHOST,
            "type": "quorum",
            "durable": True,
            "auto_delete": False,
            "exclusive": False,
            "arguments": arguments,
            "message_count": 2,
            "consumer_count": 0,
        },
    )
    assert ask("PUT", path, {"arguments": arguments | {"x-max-length": 8}})[0] == 409
    assert ask("DELETE", f"{path}/messages") == (200, {"message_count": 2})
    assert ask("DELETE", path) == (200, {"message_count": 0})
    assert ask("GET", path) == (404, f"queue '{name}' in vhost '{VHOST}' not found")


@pytest.mark.parametrize("arguments", [{}, {"a": 1}])
@pytest.mark.parametrize("kind", ["queue", "exchange"])
def test_a_binding_is_removed_by_its_location(ask, queue, new_exchange, kind, arguments):
    source, destination = unique("exchange"), queue if kind == "queue" else new_exchange()
    assert ask("PUT", f"/exchanges/{source}", {"type": "topic"}) == (204, None)
    binding = {"source": source, f"destination_{kind}": destination, "binding_key": "a b"}
    binding["arguments"] = arguments
    assert ask("POST", "/bindings", binding) == (204, None)
    query = f"/bindings?src={source}&dst{kind[0]}={destination}&key=a+b"
    _, (found,) = ask("GET", query)
    assert ask("DELETE", found.pop("location")) == (204, None)
    assert (found, ask("GET", query)) == (binding, (200, []))
    assert ask("DELETE", f"/exchanges/{source}") == (204, None)


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("PUT", "/queues/", {}, 400),
        ("PUT", "/queues/amq.mine", {}, 403),
        ("PUT", "/queues/a%0Ab", {}, 400),
        ("PUT", "/queues/bad", {"colour": "red"}, 400),
        ("PUT", "/queues/bad", {"arguments": {"x-max-length": "long"}}, 409),
        ("DELETE", "/queues/missing/messages", None, 404),
        ("PUT", "/exchanges/", {}, 403),
        ("PUT", "/exchanges/amq.mine", {}, 403),
        ("PUT", "/exchanges/bad", {"type": "unknown"}, 400),
        ("PUT", "/exchanges/amq.direct", {"type": "topic"}, 409),
        ("DELETE", "/exchanges/amq.direct", None, 403),
        ("DELETE", "/bindings/nonsense", None, 400),
        (
            "POST",
            "/bindings",
            {"source": "a", "destination_queue": "b", "binding_key": "", "arguments": {}},
            400,
        ),
    ],
)
def test_a_refused_request_has_its_status(ask, method, path, body, status):
    assert ask(method, path, body)[0] == status


def test_requests_are_answered_in_order(wire, ask):
    path = queue_address(unique("queue"))
    for method, body in [("PUT", {}), ("GET", None), ("DELETE", None), ("GET", None)]:
        ask(method, path, body, waits=False)
    assert [wire.take().properties.subject for _ in range(4)] == ["201", "200", "200", "404"]


def test_a_missing_permission_ends_the_session(dial, new_user):
    wire = dial().open(VHOST, new_user(configure="^$"), "secret").begin()
    wire.manage()("PUT", "/queues/forbidden", {}, waits=False)
    assert wire.condition("end") == "amqp:unauthorized-access"


def test_both_halves_are_needed(wire):
    assert wire.refusal(False, "/management", mode=SETTLED) == "amqp:invalid-field"
    handle = wire.sender("/management", SETTLED, properties=symbolic({"paired": True}))
    wire.transfer(handle, message(None, to="/queues/q", subject="GET"), settled=True)
    assert wire.condition("end") == "amqp:precondition-failed"
