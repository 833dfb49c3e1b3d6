"""Policies, limits, parameters and definitions."""

import json
from contextlib import closing

import pytest

from tests.support.http_api import Api
from tests.support.operating import Clients, declare

POLICY = {"pattern": "^q", "definition": {"max-length": 5}, "apply-to": "queues", "priority": 1}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("policies/V/p", POLICY),
        ("operator-policies/V/p", POLICY),
        ("parameters/vhost-limits/V/limits", {"value": {"max-queues": 3}}),
        ("global-parameters/colour", {"value": {"a": [1]}}),
        ("exchanges/V/e", {"type": "fanout", "internal": True, "arguments": {"a": 1}}),
        ("queues/V/q", {"durable": True, "arguments": {"x-queue-type": "quorum"}}),
    ],
)
def test_made_on_one_node_and_deleted_on_another(shared, vhost, path, body):
    first, second = map(Api, shared)
    path = path.replace("V", vhost)
    assert [each.send("PUT", path, body).status_code for each in (first, second)] == [201, 204]
    assert body.items() <= second.get(path).items()
    assert [each.send("DELETE", path).status_code for each in (second, first)] == [204, 404]
    assert first.send("GET", path).status_code == 404


def test_strings_stand_for_booleans_and_numbers_as_rabbitmqadmin_sends_them(api, vhost):
    api.put(f"queues/{vhost}/q", durable="true", auto_delete="false", arguments=[])
    assert api.get(f"queues/{vhost}/q?columns=durable,auto_delete") == {
        "durable": True,
        "auto_delete": False,
    }
    assert api.take(vhost, "q", count="1") == []


def test_the_limit_on_queues_holds_over_http(api, vhost):
    api.put(f"vhost-limits/{vhost}/max-queues", value=1)
    assert api.get(f"vhost-limits/{vhost}") == [{"vhost": vhost, "value": {"max-queues": 1}}]
    assert [api.send("PUT", f"queues/{vhost}/{n}", {}).status_code for n in "ab"] == [201, 400]
    api.call("DELETE", f"vhost-limits/{vhost}/max-queues")
    api.put(f"queues/{vhost}/b")


def test_an_export_brings_back_a_deleted_vhost_and_its_user(api, vhost):
    user = api.add_user("exported", "management", vhost)
    api.put(f"queues/{vhost}/q", durable=True)
    api.post(f"bindings/{vhost}/e/amq.topic/q/q", routing_key="#")
    export = api.get("definitions")
    api.call("DELETE", f"vhosts/{vhost}")
    api.call("DELETE", "users/exported")
    upload = {"file": ("definitions.json", json.dumps(export))}
    assert api.send("POST", "definitions", files=upload).status_code == 204
    assert [each["routing_key"] for each in user.get(f"queues/{vhost}/q/bindings")] == ["q", "#"]


def test_definitions_with_one_mistake_change_nothing(api, vhost):
    definitions = {"queues": [{"name": "q"}], "exchanges": [{"name": "e", "type": "nonsense"}]}
    reply = api.send("POST", f"definitions/{vhost}", definitions)
    assert reply.status_code == 400 and "nonsense" in reply.json()["reason"]
    assert api.get(f"queues/{vhost}") == []


def test_a_limit_of_minus_one_is_listed_and_limits_nothing(api, vhost):
    api.add_user("unlimited", "", vhost)
    scopes = {
        f"vhost-limits/{vhost}": ("max-connections", "max-queues"),
        "user-limits/unlimited": ("max-connections", "max-channels"),
    }
    for path, names in scopes.items():
        for name in names:
            api.put(f"{path}/{name}", value=-1)
        assert api.get(path)[0]["value"] == dict.fromkeys(names, -1)
    with closing(Clients()) as connect:
        declare(connect(api.node, vhost, "unlimited", "secret").channel(), "q")
    api.put(f"parameters/vhost-limits/{vhost}/limits", value={"max-queues": -1})
    assert api.get(f"vhost-limits/{vhost}")[0]["value"] == {"max-queues": -1}
    api.call("DELETE", f"vhost-limits/{vhost}/max-queues")
    assert api.get(f"vhost-limits/{vhost}") == []
