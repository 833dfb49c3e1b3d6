import asyncio
import hmac
import json
import time
from base64 import urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.login_servers import IdentityProvider
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.server.auth.oauth import provider as provider_module

STRANGERS_KEY = rsa.generate_private_key(65537, 2048)
SECRET = "a shared secret of at least thirty-two bytes"


def pem_of(key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, form)


def encoded(data):
    return urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(
        b"="
    )


def by_hand(provider, algorithm, secret=None, **header):
    """A token that no library would agree to make."""
    signed = (
        encoded({"alg": algorithm, "kid": "first", **header}) + b"." + encoded(provider.claims())
    )
    return signed + b"." + (encoded(hmac.digest(secret, signed, "sha256")) if secret else b"")


def tampered(provider):
    header, _, signature = provider.token().encode().split(b".")
    return b".".join([header, encoded(provider.claims(sub="root")), signature])


@pytest.fixture
def oauth(chain, provider):
    return lambda *lines, **more: chain("oauth2", provider.config(), *lines, **more)


@pytest.fixture
def own_provider(authority):
    with IdentityProvider(authority) as server:
        yield server


def test_a_token_gives_the_name_the_tags_and_the_expiry(oauth, provider):
    scope = ["rabbitmq.tag:monitoring", "other.tag:administrator", "tag:policymaker", 7]
    user = oauth().log_in("ignored", provider.token(scope=scope, exp=4_000_000_000.5))
    assert (user.name, user.tags) == ("app", ("monitoring",))
    assert user.expires_at_ms == 4_000_000_000_500


