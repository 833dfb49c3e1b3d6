"""Writes with If-Match and If-None-Match."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.http_api import Api

IF_NEW = {"If-None-Match": "*"}
RIGHTS = {"configure": "", "write": ""}
TOPIC = {"exchange": "amq.topic", "write": ""}
POLICY = {"pattern": "^none$", "definition": {"max-length": 1, "expires": 1000}}
# Each route, with what makes different bodies for it. The virtual host and a user are named NAME.
BODIES = {
    "users/NAME-2": lambda n: {"tags": f"tag{n}"},
    "vhosts/NAME-2": lambda n: {"description": str(n)},
    "policies/NAME/p": lambda n: POLICY | {"priority": n},
    "operator-policies/NAME/p": lambda n: POLICY | {"priority": n},
    "permissions/NAME/NAME": lambda n: RIGHTS | {"read": str(n)},
    "topic-permissions/NAME/NAME/amq.topic": lambda n: TOPIC | {"read": str(n)},
    "user-limits/NAME/max-channels": lambda n: {"value": n},
    "vhost-limits/NAME/max-queues": lambda n: {"value": n},
}


@pytest.fixture
def name(api, vhost):
    api.add_user(vhost, "")
    yield vhost
    api.send("DELETE", f"users/{vhost}")


def as_read(api, path):
    return {"If-Match": api.send("GET", path).headers["ETag"]}


def conflict(reply):
    assert reply.status_code == 412, reply.text
    return reply.json()["reason"]


@pytest.mark.parametrize("route", BODIES)
def test_a_write_is_made_only_while_its_condition_holds(api, shared, name, route):
    path, body, other = route.replace("NAME", name), BODIES[route], Api(shared[1])
    assert api.send("PUT", path, body(0), headers=IF_NEW).ok
    assert "exists already" in conflict(other.send("PUT", path, body(1), headers=IF_NEW))

    first = as_read(api, path)
    assert other.send("PUT", path, body(2), headers=first).ok
    second = as_read(api, path)
    assert "changed" in conflict(api.send("PUT", path, body(3), headers=first))
    assert "changed" in conflict(api.send("DELETE", path, headers=first))
    assert as_read(other, path) == second

    assert api.send("DELETE", path, headers=second).ok
    assert "deleted" in conflict(other.send("PUT", path, body(4), headers=second))
    assert api.send("GET", path).status_code == 404


@pytest.mark.parametrize("route", ["policies/NAME/p", "user-limits/NAME/max-channels"])
def test_one_of_many_writers_on_two_nodes_wins(api, shared, name, route):
    path, body = route.replace("NAME", name), BODIES[route]

    def winners(condition, numbers):
        def write(n):
            return Api(shared[n % 2]).send("PUT", path, body(n), headers=condition).status_code

        with ThreadPoolExecutor(len(numbers)) as pool:
            return [
                n for n, code in zip(numbers, pool.map(write, numbers), strict=True) if code != 412
            ]

    assert len(winners(IF_NEW, range(16))) == 1
    (winner,) = winners(as_read(api, path), range(16, 32))
    assert body(winner).items() <= api.get(path).items()


def test_a_condition_that_cannot_be_honoured_is_refused(api, name):
    topic = f"topic-permissions/{name}/{name}"
    for path, body, condition in [
        (f"queues/{name}/q", {}, IF_NEW),
        (f"users/{name}", {"tags": "changed"}, {"If-None-Match": "unquoted"}),
        (f"{topic}/amq.other", TOPIC | {"read": ""}, IF_NEW),
    ]:
        assert api.send("PUT", path, body, headers=condition).status_code == 400
    assert api.get(f"queues/{name}") == api.get(f"users/{name}")["tags"] == []
    assert api.send("GET", topic).status_code == 404
