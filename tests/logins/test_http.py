"""The HTTP backend, and with it the chain, the cache and the bounds on what waits."""

import asyncio
from collections import Counter

import pytest

from tests.support.http_api import eventually
from tests.support.login_servers import AuthService
from warrenmq.server.auth import backend, rights
from warrenmq.server.auth.web_client import REQUESTS_MAX

CACHED = "auth_cache.cached_backend = http\nauth_cache.cache_ttl = 600000"


@pytest.mark.parametrize("method", ["get", "post"])
def test_the_service_is_asked_as_rabbitmq_asks(chain, service, method):
    logins, name = (
        chain("http", service.config(), f"auth_http.http_method = {method}"),
        "web-é &a=%41+",
    )
    user = logins.log_in(name, "secret")
    assert user.tags == ("management",)
    assert logins.may_enter(user, "/") and logins.may(user, "read", "a&b", "exchange")
    assert logins.may_route(user, b"k.\xff") and not logins.may(user, "read", "forbidden")
    who = {"username": name, "vhost": "/", "tags": "management"}
    topic = {"resource": "topic", "name": "amq.topic", "permission": "write"}
    variables = {"variable_map.username": name, "variable_map.vhost": "/"}
    assert {request[0] for request in service.requests} == {method.upper()}
    assert [request[1:] for request in service.requests[:4]] == [
        ("/user", {"username": name, "password": "secret"}),
        ("/vhost", {**who, "ip": "127.0.0.1"}),
        ("/resource", {**who, "resource": "exchange", "name": "a&b", "permission": "read"}),
        ("/topic", {**who, **topic, **variables, "routing_key": "k.\udcff"}),
    ]


@pytest.mark.parametrize(
    "reply",
    [
        (200, {}, "deny"),
        (200, {}, ""),
        (200, {}, "allowance"),
        (200, {}, "<html>allow</html>"),
        (200, {}, "allow" + " " * 2**21),
        (200, {"Content-Length": "many"}, "allow"),
        (500, {}, "allow"),
        (302, {"Location": "/elsewhere"}, "allow"),
    ],
    ids=lambda reply: f"{reply[0]} {reply[2][:10]}",
)
def test_anything_but_allow_refuses_and_no_password_is_logged(chain, service, reply, caplog):
    logins = chain("http", service.config())
    user, service.reply = logins.log_in("web-1", "secret"), reply
    assert "secret" not in logins.refusal("web-1", "secret") + caplog.text
    assert not logins.may_enter(user, "/")
    assert not service.asked("/elsewhere")


def test_a_question_without_a_path_is_refused(chain, service, caplog):
    logins = chain("http", f"auth_http.user_path = {service.url}/user")
    assert not logins.may_enter(logins.log_in("web-1", "secret"), "/")
    assert "auth_http.vhost_path is not set" in caplog.text


def test_https_checks_the_services_certificate(chain, authority):
    with AuthService(authority) as service:
        refusal = chain("http", service.config()).refusal("web-1", "secret")
        assert "CERTIFICATE_VERIFY_FAILED" in refusal and "secret" not in refusal
        trust = f"auth_http.ssl_options.cacertfile = {authority.file}"
        assert chain("http", service.config(), trust).log_in("web-1", "secret").name == "web-1"


def test_links_are_tried_by_number_and_a_silent_one_is_passed(chain, service):
    order = "auth_backends.10 = internal\nauth_backends.9 = rabbit_auth_backend_http"
    logins = chain(None, order, service.config(), "auth_http.request_timeout = 200")
    with service.silent():
        assert logins.log_in("alice", "internal").tags == ("own",)
        refusal = logins.refusal("web-1", "secret")
    assert refusal.startswith("user 'web-1' - http: ")
    assert refusal.endswith("; internal: invalid credentials")