BAD_TOKENS = {
    "wrong key": (lambda p: p.token(key=STRANGERS_KEY), "signature is wrong"),
    "changed claims": (tampered, "signature is wrong"),
    "unknown key": (lambda p: p.token("other", STRANGERS_KEY), "'other' is unknown"),
    "no key": (lambda p: p.token(None, p.keys["first"]), "no default_key"),
    "key id of another type": (lambda p: by_hand(p, "RS256", kid=[1]), "not a token"),
    "unsigned": (lambda p: by_hand(p, "none"), "'none' is not allowed"),
    "public key as secret": (lambda p: by_hand(p, "HS256", pem_of(p.keys["first"])), "not allowed"),
    "unlisted algorithm": (lambda p: p.token(algorithm="RS512"), "'RS512' is not allowed"),
    "other audience": (lambda p: p.token(aud=["rabbitmq2", "x"]), "another audience"),
    "no audience": (lambda p: p.token(aud=None), "another audience"),
    "other issuer": (lambda p: p.token(iss=f"{p.url}/other"), "another issuer"),
    "no issuer": (lambda p: p.token(iss=None), "another issuer"),
    "expired": (lambda p: p.token(exp=int(time.time()) - 1), "has expired"),
    "expiry of NaN": (lambda p: p.token(exp=float("nan")), "has expired"),
    "expiry as text": (lambda p: p.token(exp="never"), "not a number"),
    "not yet valid": (lambda p: p.token(nbf=int(time.time()) + 600), "not valid yet"),
    "too long": (lambda p: p.token(padding="x" * 40_000), "at most"),
    "deeply nested": (lambda _: encoded(b"[" * 9000) + b".e30.", "not a token"),
    "a password": (lambda _: "guest", "not a token"),
    "not text": (lambda _: b"\xff.\xfe.\x00", "not a token"),
    "empty": (lambda _: "", "not a token"),
    "a certificate's login": (lambda _: None, "is needed"),
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused(oauth, provider, kind):
    make, reason = BAD_TOKENS[kind]
    logins = oauth("auth_oauth2.algorithms.1 = RS256", "auth_oauth2.algorithms.2 = HS256")
    assert reason in logins.refusal("", make(provider))


def test_the_checks_of_audience_and_issuer_can_be_turned_off(oauth, provider):
    logins = oauth("auth_oauth2.verify_aud = false", "auth_oauth2.verify_issuer = false")
    assert logins.log_in("", provider.token(aud="other", iss="other")).name == "app"


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [
        (STRANGERS_KEY, "PS256"),
        (ec.generate_private_key(ec.SECP384R1()), "ES384"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_static_key_needs_no_provider(chain, provider, tmp_path, key, algorithm, encoding):
    (tmp_path / "key.pem").write_text(pem_of(key).decode(), encoding, newline="\r\n")
    logins = chain(
        "oauth2",
        "auth_oauth2.resource_server_id = rabbitmq",
        f"auth_oauth2.signing_keys.mine = {tmp_path / 'key.pem'}",
        "auth_oauth2.default_key = mine",
    )
    assert logins.log_in("", provider.token(None, key, algorithm)).name == "app"
    assert "unknown" in logins.refusal("", provider.token())


def test_a_shared_secret_and_aliases_come_from_advanced_config(chain, provider):
    key = f'#{{<<"kty">> => <<"MAC">>, <<"alg">> => <<"HS256">>, <<"value">> => <<"{SECRET}">>}}'
    advanced = f"""[{{rabbitmq_auth_backend_oauth2, [
        {{resource_server_id, <<"rabbitmq">>}},
        {{extra_scopes_source, <<"roles">>}},
        {{scope_aliases, #{{<<"api://boss">> => [<<"rabbitmq.tag:administrator">>]}}}},
        {{key_config, [{{default_key, <<"k">>}}, {{signing_keys, #{{<<"k">> => {{map, {key}}}}}}}]}}
    ]}}]."""
    logins = chain("oauth2", advanced=advanced)
    token = provider.token(None, SECRET, "HS256", roles=["api://boss"])
    assert logins.log_in("", token).tags == ("administrator",)
    assert "signature is wrong" in logins.refusal("", provider.token(None, SECRET[::-1], "HS256"))


def test_a_new_key_is_fetched_and_a_withdrawn_one_is_dropped(chain, own_provider, monkeypatch):
    logins, old = chain("oauth2", own_provider.config()), own_provider.token()
    logins.log_in("", old)
    own_provider.add_key("second")
    assert logins.log_in("", own_provider.token("second")).name == "app"
    del own_provider.keys["first"]
    logins.log_in("", old)
    assert len(own_provider.asked("/jwks_uri")) == 2
    monkeypatch.setattr(provider_module, "_KEYS_FRESH_SECONDS", 0)
    assert "'first' is unknown" in logins.refusal("", old)


def test_unknown_keys_share_one_request(chain, own_provider):
    logins = chain("oauth2", own_provider.config())
    tokens = [by_hand(own_provider, "RS256", kid=f"guess-{n}") for n in range(200)]

    async def flood():
        attempts = (logins.logging_in("", token) for token in tokens)
        return await asyncio.gather(*attempts, return_exceptions=True)

    assert {type(result) for result in logins.run(flood())} == {LoginRefusedError}
    assert len(own_provider.asked("/jwks_uri")) == 1


def test_known_keys_outlive_their_provider(chain, authority, monkeypatch):
    with IdentityProvider(authority) as provider:
        logins = chain("oauth2", provider.config())
        logins.log_in("", provider.token())
        provider.answer = lambda *_: (503, {}, "")
        monkeypatch.setattr(provider_module, "_KEYS_FRESH_SECONDS", 0)
        monkeypatch.setattr(provider_module, "_FETCH_PAUSE_SECONDS", 0)
        assert logins.log_in("", provider.token()).name == "app"
        assert "status 503" in logins.refusal("", provider.token("new", STRANGERS_KEY))


def test_unusable_and_secret_keys_in_a_set_are_passed_over(chain, own_provider):
    shared = {"kty": "oct", "kid": "shared", "k": encoded(SECRET.encode()).decode()}
    own_provider.other_jwks = [shared, None, {"kty": "RSA", "n": 5, "e": []}, {"kty": "new"}]
    logins = chain("oauth2", own_provider.config())
    assert "unknown" in logins.refusal("", own_provider.token("shared", SECRET, "HS256"))
    assert logins.log_in("", own_provider.token()).name == "app"


def test_keys_are_taken_only_from_a_trusted_server(chain, provider):
    lines = (
        "auth_oauth2.resource_server_id = rabbitmq",
        f"auth_oauth2.jwks_url = {provider.url}/jwks_uri",
    )
    assert "CERTIFICATE_VERIFY_FAILED" in chain("oauth2", *lines).refusal("", provider.token())
    careless = chain("oauth2", *lines, "auth_oauth2.https.peer_verification = verify_none")
    assert careless.log_in("", provider.token()).name == "app"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("*/*", ["", "a/b"], []),
        ("%2F/orders", ["orders"], ["orders2", "my-orders"]),
        ("%2f/a*b*a", ["aba", "a-b-a-a"], ["ab", "a", "ba"]),
        ("%2F/a*a", ["aa", "aaa"], ["a"]),
        ("%2F/%2A.%25", ["*.%"], ["x.%", "*x%"]),
        ("{vhost}/{sub}-*", ["a*-1"], ["abc-1", "{sub}-1"]),
        ("*/{missing}*", [], ["", "missing", "{missing}"]),
        ("*/{team}*", [], ["orders"]),
        ("other/*", [], ["orders"]),
        ("*", [], ["orders"]),
        ("*/*/*/*", [], ["orders"]),
    ],
)
def test_a_scope_allows_what_its_pattern_matches(oauth, provider, pattern, allowed, refused):
    logins = oauth()
    user = logins.log_in("", provider.token(sub="a*", team="", scope=f"rabbitmq.read:{pattern}"))
    assert [name for name in allowed + refused if logins.may(user, "read", name)] == allowed
    assert not any(logins.may(user, "write", name) for name in allowed)


def test_a_vhost_needs_any_scope_and_a_topic_one_with_a_routing_key(oauth, provider):
    logins = oauth()
    scope = "rabbitmq.read:%2F/* rabbitmq.write:%2F/amq.topic/{sub}.*"
    user = logins.log_in("", provider.token(scope=scope))
    assert [logins.may_enter(user, vhost) for vhost in ("/", "other")] == [True, False]
    assert [logins.may_route(user, key) for key in (b"app.\xff", b"other.1")] == [True, False]
    assert not logins.may_route(user, b"app.1", "read")


@pytest.mark.parametrize(
    ("setting", "claims"),
    [
        ("scope_prefix = api://", {"scope": "api://tag:management rabbitmq.tag:monitoring"}),
        ("scope_prefix = ''", {"scope": "tag:management"}),
        ("scope_aliases.viewer = rabbitmq.tag:management x", {"scope": "viewer"}),
        ("additional_scopes_key = a https://x.y/z", {"https://x.y/z": "rabbitmq.tag:management"}),
        ("additional_scopes_key = more", {"more": {"rabbitmq": ["tag:management"], "x": "tag:y"}}),
        ("additional_scopes_key = realm.roles", {"realm": {"roles": ["rabbitmq.tag:management"]}}),
        (
            "verify_aud = true",
            {"authorization": {"permissions": [{"scopes": ["rabbitmq.tag:management"]}]}},
        ),
    ],
)
def test_scopes_are_found_where_providers_put_them(oauth, provider, setting, claims):
    user = oauth(f"auth_oauth2.{setting}").log_in("", provider.token(**claims))
    assert user.tags == ("management",)


def test_a_rich_authorization_request_counts_for_its_type_and_cluster(oauth, provider):
    details = [
        {"type": "mq", "locations": "cluster:rabbit*/queue:a-*", "actions": ["read", "monitoring"]},
        {"type": "mq", "locations": ["cluster:other", "vhost:*"], "actions": "write"},
        {"type": "other", "locations": "cluster:rabbitmq", "actions": "administrator"},
    ]
    logins = oauth("auth_oauth2.resource_server_type = mq")
    user = logins.log_in("", provider.token(scope=None, authorization_details=details))
    asked = [("read", "a-1"), ("read", "b"), ("write", "a-1")]
    assert [logins.may(user, *each) for each in asked] == [True, False, False]
    assert user.tags == ("monitoring",)


def test_the_name_is_the_first_preferred_claim_that_is_there(oauth, provider):
    key = "auth_oauth2.preferred_username_claims"
    logins = oauth(f"{key}.10 = email", f"{key}.2 = user_name")
    tokens = [{"email": "e", "user_name": "u"}, {"email": "e"}, {}, {"sub": 5, "client_id": "c"}]
    assert [logins.log_in("", provider.token(**t)).name for t in tokens] == ["u", "e", "app", "c"]


def test_each_resource_server_trusts_only_its_own_provider(oauth, provider, own_provider):
    logins = oauth(
        "auth_oauth2.resource_servers.1.id = dev",
        "auth_oauth2.resource_servers.1.oauth_provider_id = lab",
        "auth_oauth2.resource_servers.1.scope_aliases.1.alias = api://a.b",
        "auth_oauth2.resource_servers.1.scope_aliases.1.scope = dev.tag:management",
        f"auth_oauth2.oauth_providers.lab.issuer = {own_provider.url}",
        f"auth_oauth2.oauth_providers.lab.https.cacertfile = {provider.authority.file}",
    )
    assert logins.log_in("", own_provider.token(aud="dev", scope="api://a.b")).tags == (
        "management",
    )
    assert "signature is wrong" in logins.refusal("", own_provider.token(iss=provider.url))
    assert "several" in logins.refusal("", provider.token(aud=["dev", "rabbitmq"]))
