"""Clients over TLS, and logging in with a certificate."""

import asyncio
import ssl

import aio_pika
import amqp
import pika
import pytest
from pika.exceptions import AMQPConnectionError, ProbableAuthenticationError

from tests.support.certificates import Authority
from tests.support.messaging import Consumer, bodies, eventually, get, publish
from warrenmq.testing.ports import free_port

EXTERNAL = pika.credentials.ExternalCredentials()
REFUSED = (AMQPConnectionError, ssl.SSLError)


class SecureNode:
    def __init__(self, cluster, authority, settings):
        self.authority = authority
        self.port = free_port()
        certificate, key = authority.issue("server")
        settings = {
            "listeners.ssl.default": f"127.0.0.1:{self.port}",
            "ssl_options.cacertfile": authority.file,
            "ssl_options.certfile": certificate,
            "ssl_options.keyfile": key,
            "ssl_options.verify": "verify_peer",
            "auth_mechanisms.1": "PLAIN",
            "auth_mechanisms.2": "EXTERNAL",
        } | settings
        self.node = cluster.add_node(config="".join(f"{k} = {v}\n" for k, v in settings.items()))

    def add_user(self, name):
        self.node.ctl("add_user", name, "unused")
        self.node.ctl("set_permissions", name, ".*", ".*", ".*")

    def connect(self, certificate=None, context=None, **parameters):
        options = pika.SSLOptions(
            context or self.authority.client_context(certificate), "localhost"
        )
        return pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", self.port, ssl_options=options, **parameters)
        )


@pytest.fixture
def start_secure(start_cluster, tmp_path):
    def start(settings, cluster=None):
        cluster = start_cluster(0) if cluster is None else cluster
        return SecureNode(cluster, Authority(tmp_path / "authority"), settings)

    return start


def test_three_libraries_publish_over_tls_to_a_queue_on_another_node(start_cluster, start_secure):
    cluster = start_cluster(1)
    secure = start_secure({"ssl_options.fail_if_no_peer_cert": "false"}, cluster)
    context, large = secure.authority.client_context(), bytes(range(251)) * 20_000

    async def publish_with_aio_pika():
        url = f"amqps://guest:guest@localhost:{secure.port}/"
        async with await aio_pika.connect(url, ssl_context=context) as connection:
            channel = await connection.channel()
            await channel.default_exchange.publish(aio_pika.Message(b"aio-pika"), "inbox")

    with pika.BlockingConnection(pika.URLParameters(cluster[0].url)) as plain:
        plain.channel().queue_declare("inbox")
    asyncio.run(publish_with_aio_pika())
    trust = {"ca_certs": str(secure.authority.file), "server_hostname": "localhost"}
    with amqp.Connection(f"127.0.0.1:{secure.port}", ssl=trust) as connection:
        connection.channel().basic_publish(amqp.Message(b"py-amqp"), routing_key="inbox")
    with secure.connect() as connection:
        channel = connection.channel()
        publish(channel, "inbox", large, large)
        received = Consumer(channel, "inbox").take(4)
    assert bodies(received) == [b"aio-pika", b"py-amqp", large, large]


@pytest.mark.parametrize(
    ("login_from", "user"),
    [
        ("distinguished_name", "CN=sensor"),
        ("common_name", "sensor"),
        ("subject_alternative_name", "localhost"),
    ],
)
def test_external_takes_the_user_from_the_chosen_part(start_secure, login_from, user):
    secure = start_secure({"ssl_cert_login_from": login_from})
    certificate = secure.authority.issue("sensor")
    with pytest.raises(ProbableAuthenticationError, match="mechanism EXTERNAL"):
        secure.connect(certificate, credentials=EXTERNAL)
    assert f"EXTERNAL login refused: user '{user}'" in secure.node.log()

    secure.add_user(user)
    with secure.connect(certificate, credentials=EXTERNAL) as connection:
        channel = connection.channel()
        channel.queue_declare("readings")
        publish(channel, "readings", b"21.5", user_id=user)
        assert get(channel, "readings").properties.user_id == user


def test_a_required_certificate_must_come_from_the_authority(start_secure, tmp_path):
    secure = start_secure({"ssl_options.fail_if_no_peer_cert": "true"})
    for certificate in (None, Authority(tmp_path / "other").issue("guest")):
        with pytest.raises(REFUSED):
            secure.connect(certificate)
    with secure.connect(secure.authority.issue("anyone")) as connection:
        assert connection.channel().is_open


def test_a_certificate_that_is_not_verified_logs_nobody_in(start_secure):
    secure = start_secure(
        {"ssl_options.verify": "verify_none", "ssl_cert_login_from": "common_name"}
    )
    with pytest.raises(AMQPConnectionError):
        secure.connect(secure.authority.issue("guest"), credentials=EXTERNAL)
    with secure.connect() as connection:
        assert connection.channel().is_open


def test_only_the_configured_versions_are_spoken(start_secure):
    secure = start_secure(
        {"ssl_options.verify": "verify_none", "ssl_options.versions.1": "tlsv1.3"}
    )
    old = secure.authority.client_context()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(REFUSED):
        secure.connect(context=old)
    with secure.connect(client_properties={"connection_name": "modern"}):
        eventually(lambda: "name 'modern'" in secure.node.log(), "the connection to be logged")
