from unittest.mock import Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from warrenmq.core.broker.principal import Principal
from warrenmq.core.catalog.state import Catalog
from warrenmq.management import sessions


def context_with(key=b"key", seconds=60):
    context = Mock()
    context.node.credentials.session_key, context.node.config.http.path_prefix = key, ""
    context.broker.catalog, context.logins.session_seconds = Catalog(), seconds
    return context


def cookie_from(context):
    reply = web.Response()
    session = sessions.new_session(context, Principal("ada", (), Mock()), b"secret")
    sessions.keep(context, make_mocked_request("POST", "/"), reply, session)
    return reply.cookies[sessions.cookie_name(context)].value


def opened(context, cookie):
    headers = {"Cookie": f"{sessions.cookie_name(context)}={cookie}"}
    return sessions.session_in(context, make_mocked_request("GET", "/", headers))


def test_a_cookie_opens_in_its_own_cluster_until_it_expires():
    cookie = cookie_from(context_with())
    assert opened(context_with(), cookie).secret == b"secret"
    assert opened(context_with(key=b"other"), cookie) is None
    assert opened(context_with(), cookie_from(context_with(seconds=0))) is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda cookie: cookie[:-4],
        lambda cookie: cookie[:12],
        lambda cookie: cookie.partition(".")[0],
        lambda cookie: f"00{cookie}",
        lambda cookie: f"\u00e9{cookie}",
        lambda cookie: f"{cookie}\u00e9",
        lambda _: "6775657374.1900000000." + "0" * 64,
    ],
)
def test_a_damaged_cookie_is_no_session(damage):
    assert opened(context_with(), damage(cookie_from(context_with()))) is None
