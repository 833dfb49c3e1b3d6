import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.logins.slapd import GROUPS, PEOPLE, SERVICE, UNCERTIFIED_ADDRESS, USERS
from tests.support.certificates import Authority

AS_SERVICE = f"auth_ldap.other_bind.user_dn = {SERVICE}\nauth_ldap.other_bind.password = secret"
BY_MAIL = f"""
auth_ldap.user_dn_pattern = ${{username}}@example.org
auth_ldap.dn_lookup_attribute = mail
auth_ldap.dn_lookup_base = {PEOPLE}
auth_ldap.dn_lookup_bind.user_dn = {SERVICE}
auth_ldap.dn_lookup_bind.password = secret
"""
IS_ADMIN = f'{{in_group, "cn=admins,{GROUPS}"}}'
IN_MISSING_GROUP = f'{{in_group, "cn=missing,{GROUPS}"}}'
TAGS = f"auth_ldap.queries.tags = [{{administrator, {IS_ADMIN}}}, {{any, {{constant, true}}}}]"


@pytest.fixture
def ldap(chain, slapd):
    return lambda *lines, **more: chain("ldap", slapd.config(), *lines, **more)


@pytest.mark.parametrize("name", USERS)
def test_a_user_logs_in_whatever_its_name_and_gets_tags_from_groups(ldap, name):
    user = ldap(TAGS).log_in(name, "secret")
    assert (user.name, user.tags) == (name, ("administrator", "any")[name != "alice" :])


@pytest.mark.parametrize("way", ["", BY_MAIL, AS_SERVICE], ids=["pattern", "lookup", "service"])
@pytest.mark.parametrize(
    ("name", "password"),
    [
        ("alice", "wrong"),
        ("alice", ""),
        ("alice", "\0"),
        ("alice", "secret\0more"),
        ("", ""),
        ("", "secret"),
        ("nobody", "secret"),
        ("alice ", "secret"),
        ("alice\0", "secret"),
        ("alice\udcff", "secret"),
        ("ali*", "secret"),
        ("*)(uid=alice", "secret"),
        ("\\61lice", "secret"),
        ("dave,ou=former", "secret"),
        ("${username}", "secret"),
    ],
)
def test_a_bad_name_or_password_is_refused(ldap, way, name, password):
    assert " - ldap: " in ldap(way).refusal(name, password)


def test_a_dn_is_looked_up_before_the_bind_and_must_be_unique(ldap):
    logins = ldap(BY_MAIL, TAGS)
    assert "administrator" in logins.log_in("alice", "secret").tags
    assert logins.log_in("o,neil (*)", "secret").tags == ("any",)
    assert "2 entries" in logins.refusal("carol", "secret")


def test_a_dn_is_looked_up_after_the_bind(ldap):
    lookup = BY_MAIL.partition("auth_ldap.dn_lookup_bind")[0]
    logins = ldap(
        lookup,
        f"auth_ldap.user_bind_pattern = uid=${{ad_user}},{PEOPLE}",
        TAGS,
        "auth_ldap.user_dn_pattern = ${ad_user}@example.org",
    )
    assert "administrator" in logins.log_in("CORP\\alice", "secret").tags


def test_a_certificates_name_needs_a_service_account(ldap):
    assert "needs auth_ldap.other_bind" in ldap(TAGS).refusal("alice", None)
    logins = ldap(AS_SERVICE, TAGS, "auth_ldap.user_dn_pattern = ${username}")
    assert "administrator" in logins.log_in(f"uid=alice,{PEOPLE}", None).tags


@pytest.mark.parametrize(
    ("query", "allowed"),
    [
        (IS_ADMIN, "alice"),
        (f"{{'not', {IS_ADMIN}}}", "bob"),
        (f"{{'not', {IN_MISSING_GROUP}}}", ""),
        (f"{{'or', [{IN_MISSING_GROUP}, {IS_ADMIN}]}}", "alice"),
        (f"{{'and', [{{constant, true}}, {IS_ADMIN}]}}", "alice"),
        (f'{{in_group, "cn=staff,{GROUPS}"}}', ""),
        (f'{{in_group_nested, "CN=Staff, {GROUPS}"}}', "bob"),
        (f'{{in_group_nested, "cn=admins,{GROUPS}", "member", onelevel}}', "alice"),
        (f'{{exists, "cn=vhost-${{vhost}},{GROUPS}"}}', "alice bob"),
        (f'{{exists, "cn=${{name}},{GROUPS}"}}', ""),
        ('{equals, "${name}", "${username}-jobs"}', "bob"),
        ('{equals, {attribute, "${user_dn}", "ou"}, {string, "blue"}}', "alice bob"),
        ('{equals, {attribute, "${user_dn}", "title"}, ""}', ""),
        ('{match, {string, "${name}"}, {string, "^${username}-"}}', "bob"),
        ('{match, {attribute, "${user_dn}", "mail"}, "^a"}', "alice"),
        (
            "{for, [{permission, write, {constant, true}}, {resource, queue, " + IS_ADMIN + "}]}",
            "alice",
        ),
        ('{for, [{name, <<"other">>, {constant, true}}]}', ""),
    ],
)
def test_a_query_decides_who_may_use_a_resource(ldap, query, allowed):
    advanced = f"[{{rabbitmq_auth_backend_ldap, [{{resource_access_query, {query}}}]}}]."
    logins = ldap(advanced=advanced)
    users = [logins.log_in(name, "secret") for name in ("alice", "bob")]
    assert [u.name for u in users if logins.may(u, "read", "bob-jobs")] == allowed.split()