def test_only_so_many_logins_wait(chain, service, monkeypatch):
    monkeypatch.setattr(backend, "LOGINS_WAITING_MAX", 5)
    logins = chain("http", service.config())

    async def crowd():
        attempts = (logins.logging_in("web-1", "secret") for _ in range(8))
        return await asyncio.gather(*attempts, return_exceptions=True)

    results = logins.run(crowd())
    assert Counter("waiting already" in str(result) for result in results) == {False: 5, True: 3}
    assert logins.log_in("web-1", "secret").name == "web-1"


def test_logins_that_hang_hold_up_no_question_about_rights(chain, service):
    with AuthService() as users:
        lines = (f"auth_http.user_path = {users.url}/user", "auth_http.request_timeout = 60000")
        logins = chain("http", service.config(), *lines)
        user = logins.log_in("web-1", "secret")

        async def crowd():
            attempts = asyncio.gather(*(logins.logging_in("web-2", "secret") for _ in range(80)))
            await asyncio.to_thread(eventually, lambda: len(users.requests) > REQUESTS_MAX)
            return attempts

        with users.silent():
            waiting = logins.run(crowd())
            assert logins.may_enter(user, "/") and not waiting.done()
        assert len(logins.run(asyncio.wait_for(waiting, 60))) == 80


def test_a_request_with_more_questions_than_are_remembered_ends(chain, service, monkeypatch):
    monkeypatch.setattr(rights, "ANSWERS_MAX", 4)
    logins = chain("http", service.config())
    user, keys = logins.log_in("web-1", "secret"), [b"%d" % n for n in range(10)]
    assert logins.settle(lambda: all(user.rights.may_use_topic("/", "write", "x", k) for k in keys))
    assert len(service.asked("/topic")) == 10
    assert all(logins.may(user, "read", name) for name in "abcd")
    assert logins.may_route(user, b"0", exchange="x") and len(service.asked("/topic")) == 11


def test_a_refusal_is_not_for_ever(chain, service):
    logins = chain("http", service.config())
    user = logins.log_in("web-1", "secret")
    assert not logins.may(user, "read", "forbidden")
    service.reply = (200, {}, "allow\r\n")
    eventually(lambda: logins.may(user, "read", "forbidden"))


@pytest.mark.parametrize(("keeps_refusals", "requests"), [("false", 3), ("true", 2)])
def test_the_cache_spares_the_service(chain, service, keeps_refusals, requests):
    logins = chain(
        "cache", service.config(), CACHED, f"auth_cache.cache_refusals = {keeps_refusals}"
    )
    for _ in range(2):
        user = logins.log_in("web-1", "secret")
        assert "deny" in logins.refusal("web-1", "wrong")
        assert logins.may(user, "read", "q") and not logins.may(user, "read", "forbidden")
    assert len(service.asked("/user")) == len(service.asked("/resource")) == requests
    assert "deny" in logins.refusal("web-1", None)


def test_the_cache_forgets_and_keeps_no_failure(chain, service):
    logins = chain("cache", service.config(), CACHED, "auth_cache.cache_refusals = true")
    service.reply = (503, {}, "")
    assert "status 503" in logins.refusal("web-1", "secret")
    service.reply = None
    assert logins.log_in("web-1", "secret").name == "web-1"

    logins = chain("cache", service.config(), CACHED, "auth_cache.cache_ttl = 50")
    logins.log_in("web-1", "secret")
    service.reply = (200, {}, "allow administrator")
    eventually(lambda: logins.log_in("web-1", "secret").tags == ("administrator",))


def test_a_token_still_expires_behind_the_cache_and_with_other_rights(chain, provider):
    roles = "auth_cache.cached_backend.authn = oauth2\nauth_cache.cached_backend.authz = internal"
    logins = chain("cache", roles, provider.config())
    user = logins.log_in("", provider.token(sub="alice", exp=4_000_000_000))
    assert user.expires_at_ms == 4_000_000_000_000
    assert [logins.may(user, "read", name) for name in ("own-1", "other")] == [True, False]
