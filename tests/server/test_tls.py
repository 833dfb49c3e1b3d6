"""Whom a TLS listener lets in, under which name, and with which certificate."""

import shutil
import socket
import ssl
from types import SimpleNamespace

import pika
import pytest
from cryptography import x509
from pika.exceptions import AMQPConnectionError

from tests.support.certificates import Authority
from tests.support.configured import installed, node_from, settings_from
from tests.support.http_api import Api, eventually, quoted
from warrenmq.server.certificates import distinguished_name
from warrenmq.server.errors import NodeError
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

CIPHER = "ECDHE-ECDSA-AES128-GCM-SHA256"
EMAIL = "1.2.840.113549.1.9.1"
REFUSED = (AMQPConnectionError, OSError)


def tls_keys(prefix, authority, **more):
    certificate, key = authority.folder / "server.pem", authority.folder / "server.key"
    settings = {"certfile": certificate, "keyfile": key, "cacertfile": authority.file, **more}
    return "".join(f"{prefix}.{name} = {value}\n" for name, value in settings.items())


@pytest.fixture(scope="module")
def site(watched, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority, crls, port, https_port = Authority(folder / "root"), folder, free_port(), free_port()
    authority.issue("server")
    middle = Authority(folder / "middle", authority)
    low = Authority(folder / "low", middle)
    for each in (authority, middle, low):
        (crls / f"{each.folder.name}.r0").write_bytes(each.revocation_list())
    checks = {"crl_check": "peer", "crl_sources.1": "dir", "crl_sources.1.path": crls, "depth": 1}
    ciphers = {"ciphers.1": CIPHER, "ciphers.2": "TLS_AES_256_GCM_SHA384"}
    config = (
        f"listeners.ssl.default = 127.0.0.1:{port}\nauth_mechanisms.1 = EXTERNAL\n"
        + tls_keys("ssl_options", authority, verify="verify_peer", **checks, **ciphers)
        + tls_keys("management.ssl", authority, port=https_port, honor_cipher_order="true")
    )
    with watched(LocalCluster(folder / "nodes", 0)) as cluster:
        node = node_from(cluster, {"rabbitmq.conf": config})
        plain = {"conf.d/http.conf": f"management.tcp.port = {node.management_port}"}
        installed(cluster.folder, plain)
        node.start()
        assert "is not used" not in node.log()
        yield SimpleNamespace(
            api=Api(node),
            node=node,
            authority=authority,
            middle=middle,
            low=low,
            crls=crls,
            port=port,
            https_port=https_port,
        )


def add_user(site, name):
    site.api.add_user(quoted(name), "", "%2F")


def holder(site, name, authority=None):
    """The certificate of a new user."""
    add_user(site, f"CN={name}")
    return (authority or site.authority).issue(name)


def connect(site, certificate, cipher=None):
    context = site.authority.client_context(certificate)
    if cipher:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(cipher)
    return pika.BlockingConnection(
        pika.ConnectionParameters(
            "127.0.0.1",
            site.port,
            credentials=pika.credentials.ExternalCredentials(),
            ssl_options=pika.SSLOptions(context, "localhost"),
        )
    )


def is_let_in(site, certificate, cipher=None):
    try:
        connect(site, certificate, cipher).close()
    except REFUSED:
        return False
    return True


def test_verify_peer_alone_refuses_a_client_without_a_certificate(site):
    assert not is_let_in(site, None)
    # By TLS, and not for want of a way to log in.
    eventually(lambda: "PEER_DID_NOT_RETURN_A_CERTIFICATE" in site.node.log())


def test_only_the_listed_ciphers_are_used(site):
    certificate = holder(site, "picky")
    assert is_let_in(site, certificate, CIPHER)
    assert not is_let_in(site, certificate, "ECDHE-ECDSA-AES256-GCM-SHA384")


def test_depth_bounds_the_chain(site):
    assert is_let_in(site, holder(site, "near", site.middle))
    assert not is_let_in(site, holder(site, "far", site.low))


def test_a_revocation_counts_without_a_restart(site):
    kept, revoked = holder(site, "kept"), holder(site, "revoked")
    assert is_let_in(site, revoked)
    (site.crls / "root.r0").write_bytes(site.authority.revocation_list(revoked[0]))
    eventually(lambda: not is_let_in(site, revoked))
    assert is_let_in(site, kept)


def test_a_new_certificate_is_served_once_its_key_fits_and_connections_stay(site):
    def served():
        context, found = site.authority.client_context(client), set()
        for port in (site.port, site.https_port):
            plain = socket.create_connection(("127.0.0.1", port))
            with context.wrap_socket(plain, server_hostname="localhost") as secure:
                found.add(secure.getpeercert()["subject"][0][0][1])
        return found

    client = holder(site, "steady")
    certificate, key = site.authority.issue("renewed")
    with connect(site, client) as connection:
        shutil.copy(certificate, site.authority.folder / "server.pem")
        eventually(lambda: "the former files stay in use" in site.node.log())
        assert served() == {"server"}
        shutil.copy(key, site.authority.folder / "server.key")
        eventually(lambda: served() == {"renewed"})
        assert connection.channel().is_open


@pytest.mark.parametrize(
    ("subject", "user"),
    [
        (f"{EMAIL}=zoe@example.org,CN=Zoë", r"EMAILADDRESS=zoe@example.org,CN=Zo\C3\AB"),
        # As release 0.1.0 spelled it.
        (f"{EMAIL}=rene@example.org,CN=René", f"{EMAIL}=rene@example.org,CN=René"),
    ],
)
def test_external_finds_its_user_under_either_spelling(site, subject, user):
    certificate = site.authority.issue("named", subject)
    assert not is_let_in(site, certificate)
    add_user(site, user)
    assert is_let_in(site, certificate)


# What RabbitMQ 3.13.7 and 4.2.5 make of each.
@pytest.mark.parametrize(
    ("subject", "spelled"),
    [
        ("CN=Müller,L=東京", r"CN=M\C3\BCller,L=\E6\9D\B1\E4\BA\AC"),
        (r"CN=\#a\, b\+c~=\ ,O=\"x\"\;\<\>\\", r"CN=\#a\, b\+c\7E=\ ,O=\"x\"\;\<\>\\"),
        ("CN=ann+UID=7,DC=example,DC=org", "CN=ann+UID=7,DC=example,DC=org"),
        ("2.5.4.5=42,2.5.4.4=Lee,STREET=Main 1", "SERIALNUMBER=42,SN=Lee,2.5.4.9=Main 1"),
    ],
)
def test_a_name_is_spelled_as_rabbitmq_spells_it(subject, spelled):
    assert distinguished_name(x509.Name.from_rfc4514_string(subject)) == spelled


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"crl_check": "true"}, "crl_check: there is no PEM CRL"),
        ({"crl_sources.1": "http"}, "CRLs are not fetched"),
        ({"ciphers.1": "ALL"}, "OpenSSL has none of the ciphers"),
        ({"ciphers.1": CIPHER, "versions.1": "tlsv1.3"}, "none of the ciphers is for"),
        ({"ciphers.1": "TLS_AES_128_GCM_SHA256"}, "must include TLS_AES_256_GCM_SHA384"),
        ({"psk_identity": "a"}, "psk_identity is not supported"),
        ({"password": "encrypted:abc"}, "password: the value is encrypted"),
    ],
)
def test_a_check_that_cannot_be_made_stops_the_start(tmp_path, settings, problem):
    authority = Authority(tmp_path / "tls")
    authority.issue("server")
    config = "listeners.ssl.1 = 5671\n" + tls_keys("ssl_options", authority, **settings)
    with pytest.raises(NodeError, match=problem):
        settings_from(tmp_path, {"rabbitmq.conf": config})
