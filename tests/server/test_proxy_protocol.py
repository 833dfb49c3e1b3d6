"""Clients behind a load balancer that sends the PROXY header."""

import socket
import struct
from contextlib import closing, suppress
from ipaddress import ip_address
from types import SimpleNamespace

import amqp
import pytest
from amqp.transport import SSLTransport, TCPTransport

from tests.support.certificates import Authority
from tests.support.http_api import Api, eventually
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

V1 = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5672\r\n"


def v2(command, family, content):
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack("!BBH", command, family, len(content)) + content


def addresses(client, server):
    return ip_address(client).packed + ip_address(server).packed + struct.pack("!HH", 4000, 5672)


@pytest.fixture(scope="module")
def site(watched, tmp_path_factory):
    folder, tls_port = tmp_path_factory.mktemp("proxied"), free_port()
    authority = Authority(folder / "tls")
    certificate, key = authority.issue("server")
    config = f"""
        proxy_protocol = true
        listeners.ssl.default = 127.0.0.1:{tls_port}
        ssl_options.certfile = {certificate}
        ssl_options.keyfile = {key}
    """
    with watched(LocalCluster(folder, 1, config)) as (node,):
        Api(node).add_user("ann", "", "%2F")
        yield SimpleNamespace(node=node, tls_port=tls_port, authority=authority)


def connect(site, header, user=("ann", "secret"), secure=False):
    """A real client, whose socket first carries `header`, in two pieces."""

    class Prefaced(SSLTransport if secure else TCPTransport):
        def _setup_transport(self):
            self.sock.sendall(header[:9])
            self.sock.sendall(header[9:])
            super()._setup_transport()

    port = site.tls_port if secure else site.node.port
    options = secure and {"ca_certs": str(site.authority.file), "server_hostname": "localhost"}
    connection = amqp.Connection(f"127.0.0.1:{port}", *user, ssl=options)
    connection.Transport = lambda host, timeout, ssl, *_, **__: Prefaced(host, timeout, ssl=ssl)
    connection.connect()
    return closing(connection)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize(
    ("header", "peer"),
    [
        (V1, "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 5672\r\n", "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
        (v2(0x21, 0x11, addresses("192.0.2.8", "192.0.2.1") + b"\x04\0\x01\0"), "192.0.2.8"),
        (v2(0x21, 0x21, addresses("2001:db8::8", "2001:db8::1")), "2001:db8::8"),
        (v2(0x20, 0, b""), "127.0.0.1"),
    ],
    ids=["v1", "v1-ipv6", "v1-unknown", "v2", "v2-ipv6", "v2-local"],
)
def test_a_connection_is_listed_under_its_clients_address(site, header, peer, secure):
    def listed():
        return [(row["peer_host"], row["ssl"]) for row in Api(site.node).get("connections")]

    with connect(site, header, secure=secure):
        eventually(lambda: listed() == [(peer, secure)])


def test_a_local_balancer_does_not_make_guest_local(site):
    with pytest.raises(amqp.AccessRefused):
        connect(site, V1, ("guest", "guest"))


@pytest.mark.parametrize(
    "header",
    [
        b"AMQP\0\0\x09\x01",
        b"PROXY TCP4 192.0.2.7 ::1 4000 5672\r\n",
        b"PROXY TCP4 192.0.2.7 192.0.2.1 70000 5672\r\n",
        b"PROXY \xff\r\n",
        b"PROXY " + b"x" * 200,
        v2(0x21, 0x11, b"short"),
        v2(0x31, 0x11, bytes(12)),
        v2(0x21, 0x11, bytes(5000)),
    ],
    ids=range(8),
)
def test_a_bad_header_closes_its_connection_and_is_logged(site, header):
    logged = site.node.log().count("PROXY header")
    with socket.create_connection(("127.0.0.1", site.node.port), timeout=30) as client:
        client.sendall(header)
        with suppress(ConnectionResetError):
            assert client.recv(1) == b""
    eventually(lambda: site.node.log().count("PROXY header") == logged + 1)


def test_a_header_that_never_ends_is_given_up(start_cluster):
    (node,) = start_cluster(1, "proxy_protocol = true\nhandshake_timeout = 200")
    with socket.create_connection(("127.0.0.1", node.port), timeout=30) as client:
        client.sendall(V1[:20])
        assert client.recv(1) == b""