def test_names_stay_text_in_dns_and_patterns(ldap):
    logins = ldap(
        f'auth_ldap.queries.vhost_access = {{exists, "uid=${{vhost}},{PEOPLE}"}}',
        'auth_ldap.queries.topic_access = {match, "${routing_key}", "^${username}$"}',
    )
    user = logins.log_in("o,neil (*)", "secret")
    vhosts = ("o,neil (*)", "dave,ou=former", "${username}", "a\0")
    assert [logins.may_enter(user, vhost) for vhost in vhosts] == [True, False, False, False]
    keys = (b"o,neil (*)", b"o,neil ", b"\xff")
    assert [logins.may_route(user, key) for key in keys] == [True, False, False]


@pytest.mark.parametrize("mode", ["use_ssl", "use_starttls"])
def test_tls_checks_the_servers_certificate_and_name(ldap, slapd, authority, tmp_path, mode):
    port = slapd.tls_port if mode == "use_ssl" else slapd.port

    def over_tls(host, option):
        lines = (f"servers.1 = {host}", f"port = {port}", f"{mode} = true", f"ssl_options.{option}")
        return ldap(*(f"auth_ldap.{line}" for line in lines))

    trusted, other = (f"cacertfile = {a.file}" for a in (authority, Authority(tmp_path / "other")))
    assert over_tls("127.0.0.1", trusted).log_in("alice", "secret").name == "alice"
    assert "ldap" in over_tls("127.0.0.1", other).refusal("alice", "secret")
    assert "ldap" in over_tls("127.0.0.1", "verify = verify_peer").refusal("alice", "secret")
    assert "name" in over_tls(UNCERTIFIED_ADDRESS, trusted).refusal("alice", "secret")
    assert (
        over_tls(UNCERTIFIED_ADDRESS, "verify = verify_none").log_in("alice", "secret").name
        == "alice"
    )


def test_the_next_server_is_tried_and_a_restart_goes_unnoticed(ldap, slapd):
    with socket.socket() as dead:
        dead.bind(("127.0.0.2", slapd.port))
        logins = ldap("auth_ldap.servers.1 = 127.0.0.2", "auth_ldap.servers.2 = 127.0.0.1")
        logins.log_in("alice", "secret")
        slapd.stop()
        slapd.start()
        assert logins.log_in("alice", "secret").name == "alice"


def test_tls_trusts_the_systems_authorities_by_default(ldap, slapd, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    logins = ldap("auth_ldap.use_starttls = true")
    assert logins.log_in("alice", "secret").name == "alice"


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_tls_keeps_to_the_versions_that_are_listed(ldap, authority, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("directory"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        lines = [f"port = {listener.getsockname()[1]}", "use_ssl = true"]
        lines += ["ssl_options.verify = verify_none", f"ssl_options.versions.1 = {version.lower()}"]
        logins = ldap(*(f"auth_ldap.{line}" for line in lines))
        pool.submit(logins.refusal, "alice", "secret")
        with context.wrap_socket(listener.accept()[0], server_side=True) as accepted:
            assert accepted.version() == version


@pytest.mark.parametrize("mode", ["", "use_ssl", "use_starttls"])
def test_a_frozen_server_refuses_logins_and_holds_no_thread(ldap, slapd, mode):
    lines = ["timeout = 500", "connection_pool_size = 1", "ssl_options.verify = verify_none"]
    lines += [f"{mode} = true"] * bool(mode) + [f"port = {slapd.tls_port}"] * (mode == "use_ssl")
    logins = ldap(*(f"auth_ldap.{line}" for line in lines))
    with slapd.frozen():
        # Were the one thread still waiting, the second would not get as far as the server.
        for _ in range(2):
            assert "://127.0.0.1" in logins.refusal("alice", "secret")


def test_rights_that_are_known_outlive_the_server(ldap, slapd):
    query = f'{{in_group, "cn=vhost-${{vhost}},{GROUPS}"}}'
    logins = ldap(f"auth_ldap.queries.vhost_access = {query}")
    early, late = (logins.log_in("bob", "secret") for _ in range(2))
    assert logins.may_enter(early, "/")
    slapd.stop()
    try:
        assert logins.may_enter(early, "/") and logins.may(early, "read", "needs-no-search")
        assert not logins.may_enter(late, "/")
    finally:
        slapd.start()


def test_one_backend_authenticates_and_another_authorises(chain, slapd):
    def split(authn, authz, *lines):
        roles = (f"auth_backends.1.authn = {authn}", f"auth_backends.1.authz = {authz}")
        return chain(None, *roles, slapd.config(), TAGS, *lines)

    logins = split("ldap", "internal")
    alice = logins.log_in("alice", "secret")
    assert alice.tags == ("administrator", "any", "own")
    assert [logins.may(alice, "read", name) for name in ("own-1", "other")] == [True, False]
    assert "invalid credentials" in logins.refusal("bob", "secret")
    assert "refused the bind" in logins.refusal("alice", "internal")

    logins = split("internal", "ldap", AS_SERVICE)
    assert logins.may(logins.log_in("alice", "internal"), "read", "other")
    assert "invalid credentials" in logins.refusal("alice", "secret")
