import ssl

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ProbableAuthenticationError

from tests.support.brokers import VHOST
from tests.support.certificates import Authority
from tests.support.messaging import drain, get, publish, unique

EXTERNAL = pika.credentials.ExternalCredentials()


@pytest.fixture
def connect_securely(own_broker, connect):
    def connect_securely(certificate=None, version=ssl.TLSVersion.TLSv1_3, **settings):
        context = own_broker.authority.client_context(certificate)
        context.minimum_version = context.maximum_version = version
        options = pika.SSLOptions(context, "localhost")
        return connect(port=own_broker.tls_port, ssl_options=options, **settings)

    return connect_securely


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_password_login_over_tls(connect_securely, queue, version):
    channel, body = connect_securely(version=version).channel(), bytes(range(256)) * 2000
    publish(channel, queue, body)
    assert drain(channel, queue) == [body]


def test_external_logs_in_as_the_certificates_common_name(own_broker, connect_securely, queue):
    user = unique("device")
    own_broker.ctl("add_user", user, "unused")
    own_broker.ctl("set_permissions", "-p", VHOST, user, ".*", ".*", ".*")
    channel = connect_securely(own_broker.authority.issue(user), credentials=EXTERNAL).channel()
    publish(channel, queue, b"signed", user_id=user)
    assert get(channel, queue).properties.user_id == user


def test_external_refuses_a_name_that_is_no_user(own_broker, connect_securely):
    with pytest.raises(ProbableAuthenticationError, match="mechanism EXTERNAL"):
        connect_securely(own_broker.authority.issue("stranger"), credentials=EXTERNAL)


def test_external_needs_a_certificate(connect_securely):
    with pytest.raises(AMQPConnectionError):
        connect_securely(credentials=EXTERNAL)


def test_external_is_not_offered_without_tls(own_broker, dial):
    assert b"EXTERNAL" not in dial().greet().mechanisms


def test_a_certificate_from_another_authority_is_refused(own_broker, connect_securely, tmp_path):
    forged = Authority(tmp_path / "other").issue(own_broker.user)
    with pytest.raises((AMQPConnectionError, ssl.SSLError)):
        connect_securely(forged, credentials=EXTERNAL)


def test_plain_amqp_on_the_tls_port_is_refused(own_broker, connect, connect_securely):
    with pytest.raises(AMQPConnectionError):
        connect(port=own_broker.tls_port)
    assert connect_securely().is_open
