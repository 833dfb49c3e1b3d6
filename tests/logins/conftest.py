"""The servers behind the login backends, which all of these tests share."""

from contextlib import ExitStack, closing

import pytest

from tests.logins.in_process import Logins, configured
from tests.logins.slapd import Slapd
from tests.support.certificates import Authority
from tests.support.login_servers import AuthService, IdentityProvider


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="package")
def provider(authority):
    with IdentityProvider(authority) as server:
        yield server


@pytest.fixture
def service():
    with AuthService() as server:
        yield server


@pytest.fixture(scope="package")
def slapd(authority, tmp_path_factory):
    with Slapd(tmp_path_factory.mktemp("slapd"), authority) as server:
        yield server


@pytest.fixture
def chain(tmp_path):
    """`chain(backend, *lines, advanced=...)` builds one. Without a backend, the lines name them."""
    with ExitStack() as chains:

        def build(backend, *lines, advanced="[]."):
            text = "\n".join([f"auth_backends.1 = {backend}" if backend else "", *lines])
            return chains.enter_context(
                closing(Logins(configured(tmp_path, text, advanced).logins))
            )

        yield build
