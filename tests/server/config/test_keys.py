"""The table of keys agrees with the code and the docs."""

import pytest

from tests.support.certificates import Authority
from tests.support.configured import settings_from
from tests.support.key_list import PAGE, key_list
from warrenmq.server.config.keys import GROUPS, Verdict, expand
from warrenmq.server.errors import NodeError

BACKENDS = ("cache", "http", "ldap", "oauth2")
BACKEND_TLS = "auth_{{http,ldap}.ssl_options,oauth2{,.oauth_providers.1}.https}"
LISTENER_TLS = (
    "{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl,web_{mqtt,stomp}.ssl}"
)


def settings_of(verdict):
    """A key and a value for each pattern."""
    return [
        (key.replace("*", "1"), value or "?")
        for group in GROUPS
        if group.verdict is verdict
        for pattern in group.patterns.split()
        for key, _, value in (each.partition("=") for each in expand(pattern))
    ]


@pytest.fixture
def load(tmp_path):
    return lambda text: settings_from(tmp_path, {"rabbitmq.conf": text})


@pytest.fixture(scope="module")
def load_all_on(tmp_path_factory):
    """Reads a fragment, after a file that turns every feature on. Nothing is connected to."""
    root = tmp_path_factory.mktemp("keys")
    authority = Authority(root / "tls")
    certificate, key = authority.issue("server")
    settings = {
        "listeners.ssl.default": 1,
        "management.ssl.port": 2,
        "management.listener.port": 3,
        "management.listener.ssl": "true",
        "prometheus.ssl.port": 4,
        "prometheus.tcp.port": 5,
        "web_mqtt.ssl.port": 6,
        "web_stomp.ssl.port": 16,
        "log.dir": root,
        **{f"auth_backends.{n}": name for n, name in enumerate(BACKENDS, 11)},
        "auth_http.user_path": "https://localhost/user",
        "auth_ldap.servers.first": "localhost",
        "auth_ldap.use_ssl": "true",
        "auth_oauth2.resource_server_id": "1",
        "auth_oauth2.issuer": "https://localhost",
        "management.oauth_enabled": "true",
        "management.oauth_client_id": "ui",
        **{f"{prefix}.cacertfile": authority.file for prefix in expand(BACKEND_TLS)},
        **{f"{prefix}.certfile": certificate for prefix in expand(LISTENER_TLS)},
        **{f"{prefix}.keyfile": key for prefix in expand(LISTENER_TLS)},
    }
    main, plugins = (
        lines_of(settings),
        "ALL",
    )
    return lambda text: settings_from(
        root, {"rabbitmq.conf": main, "conf.d/a.conf": text}, RABBITMQ_ENABLED_PLUGINS=plugins
    )


def lines_of(settings):
    return "\n".join(f"{key} = {value}" for key, value in settings.items())


def test_the_docs_list_is_made_from_the_table():
    assert PAGE.read_text() == key_list(), "run `python tests/support/key_list.py`"


def test_no_key_has_two_verdicts():
    settings = [setting for verdict in Verdict for setting in set(settings_of(verdict))]
    assert [each for each in set(settings) if settings.count(each) > 1] == []


def test_keys_without_meaning_are_accepted_quietly(load_all_on):
    assert load_all_on(lines_of(dict(settings_of(Verdict.NO_MEANING)))).warnings == ()


@pytest.mark.parametrize("verdict", [Verdict.NAMED, Verdict.REFUSED])
def test_each_refused_key_is_named(load_all_on, verdict):
    settings = dict(settings_of(verdict))
    lenient = "\nunsupported_settings = warn" if verdict is Verdict.REFUSED else ""
    warnings = load_all_on(lines_of(settings) + lenient).warnings
    assert sorted(warning.split()[1] for warning in warnings) == sorted(settings)
    assert all(("is not supported" in each) == bool(lenient) for each in warnings)


def test_each_honoured_key_is_read(load_all_on):
    """Each value names a variable that is not set, so whoever reads it complains."""

    def is_read(key):
        backend = next((name for name in ("dns", "k8s") if f".{name}." in key), "classic_config")
        try:
            load_all_on(f"cluster_formation.peer_discovery_backend = {backend}\n{key} = $(X)")
        except NodeError as error:
            return f"{key}: the environment variable X is not set" in str(error)
        return False

    assert [key for key, _ in settings_of(Verdict.HONOURED) if not is_read(key)] == []


def test_no_key_of_a_feature_that_is_off_stops_the_start(load):
    off = ("auth_cache", "auth_http", "auth_ldap", "auth_oauth2", "ssl_options", "log.file.")
    keys = [key for key, _ in settings_of(Verdict.HONOURED) if key.startswith(off)]
    assert len(load(lines_of(dict.fromkeys(keys, "?"))).warnings) == len(set(keys))


@pytest.mark.parametrize(
    "line", ["channel_max_per_node = 9", "credential_validator.min_length = 30"]
)
def test_a_safeguard_that_would_not_hold_stops_the_start(load, line):
    with pytest.raises(NodeError, match=rf":1: {line.split()[0]} is not supported: .* = warn"):
        load(line)


def test_a_hint_names_only_a_key_that_exists(load):
    (warning,) = load("management.tcp.porrt = 1").warnings
    assert warning.endswith("did you mean management.tcp.port?")
    (warning,) = load("auth_mechanism_of_mine = 1").warnings
    assert warning.endswith("auth_mechanism_of_mine is not used")
