"""STOMP on real nodes: a failover, the login backends, proxies, and what operators see."""

import asyncio
import time
from base64 import b64encode
from contextlib import ExitStack

import pytest
from websockets.asyncio.client import connect

from tests.support.certificates import Authority
from tests.support.http_api import Api
from tests.support.login_servers import AuthService, IdentityProvider
from tests.support.messaging import PATIENCE_S, bodies, numbered
from tests.support.stomp_wire import StompWire, frame
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import reserve_port

PROXY_HEADER = b"PROXY TCP4 127.0.0.7 127.0.0.8 40000 61613\r\n"


@pytest.mark.warrenmq_plugins("rabbitmq_stomp")
def test_a_failover_costs_clients_of_other_nodes_a_pause(warrenmq_cluster):
    leader, first, second = (node.port_of("rabbitmq_stomp") for node in warrenmq_cluster)
    jobs = {"destination": "/amq/queue/jobs", "persistent": "true"}
    with StompWire(leader) as home, StompWire(first) as sender, StompWire(second) as worker:
        home.open().send("/queue/jobs", b"held", x_queue_type="quorum")
        worker.open().subscribe(jobs["destination"], ack="client")
        assert worker.message().body == b"held"
        sender.open()
        for number, body in enumerate(numbered(200)):
            sender.write("SEND", body, receipt=number, **jobs)
            if number == 100:
                warrenmq_cluster[0].kill()
        assert [int(sender.read().headers["receipt-id"]) for _ in range(200)] == list(range(200))
        messages = worker.take(200)
        assert bodies(messages) == numbered(200)
        worker.settle(messages[-1])
        worker.disconnect()
        sender.send(jobs["destination"], b"last")
        assert sender.subscribe(jobs["destination"]).message().body == b"last"


@pytest.fixture(scope="module")
def site(tmp_path_factory, watched):
    """A node behind a proxy, with three login backends."""
    folder = tmp_path_factory.mktemp("stomp")
    authority = Authority(folder / "tls")
    certificate, key = authority.issue("server")
    with ExitStack() as stack:
        service = stack.enter_context(AuthService())
        provider = stack.enter_context(IdentityProvider(authority))
        secure_port = reserve_port(stack)
        config = f"""
            auth_backends.1 = internal
            auth_backends.2 = oauth2
            auth_backends.3 = http
            stomp.proxy_protocol = true
            stomp.default_user = web-default
            stomp.default_pass = secret
            web_stomp.use_http_auth = true
            web_stomp.ws_frame = binary
            web_stomp.ws_path = /stomp
            web_stomp.ssl.port = {secure_port}
            web_stomp.ssl.certfile = {certificate}
            web_stomp.ssl.keyfile = {key}
            {service.config()}
            {provider.config()}
        """
        cluster = LocalCluster(folder / "nodes", 1, config, plugins=["rabbitmq_web_stomp"])
        node = stack.enter_context(watched(cluster))[0]
        yield node, provider, secure_port


@pytest.fixture
def dial(site):
    with ExitStack() as stack:

        def dial():
            wire = stack.enter_context(StompWire(site[0].port_of("rabbitmq_stomp")))
            wire.socket.sendall(PROXY_HEADER)
            return wire

        yield dial


def test_a_backend_is_asked_at_each_step_of_a_frame(dial):
    client = dial().open(login="web-ada", passcode="secret").subscribe("/topic/asked.#")
    client.send("/topic/asked.a", b"one", reply_to="/temp-queue/answers")
    client.send("/queue/asked", b"two")
    client.call("BEGIN", transaction="t")
    client.write("SEND", b"three", destination="/topic/asked.b", transaction="t")
    client.call("COMMIT", transaction="t")
    assert bodies(client.take(2)) == [b"one", b"three"]
    assert client.subscribe("/queue/asked", id="queue").message().body == b"two"
    assert client.refused("SEND", destination="/topic/forbidden")[0] == "access_refused"


def test_a_connection_ends_with_its_token(site, dial):
    _, provider, _ = site
    lasting = dial().open(login="", passcode=provider.token())
    # On a busy machine, a token may have expired by the time it is looked at.
    for seconds in (2, 4, 8, 16):
        client, token = dial(), provider.token(exp=int(time.time()) + seconds)
        if client.log_in(login="", passcode=token).command == "CONNECTED":
            break
    assert client.read().error == ("connection_forced", "CONNECTION_FORCED - credential expired")
    lasting.round_trip()


def test_a_websocket_logs_in_by_its_upgrade_request(site):
    _, provider, port = site

    # The library's threaded client would read and write one TLS socket at the same time.
    async def exchange(headers):
        tls = provider.authority.client_context()
        url = f"wss://localhost:{port}/stomp"
        options = {"additional_headers": headers, "proxy": None, "open_timeout": PATIENCE_S}
        async with connect(url, ssl=tls, **options) as socket:
            await socket.send(frame("CONNECT", login="ignored", passcode="ignored"))
            return await asyncio.wait_for(socket.recv(), PATIENCE_S)

    def answer_to(**headers):
        return asyncio.run(exchange(headers))

    def basic(text):
        return f"Basic {b64encode(text).decode()}"

    assert answer_to(Authorization=basic(b"guest:guest")).startswith(b"CONNECTED")
    assert b"refused for user 'guest'" in answer_to(Authorization=basic(b"guest:wrong"))
    assert answer_to(Authorization="Basic ???").startswith(b"ERROR")
    assert answer_to().startswith(b"CONNECTED")


def test_what_operators_see(site, dial):
    node, api = site[0], Api(site[0])
    client = dial().open(login="web-listed", passcode="secret")
    client.subscribe("/queue/listed", id="<b>", ack="client", prefetch_count=1)
    client.send("/queue/listed", b"one", b"two")
    client.message()

    columns = ("auth_login", "session_id", "conn_name", "version", "auth_mechanism")
    assert {
        "auth_login": "web-listed",
        "session_id": client.connected.headers["session"],
        "conn_name": "127.0.0.7:40000 -> 127.0.0.8:61613",
        "version": "1.2",
        "auth_mechanism": "stomp_headers",
    } in node.ctl_json("list_stomp_connections", *columns)
    listeners = {each["protocol"] for each in api.get("overview")["listeners"]}
    assert listeners >= {"stomp", "http/web-stomp", "https/web-stomp"}
