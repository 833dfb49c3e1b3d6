"""Who may use which route."""

import asyncio
import re
from unittest.mock import MagicMock, Mock

import pytest
import requests
from aiohttp.test_utils import make_mocked_request

from tests.support.http_api import Api, quoted
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.catalog.records import User
from warrenmq.management import login
from warrenmq.management.application import ROUTES, management_application
from warrenmq.management.errors import HttpError
from warrenmq.management.probes import PROBES

TAGS = ("none", "management", "policymaker", "monitoring")
# Written out apart from the routes' own rules, so that loosening one of those fails here.
# The first pattern that matches names the tags, besides administrator, that get through.
ALLOWED = (
    (r"GET (nodes|healthchecks/node/|auth/attempts)", {"monitoring"}),
    (r"GET (operator-)?policies/.*/|(PUT|DELETE) policies|GET (global-)?param", {"policymaker"}),
    (r"GET (shovels|federation-links)", {"policymaker", "monitoring"}),
    (r"DELETE (shovels|federation-links)", {"policymaker"}),
    (r"GET vhosts$|GET vhosts/.*/(connections|channels)", set(TAGS[1:])),
    (r"GET user-limits/|DELETE connections/username|POST .*/actions", set()),
    (r"(POST|DELETE) queues/quorum/.*replicas", set()),
    (r"\w+ (queues|exchanges|bindings|connections|stream/)", set(TAGS[1:])),
    (r"GET (overview|cluster|whoami|channels|consumers|health|aliveness)", set(TAGS[1:])),
    (
        r"GET ((operator-)?policies|\w+-limits|extensions|feature-flags|deprecated|version)",
        set(TAGS[1:]),
    ),
    (r"", set()),
)


def path_of(route, vhost):
    return re.sub(r"\{\w+\}", "thing", route.path.replace("{vhost}", vhost))


def is_refused(client, route, vhost):
    return client.send(route.method, path_of(route, vhost), {}).status_code == 401


def test_only_logging_in_the_probes_and_the_ui_are_served_without_a_rule():
    served = management_application(Mock()).router.routes()
    paths = {route.resource.canonical for route in served}
    ruled = {f"/api/{route.path}{end}" for route in ROUTES for end in ("", "/")}
    ruled |= {f"/api/{path}{end}" for path in PROBES for end in ("", "/")}
    assert {path for path in paths - ruled if path.startswith("/api")} == {
        f"/api/login{step}" for step in ("", "/start", "/finish", "/renew")
    }


@pytest.mark.parametrize("auth", [None, ("guest", "wrong"), ("guest", ""), ("nobody", "guest")])
def test_every_route_needs_a_login(api, vhost, auth):
    stranger = Api(api.node, auth)
    assert [route for route in ROUTES if not is_refused(stranger, route, vhost)] == []


@pytest.mark.parametrize("tag", TAGS)
def test_every_route_needs_its_tag(api, vhost, tag):
    client = api.add_user(f"tagged-{tag}", tag, vhost)
    for route in ROUTES:
        # A preview is for those who may make the change.
        request = f"{route.method} {route.path.removeprefix('previews/')}"
        allowed = next(tags for pattern, tags in ALLOWED if re.match(pattern, request))
        assert is_refused(client, route, vhost) == (tag not in allowed), request


def test_every_route_in_a_vhost_refuses_another_vhosts_user(api, vhost):
    outsider = api.add_user("outsider", "management,policymaker", "%2F")
    inside = [route for route in ROUTES if "{vhost}" in route.path]
    assert len(inside) > 50
    assert [route for route in inside if not is_refused(outsider, route, vhost)] == []


def test_no_other_route_tells_of_another_vhost(api, vhost, channel):
    outsider = api.add_user("outsider", "management,policymaker", "%2F")
    channel.queue_declare("private")
    channel.basic_consume("private", print)
    api.put(f"policies/{vhost}/private", pattern="", definition={"max-length": 1})
    api.put(f"operator-policies/{vhost}/private", pattern="", definition={"max-length": 1})
    api.put(f"vhost-limits/{vhost}/max-queues", value=9)
    for route in ROUTES:
        if route.method == "GET" and "{vhost}" not in route.path:
            text = outsider.send("GET", path_of(route, vhost)).text
            assert vhost not in text and "private" not in text, route.path
    assert outsider.get("overview")["object_totals"]["consumers"] == 0


