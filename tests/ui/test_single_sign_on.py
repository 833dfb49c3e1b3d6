import time
from urllib.parse import quote

import pytest
import requests
from playwright.sync_api import expect

from tests.support.certificates import Authority
from tests.support.http_api import eventually
from tests.support.login_servers import IdentityProvider
from tests.ui.conftest import PATIENCE_MS
from tests.ui.visitor import Visitor
from warrenmq.testing.nodes import LocalCluster

CONFIG = """
auth_backends.1 = oauth2
auth_backends.2 = internal
auth_oauth2.resource_servers.portal.id = portal
management.oauth_enabled = true
management.oauth_client_id = ui
management.oauth_client_secret = ui-secret
management.oauth_resource_servers.portal.oauth_initiated_logon_type = idp_initiated
management.disable_basic_auth = true
management.path_prefix = /mq
"""


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with IdentityProvider(Authority(tmp_path_factory.mktemp("authority"))) as server:
        yield server


@pytest.fixture(scope="module")
def home(browser, watched, tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("sign-on")
    with watched(LocalCluster(folder, 1, CONFIG + provider.config())) as cluster:
        yield f"{cluster[0].management_url}/mq"


@pytest.fixture
def ada(browser, home):
    # The provider's certificate is from a throwaway authority.
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_MS)
        visitor = Visitor(context.new_page(), home)
        yield visitor
        assert visitor.take_errors() == []


def sign_on(visitor):
    visitor.press("Single sign-on: rabbitmq")
    visitor.page.get_by_role("link", name="Continue").click()


def test_a_user_signs_on_stays_on_and_logs_out_at_the_provider(ada, provider, monkeypatch):
    expect(ada.heading).to_have_text("Log in")
    expect(ada.page.get_by_label("Password")).to_have_count(0)
    sign_on(ada)
    ada.open("Users")
    assert "?" not in ada.page.url

    # As if most of the token's life were over.
    for renewals in (1, 2):
        monkeypatch.setitem(provider.visitor, "exp", time.time() + 600)
        ada.page.evaluate("localStorage.setItem('warrenmq.renew-at', 0)")
        ada.page.reload()
        expect(ada.heading).to_have_text("Users")
        grants = [fields["grant_type"] for fields in provider.asked("/token_endpoint")]
        assert grants.count("refresh_token") == renewals

    ada.press("Log out")
    expect(ada.heading).to_have_text("Log in")
    assert eventually(lambda: provider.asked("/end_session_endpoint"))[0]["id_token_hint"] == "id"
    assert ada.page.context.cookies() == []


def test_a_user_without_a_tag_is_told_so(ada, provider, monkeypatch):
    monkeypatch.setitem(provider.visitor, "scope", "openid")
    with ada.expecting_failure("401"):
        sign_on(ada)
        expect(ada.page.get_by_text("Not management user")).to_be_visible()
    assert "?" not in ada.page.url


def test_an_answer_to_another_attempt_is_refused(ada):
    ada.press("Single sign-on: rabbitmq")
    back = ada.page.get_by_role("link", name="Continue").get_attribute("href")
    with ada.expecting_failure("401"):
        ada.page.goto(f"{back}-of-another")
        expect(ada.page.get_by_text("not begun in this browser")).to_be_visible()
    assert "?" not in ada.page.url


def test_a_login_may_begin_at_the_provider(ada, provider, home):
    ada.page.goto(f"{provider.url}/portal?to={quote(f'{home}/login')}")
    ada.press("Open")
    ada.open("Users")
    assert "?" not in ada.page.url


def test_passwords_can_be_turned_off(home):
    api = f"{home}/api"
    assert requests.get(f"{api}/whoami", auth=("guest", "guest")).status_code == 401
    form = {"username": "guest", "password": "guest"}
    assert requests.post(f"{api}/login", json=form).status_code == 401
    for door in ({"data": {"access_token": "guest"}}, {}):
        reply = requests.post(f"{home}/login", allow_redirects=False, **door)
        assert reply.headers["Location"].endswith("error=access_denied") and not reply.cookies
