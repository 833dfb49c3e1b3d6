"""Real clients log in to a cluster through each backend, and the web UI's sessions end."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pika
import pytest
import requests

from tests.logins.slapd import GROUPS
from tests.support.amqp10_wire import dial_amqp10, message, queue_address
from tests.support.audit import audit_lines, await_line
from tests.support.http_api import Api, eventually
from tests.support.login_servers import EVERYTHING, AuthService
from tests.support.messaging import Consumer, await_message, channel_error, connection_error, unique
from tests.support.stream_wire import Code, StreamWire
from warrenmq.testing.nodes import LocalCluster

SCRIPT = {"X-Requested-With": "test"}
# What the servers let each backend's user do: use the vhost "/", and nothing "forbidden".
SCOPES = "rabbitmq.tag:management " + " ".join(
    f"rabbitmq.{right}:%2F/{name}/ok.*"
    for right in ("configure", "write", "read")
    for name in ("ok*", "amq.*")
)
# Cannot be answered without asking the directory.
ASKS = '{exists, "${user_dn}"}'
QUERIES = f"""
auth_ldap.queries.tags = [{{management, {{in_group_nested, "cn=staff,{GROUPS}"}}}}]
auth_ldap.queries.vhost_access = {{in_group, "cn=vhost-${{vhost}},{GROUPS}"}}
auth_ldap.queries.resource_access = {{'and', [{ASKS}, {{match, "${{name}}", "^(ok|amq)"}}]}}
auth_ldap.queries.topic_access = {{'and', [{ASKS}, {{match, "${{routing_key}}", "^ok"}}]}}
"""
BACKENDS = ["oauth2", "ldap", "http"]


@pytest.fixture(scope="module")
def service():
    with AuthService() as server:
        yield server


@pytest.fixture(scope="module")
def cluster(watched, tmp_path_factory, provider, slapd, service):
    chain = "".join(f"auth_backends.{n} = {b}\n" for n, b in enumerate(["internal", *BACKENDS]))
    config = chain + provider.config() + slapd.config() + service.config() + QUERIES
    config += "auth_http.request_timeout = 60000\nhandshake_timeout = 60000"
    folder, plugins = tmp_path_factory.mktemp("logins"), ["rabbitmq_stream"]
    with watched(LocalCluster(folder, ["disc", "ram"], config, plugins=plugins)) as nodes:
        Api(nodes[0]).put("vhosts/forbidden")
        yield nodes


@pytest.fixture
def credentials(provider):
    return {
        "internal": ("guest", "guest"),
        "oauth2": ("app", provider.token(scope=SCOPES)),
        "ldap": ("bob", "secret"),
        "http": ("web-1", "secret"),
    }


def connect(node, name, password, vhost="/"):
    login = pika.PlainCredentials(name, password)
    parameters = pika.ConnectionParameters("127.0.0.1", node.port, vhost, login, stack_timeout=90)
    return pika.BlockingConnection(parameters)


def whoami(node, **options):
    return requests.get(f"{node.management_url}/api/whoami", timeout=90, **options)


def ui_login(node, name, password):
    body = {"username": name, "password": password}
    reply = requests.post(f"{node.management_url}/api/login", json=body, timeout=90)
    assert reply.ok, reply.text
    return reply.cookies.get_dict()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_amqp_client_has_the_rights_that_its_backend_gives(cluster, credentials, backend):
    login, queue = credentials[backend], unique("ok")
    with connect(cluster[0], *login) as sender, connect(cluster[1], *login) as receiver:
        taking, sending = receiver.channel(), sender.channel()
        taking.queue_declare(queue)
        taking.queue_bind(queue, "amq.topic", f"ok.{backend}")
        sending.confirm_delivery()
        sending.basic_publish(
            "amq.topic", f"ok.{backend}", b"1", pika.BasicProperties(user_id=login[0])
        )
        assert await_message(taking, queue).body == b"1"
        denial = f"ACCESS_REFUSED - {{}} in vhost '/' refused for user '{login[0]}'".format
        with channel_error(
            403, denial("write access to topic 'forbidden' in exchange 'amq.topic'")
        ):
            sending.basic_publish("amq.topic", "forbidden", b"2")
        with channel_error(403, denial("configure access to queue 'forbidden'")):
            taking.queue_declare("forbidden")
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match="530"):
        connect(cluster[1], *login, "forbidden")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="403"):
        connect(cluster[1], login[0], login[1][:-4] + "oops")
    assert not any(login[1][:-4] + "oops" in node.log() for node in cluster)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_amqp10_client_has_the_same_rights(cluster, credentials, backend):
    wire, queue = dial_amqp10(cluster[1].port), unique("ok")
    with wire.socket, wire.input:
        request = wire.open("/", *credentials[backend]).begin().manage()
        assert request("PUT", queue_address(queue), {"durable": True})[0] == 201
        wire.publish_all(queue_address(queue), [message(b"1")])
        wire.receiver(queue_address(queue), credit=1)
        assert wire.take().body == b"1"
        forbidden = wire.sender("/exchanges/amq.topic/forbidden")
        wire.transfer(forbidden, message(b"2"))
        assert wire.condition("end") == "amqp:unauthorized-access"


def test_an_amqp10_client_renews_its_token(cluster, provider):
    wire, address = dial_amqp10(cluster[0].port), queue_address(unique("ok"))
    with wire.socket, wire.input:
        request = wire.open("/", "", provider.token(scope="rabbitmq.read:*/*")).begin().manage()
        assert request("PUT", "/auth/tokens", provider.token(scope=SCOPES).encode())[0] == 204
        assert request("PUT", address, {"durable": True})[0] == 201
        request("PUT", "/auth/tokens", provider.token(exp=1).encode(), waits=False)
        assert wire.condition("close") == "amqp:unauthorized-access"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stream_client_has_the_same_rights(cluster, credentials, backend):
    (name, secret), stream = credentials[backend], unique("ok")
    with closing(StreamWire(cluster[1].port_of("rabbitmq_stream"))) as wire:
        assert wire.open("/", name, secret).create(stream) == Code.OK
        assert wire.create("forbidden") == Code.ACCESS_REFUSED
        assert wire.subscribe(0, stream) == wire.authenticate(name, secret) == Code.OK
        wire.fill(stream, b"after the new secret")
        assert wire.bodies(1) == [b"after the new secret"]
        assert wire.delete(stream) == Code.OK
        assert wire.authenticate(name, secret[:-4] + "oops") == Code.AUTHENTICATION_FAILURE
    assert secret[:-4] + "oops" not in cluster[1].log()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_http_api_gives_the_same_rights(cluster, credentials, backend):
    api, queue = Api(cluster[1], credentials[backend]), unique("ok")
    name = credentials[backend][0]
    assert api.get("whoami") == {"name": name, "tags": ["management"], "is_internal_user": False}
    assert [vhost["name"] for vhost in api.get("vhosts")] == ["/"]
    api.put(f"queues/%2F/{queue}")
    api.post(f"bindings/%2F/e/amq.topic/q/{queue}", routing_key="ok.api")
    assert api.publish("%2F", queue, "1") == {"routed": True}
    assert api.payloads("%2F", queue) == ["1"]
    for method, path in (
        ("PUT", "queues/%2F/forbidden"),
        ("GET", "queues/forbidden"),
        ("GET", "users"),
    ):
        assert api.send(method, path, {}).json()["error"] == "not_authorised"
    assert whoami(cluster[0], auth=(name, "")).json()["error"] == "not_authorized"


def test_a_bearer_token_opens_the_http_api(cluster, provider):
    def bearing(**claims):
        token = provider.token(scope="rabbitmq.tag:administrator", **claims)
        return {"Authorization": f"bearer {token}"}

    assert whoami(cluster[1], headers=bearing(padding="x" * 20_000)).json()["name"] == "app"
    assert whoami(cluster[1], headers=bearing(exp=1)).status_code == 401
    url = f"{cluster[0].management_url}/api/vhosts/made-with-a-token"
    assert requests.put(url, headers=bearing()).status_code == 201
    assert requests.delete(url, headers=bearing()).status_code == 204


def test_a_token_that_is_sent_as_the_name_is_not_logged(cluster, provider):
    node, token = cluster[0], provider.token(sub="misplaced")
    assert whoami(node, auth=(token, "x")).status_code == 401
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(node, token, "x")
    for via in ("http", "amqp"):
        await_line(node, "user.authentication.failure", by="(a token)", via=via)
    assert token[:80] not in node.log()


def test_a_login_that_outlasts_the_handshake_is_refused_and_audited(start_cluster, service):
    config = "auth_backends.1 = http\nauth_http.request_timeout = 60000\nhandshake_timeout = 1500\n"
    (node,) = start_cluster(1, config + service.config())
    with service.silent(), pytest.raises(pika.exceptions.ProbableAuthenticationError, match="403"):
        connect(node, "web-slow", "secret")
    line = await_line(node, "user.authentication.failure", by="web-slow")
    assert "no backend answered within 1500 ms" in line["reason"]


def test_a_long_token_fits_in_the_handshake(cluster, provider):
    with connect(cluster[0], "", provider.token(padding="x" * 20_000)) as connection:
        assert connection.channel().queue_declare("", exclusive=True).method.queue


def test_a_connection_ends_with_its_token_unless_that_is_renewed(cluster, provider):
    brief = provider.token(exp=time.time() + 5, scope="rabbitmq.read:*/*")
    with connect(cluster[0], "", brief) as renewed:
        renewed.update_secret(provider.token(), "renewal")
        expiring = connect(cluster[0], "", brief)
        with connection_error(320, "CONNECTION_FORCED - credential expired"):
            expiring.sleep(60)
        assert renewed.channel().queue_declare("", exclusive=True).method.queue


@pytest.mark.parametrize("first", [{}, {"exp": None}], ids=["expiring", "lasting"])
@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"exp": 1}, "New secret was refused by one of the backends"),
        ({"sub": "other"}, "New secret was refused by one of the backends"),
        ({"scope": "rabbitmq.read:x/*"}, "access to vhost '/' refused for user 'app'"),
    ],
)
def test_a_bad_new_token_closes_the_connection(cluster, provider, first, claims, reason):
    connection = connect(cluster[1], "", provider.token(**first))
    with connection_error(530, f"NOT_ALLOWED - {reason}"):
        connection.update_secret(provider.token(**claims), "renewal")


def test_a_new_token_cancels_the_consumers_that_it_does_not_cover(cluster, provider):
    with connect(cluster[1], "", provider.token()) as connection:
        channel, cancelled = connection.channel(), []
        channel.add_on_cancel_callback(cancelled.append)
        channel.basic_consume(channel.queue_declare(unique("ok")).method.queue, print)
        connection.update_secret(provider.token(scope="rabbitmq.read:*/other"), "renewal")
        eventually(lambda: connection.process_data_events() or cancelled)


def test_a_change_of_permissions_leaves_other_backends_clients_alone(cluster, credentials):
    api = Api(cluster[0])
    api.add_user("passing", "management")
    with connect(cluster[0], *credentials["ldap"]) as connection:
        channel, queue = connection.channel(), unique("ok")
        channel.queue_declare(queue)
        consumer = Consumer(channel, queue)
        assert api.send("DELETE", "users/passing", {}).ok
        channel.basic_publish("", queue, b"1")
        eventually(lambda: connection.process_data_events() or consumer.arrived)


def test_a_silent_backend_delays_only_those_who_need_it(cluster, credentials, service):
    queue = unique("ok")
    with connect(cluster[0], *credentials["http"]) as known, ThreadPoolExecutor() as pool:
        channel = known.channel()
        channel.queue_declare(queue)
        channel.basic_publish("", queue, b"1")
        await_message(channel, queue)
        with service.silent():
            waiting = pool.submit(connect, cluster[0], "web-late", "secret")
            eventually(lambda: service.asked("/user")[-1]["username"] == "web-late")
            channel.basic_publish("", queue, b"2")
            assert await_message(channel, queue).body == b"2"
            for backend in ("internal", "oauth2", "ldap"):
                connect(cluster[0], *credentials[backend]).close()
            assert not waiting.done()
        waiting.result().close()


@pytest.mark.parametrize("backend", ["internal", *BACKENDS])
def test_logging_out_ends_that_session_on_every_node(cluster, credentials, backend):
    ended, other = (ui_login(cluster[0], *credentials[backend]) for _ in range(2))
    assert (
        whoami(cluster[1], headers=SCRIPT, cookies=ended).json()["name"] == credentials[backend][0]
    )
    assert requests.delete(f"{cluster[1].management_url}/api/login", cookies=ended).ok
    for node in cluster:
        assert whoami(node, headers=SCRIPT, cookies=ended).status_code == 401
        assert whoami(node, headers=SCRIPT, cookies=other).ok


def test_a_session_ends_when_its_backend_no_longer_takes_the_password(cluster, service):
    cookies = ui_login(cluster[0], "web-1", "secret")
    service.reply = (200, {}, "deny")
    try:
        assert [whoami(n, headers=SCRIPT, cookies=cookies).status_code for n in cluster] == [
            401
        ] * 2
    finally:
        service.reply = None


def test_a_token_with_an_internal_users_name_gets_nothing_of_that_user(cluster, provider):
    cookies = ui_login(cluster[0], "", provider.token(sub="guest", scope="rabbitmq.tag:management"))
    seen = whoami(cluster[1], headers=SCRIPT, cookies=cookies).json()
    assert seen == {"name": "guest", "tags": ["management"], "is_internal_user": False}


def test_a_token_too_long_for_one_cookie_takes_several(cluster, provider):
    token = provider.token(
        scope=f"rabbitmq.tag:management {EVERYTHING}", padding=os.urandom(5000).hex()
    )
    cookies = ui_login(cluster[0], "", token)
    assert len(cookies) > 1 and all(len(name + value) < 4096 for name, value in cookies.items())
    assert whoami(cluster[1], headers=SCRIPT, cookies=cookies).json()["name"] == "app"


def test_a_posted_token_opens_no_session_unless_that_is_configured(cluster, credentials):
    form = {"access_token": credentials["oauth2"][1]}
    reply = requests.post(f"{cluster[0].management_url}/login", form, allow_redirects=False)
    assert not reply.ok and not reply.cookies


def test_warrenctl_checks_a_password_with_the_whole_chain(cluster):
    results = (cluster[1].run_ctl("authenticate_user", "bob", p) for p in ("secret", "no"))
    assert [result.returncode for result in results] == [0, 65]


def test_a_logout_outlasts_a_restart(cluster):
    ended, other = (ui_login(cluster[0], "bob", "secret") for _ in range(2))
    assert requests.delete(f"{cluster[0].management_url}/api/login", cookies=ended).ok
    cluster[0].ctl("stop_app")
    cluster[0].ctl("start_app")
    assert whoami(cluster[0], headers=SCRIPT, cookies=ended).status_code == 401
    assert whoami(cluster[0], headers=SCRIPT, cookies=other).ok


def test_a_session_counts_only_where_its_login_would(cluster, credentials):
    sessions = [ui_login(cluster[0], *credentials[each]) for each in ("internal", "ldap")]
    strict = cluster.add_node(ram=True, config="auth_backends.0 = ldap")
    assert [whoami(strict, headers=SCRIPT, cookies=c).status_code for c in sessions] == [401, 200]


@pytest.mark.parametrize("backend", ["internal", *BACKENDS])
def test_each_backends_refusals_and_changes_are_audited(cluster, credentials, backend):
    node, (name, secret), queue = cluster[0], credentials[backend], unique("ok")
    wrong, before = f"{secret[:-5]}wrong", len(audit_lines(node, "user.authentication.failure"))
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(node, name, wrong)
    assert whoami(node, auth=(name, wrong)).status_code == 401
    refusals = audit_lines(node, "user.authentication.failure")[before:]
    assert [(line["by"], line["via"]) for line in refusals] == [(name, "amqp"), (name, "http")]
    assert wrong not in str(refusals)
    with connect(node, name, secret) as connection:
        connection.channel().queue_declare(queue, durable=True)
    user = whoami(node, auth=(name, secret)).json()["name"]
    assert await_line(node, "queue.created", name=queue)["by"] == user