def test_only_an_administrator_closes_someone_elses_connection(api, vhost, channel):
    (connection,) = api.get(f"vhosts/{vhost}/connections")
    path = f"connections/{quoted(connection['name'])}"
    colleague = api.add_user("colleague", "management", vhost)
    monitor = api.add_user("monitor", "monitoring")
    assert colleague.get(f"vhosts/{vhost}/connections") == []
    assert colleague.send("GET", path).status_code == 401
    assert monitor.get(path)["user"] == "guest"
    assert [each.send("DELETE", path).status_code for each in (colleague, monitor)] == [401, 401]
    channel.queue_declare("still-open")


def test_permission_patterns_hold_as_they_do_over_amqp(api, vhost):
    client = api.add_user("narrow", "management", vhost, "^mine", "^mine|topic", "^mine")
    api.put(f"topic-permissions/{vhost}/narrow", exchange="amq.topic", write="^mine", read="")
    api.put(f"queues/{vhost}/theirs")
    api.publish(vhost, "theirs", "kept")
    client.put(f"queues/{vhost}/mine")
    message = {"routing_key": "theirs", "payload": "", "payload_encoding": "string"}
    copied = message | {"routing_key": "mine", "properties": {"headers": {"CC": ["theirs"]}}}
    get = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
    for method, path, body in (
        ("PUT", "queues/V/other", {}),
        ("PUT", "queues/V/mine2", {"arguments": {"x-dead-letter-exchange": "amq.direct"}}),
        ("PUT", "exchanges/V/mine", {"arguments": {"alternate-exchange": "amq.direct"}}),
        ("DELETE", "queues/V/theirs", None),
        ("DELETE", "queues/V/theirs/contents", None),
        ("POST", "queues/V/theirs/get", get),
        ("POST", "queues/V/theirs/replay", {}),
        ("POST", "queues/V/mine/replay", {}),
        ("POST", "bindings/V/e/amq.direct/q/mine", {}),
        ("POST", "exchanges/V/amq.default/publish", message),
        ("POST", "exchanges/V/amq.topic/publish", message),
        ("POST", "exchanges/V/amq.topic/publish", copied),
    ):
        assert client.send(method, path.replace("V", vhost), body).status_code == 401, path
    assert api.payloads(vhost, "theirs") == ["kept"]


@pytest.mark.parametrize(
    ("address", "is_let_in"),
    [("127.0.0.1", True), ("::1", True), ("::ffff:127.0.0.1", True), ("192.0.2.7", False)],
)
def test_guest_logs_in_from_loopback_only(address, is_let_in):
    guest = User("guest", "")
    context = MagicMock()
    context.broker.core.authenticator.authenticate = lambda _, done: done(guest)
    context.broker.clients.settings = ClientSettings()
    request = make_mocked_request("GET", "/", {"X-Forwarded-For": "127.0.0.1"})
    request = request.clone(remote=address)
    if is_let_in:
        assert asyncio.run(login.log_in(context, request, "guest", b"guest")) is guest
    else:
        with pytest.raises(HttpError, match="only log in via localhost"):
            asyncio.run(login.log_in(context, request, "guest", b"guest"))


def test_a_session_works_on_every_node_until_the_password_changes(shared, api):
    api.add_user("browser", "management")
    first, second = (f"{node.management_url}/api" for node in shared)
    script = {"X-Requested-With": "test"}
    with requests.Session() as browser:
        refused = browser.get(f"{first}/whoami", headers=script)
        assert refused.status_code == 401 and "WWW-Authenticate" not in refused.headers
        credentials = {"username": "browser", "password": "secret"}
        assert "HttpOnly" in browser.post(f"{first}/login", json=credentials).headers["Set-Cookie"]
        assert browser.get(f"{second}/whoami", headers=script).json()["name"] == "browser"
        assert browser.get(f"{second}/whoami").status_code == 401

        ((name, token),) = browser.cookies.items()
        altered = {name: token.replace(b"browser".hex(), b"guest".hex())}
        assert requests.get(f"{first}/whoami", headers=script, cookies=altered).status_code == 401
        api.put("users/browser", password="changed", tags="management")
        assert browser.get(f"{second}/whoami", headers=script).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_another_sites_page_changes_nothing(api, vhost, headers):
    path = f"queues/{vhost}/forged"
    assert api.send("PUT", path, {}, headers=headers).status_code == 403
    assert api.send("PUT", path, {}, headers={"Origin": api.node.management_url}).status_code == 201


def test_the_ui_is_served_without_a_login_under_a_strict_policy(api):
    page = requests.get(api.node.management_url)
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
