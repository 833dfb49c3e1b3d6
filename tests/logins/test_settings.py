import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.logins.in_process import configured
from warrenmq.server.errors import NodeError

OAUTH = """auth_backends.1 = oauth2
auth_oauth2.resource_server_id = rabbitmq
auth_oauth2.issuer = https://localhost
"""
LDAP = "auth_backends.1 = ldap\nauth_ldap.servers.1 = localhost\n"
HTTP = "auth_backends.1 = http\nauth_http.user_path = http://localhost/user\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("auth_backends.1 = amqp", "is not one of"),
        ("auth_backends.first = internal", "expected auth_backends.N"),
        ("auth_backends.1 = http\nauth_backends.1.authz = internal", "give either"),
        ("auth_backends.1 = cache\nauth_cache.cached_backend.authn = cache", "its own backend"),
        ("auth_backends.1 = cache\nauth_cache.cache_module = mine", "is not one of"),
        ("auth_backends.1 = oauth2", "resource_server_id is not set"),
        (OAUTH.rpartition("auth_oauth2")[0], "nothing can verify"),
        (OAUTH + "auth_oauth2.jwks_url = http://localhost", "begins with https://"),
        (OAUTH + "auth_oauth2.algorithms.1 = none", "is not one of"),
        (OAUTH + f"auth_oauth2.signing_keys.a = {__file__}", "expected a public key"),
        (OAUTH + "auth_oauth2.default_oauth_provider = other", "no such provider"),
        (OAUTH + "auth_oauth2.scope_aliases.1.alias = a", "give both"),
        (OAUTH + "auth_oauth2.https.crl_check = peer", "crl_check"),
        (OAUTH + "auth_oauth2.verify_audience = true", "not supported"),
        (OAUTH + "auth_oauth2.resource_servers.a.typo = 1", "not supported"),
        (OAUTH + "management.oauth_enabled = true", "needs management.oauth_client_id"),
        ("management.oauth_enabled = true", "needs oauth2"),
        ("auth_backends.1 = http", "user_path is not set"),
        (HTTP + "auth_http.user_path = /auth/user", "expected a URL"),
        (HTTP + "auth_http.ssl_options.psk_identity = a", "not supported"),
        ("auth_backends.1 = ldap", "servers.1 is not set"),
        (LDAP + "auth_ldap.servers.2 = ldap://localhost", "not a host name"),
        (LDAP + "auth_ldap.other_bind.user_dn = cn=a", "other_bind.password"),
        (LDAP + "auth_ldap.dn_lookup_attribute = uid", "needs auth_ldap.dn_lookup_base"),
        (LDAP + "auth_ldap.use_ssl = true\nauth_ldap.ssl_options.sni = a", "not supported"),
        (LDAP + 'auth_ldap.queries.vhost_access = {in_grop, "a"}', "not an LDAP query"),
        (LDAP + 'auth_ldap.queries.vhost_access = {match, "a", "("}', "not a regular expression"),
        (LDAP + 'auth_ldap.queries.vhost_access = {in_group, "a", "b)(c"}', "of an attribute"),
        (LDAP + 'auth_ldap.queries.tags = [{a, {in_group_nested, "a"}}]', "group_lookup_base"),
    ],
    ids=lambda text: text.splitlines()[-1][:40],
)
def test_what_cannot_be_honoured_stops_the_start(tmp_path, text, problem):
    if "= ldap" in text and not find_spec("ldap"):
        problem = "needs the extra"
    with pytest.raises(NodeError, match=problem):
        configured(tmp_path, text)


def test_the_keys_of_an_unused_backend_are_named(tmp_path):
    text = "auth_ldap.port = 1\nauth_cache.cache_ttl = 1\nmanagement.oauth_client_id = ui"
    assert [
        warning.partition("is not used: ")[2] for warning in configured(tmp_path, text).warnings
    ] == [
        "auth_backends does not name ldap",
        "auth_backends does not name cache",
        "management.oauth_enabled is not true",
    ]


def test_a_node_that_names_no_backend_imports_none(tmp_path):
    (tmp_path / "empty.conf").touch()
    script = f"""
import pathlib, sys
import warrenmq.cli.server, warrenmq.cli.serving, warrenmq.management.server
from warrenmq.server.config.settings import Options, load_config
load_config(Options(config_file=pathlib.Path({str(tmp_path / "empty.conf")!r})), {{}})
print([name for name in sys.modules if name.startswith(("jwt", "ldap", "warrenmq.server.auth"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
