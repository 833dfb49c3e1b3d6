import json
import logging
import ssl
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warrenmq.core.broker.settings import ClientSettings
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.logs import JsonFormatter, LogTarget, TextFormatter

TYPICAL = """\
# A comment, with an é.
listeners.tcp.default = 127.0.0.1:5673
listeners.tcp.six     = ::1:5674
distribution.listener.interface = 127.0.0.2
heartbeat = 30
frame_max = 8192
channel_max = 256
max_message_size = 1048576
consumer_timeout = 3600000   # an hour
default_user = admin
default_pass = 'pä#ss word'
default_vhost = shop
auth_mechanisms.1 = EXTERNAL
auth_mechanisms.2 = PLAIN
loopback_users.guest = false
loopback_users.first\\.last = true
queue_master_locator = min-masters
cluster_partition_handling = pause_minority
vm_memory_high_watermark.relative = 0.6
disk_free_limit.absolute = 2GiB
default_user_tags.monitoring = true
default_permissions.configure = ^$
management.tcp.ip = 10.0.0.1
management.tcp.port = 8080
prometheus.tcp.port = 15692
tcp_listen_options.nodelay = true
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = rabbit@mq1
cluster_formation.classic_config.nodes.2 = rabbit@mq2:4000
log.console = false
log.dir = /logs
log.file = mq.log
log.file.level = warning
log.file.formatter = json
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("config") / "rabbitmq.conf"


@pytest.fixture(scope="module")
def load(path):
    def load(content="", port=None, name=None, **environ):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(Options(name, port, config_file=path), environ)

    return load


def test_defaults(load):
    config = load()
    assert config.listeners == (ListenerSettings(None, 5672),)
    assert (config.dist_interface, config.dist_port) == (None, 25672)
    assert config.clients == ClientSettings()
    assert config.seed == ("guest", "guest", "/", ("administrator",), (".*", ".*", ".*"))
    assert (config.management, config.prometheus) == ((ListenerSettings(None, 15672),), ())
    assert config.logs == (LogTarget(None, logging.INFO, as_json=False),)


def test_a_typical_file(load):
    config = load(TYPICAL)
    assert config.listeners == (ListenerSettings("127.0.0.1", 5673), ListenerSettings("::1", 5674))
    assert (config.dist_interface, config.dist_port) == ("127.0.0.2", 25673)
    assert config.clients == ClientSettings(
        heartbeat=30,
        frame_max=8192,
        channel_max=256,
        max_message_size=1048576,
        consumer_timeout=3600000,
        loopback_users=("first.last",),
        auth_mechanisms=("EXTERNAL", "PLAIN"),
        offers_anonymous=False,
    )
    assert config.seed == ("admin", "pä#ss word", "shop", ("monitoring",), ("^$", ".*", ".*"))
    assert config.queue_locator == "balanced"
    assert config.limits == (0.6, 2 * 1024**3, None)
    assert config.management == (ListenerSettings("10.0.0.1", 8080),)
    assert config.prometheus == (ListenerSettings("127.0.0.1", 15692),)
    assert config.formation.nodes == ("rabbit@mq1", "rabbit@mq2:4000")
    assert config.logs == (LogTarget(Path("/logs/mq.log"), logging.WARNING, as_json=True),)
    assert config.warnings == ()


def test_an_option_beats_a_variable_which_beats_the_file(load):
    assert load(TYPICAL, RABBITMQ_NODE_PORT="6000").listeners[0] == ListenerSettings(
        "127.0.0.1", 6000
    )
    config = load(TYPICAL, 7000, "a@b", RABBITMQ_NODE_PORT="6000", RABBITMQ_NODENAME="c@d")
    assert (config.name, config.listeners[0].port, config.dist_port) == ("a@b", 7000, 27000)
    assert load(RABBITMQ_DIST_PORT="4000").dist_port == 4000
    assert load(TYPICAL, RABBITMQ_DEFAULT_USER="root").seed.user == "root"
    assert load(RABBITMQ_MNESIA_BASE="/data").data_base == Path("/data")


def test_a_high_amqp_port_still_has_its_other_ports(load):
    config = load(port=60000)
    assert (config.dist_port, config.management[0].port) == (40000, 50000)


def test_http_is_kept_to_this_machine_only_if_all_of_amqp_is(load):
    assert load("listeners.tcp.1 = 127.0.0.1:1").management[0].host == "127.0.0.1"
    assert load("listeners.tcp.1 = 127.0.0.1:1\nlisteners.tcp.2 = 2").management[0].host is None


@pytest.mark.parametrize(
    ("key", "explanation"),
    [
        ("hartbeat", "did you mean heartbeat?"),
        ("Default_User", "did you mean default_user?"),
        ("listener.tcp.default", "did you mean listeners.tcp.default?"),
        ("management.tcp.prot", "did you mean management.tcp.port?"),
        ("motd_file", "WarrenMQ does not have that feature"),
        ("ssl_options.certfile", "there is no listeners.ssl"),
    ],
)
def test_an_unused_key_is_corrected_or_explained(load, path, key, explanation):
    assert load(f"{key} = 1").warnings == (f"{path}:1: {key} is not used: {explanation}",)


def test_none_turns_a_list_off(load):
    config = load("listeners.tcp = none\nloopback_users = none")
    assert (config.listeners, config.clients.loopback_users) == ((), ())


def test_a_value_may_come_from_the_environment(load):
    assert load("default_pass = $(SECRET)", SECRET="a#b").seed.password == "a#b"


def test_the_variable_may_name_the_file_without_its_extension(load, path):
    load("heartbeat = 7")
    environ = {"RABBITMQ_CONFIG_FILE": str(path.with_suffix(""))}
    assert load_config(Options(), environ).clients.heartbeat == 7


def test_what_has_no_effect_is_warned_of(load, path):
    config = load("heartbeat = 1\ncolour = green\nheartbeat = 2\ndefault_pass = a#b")
    assert (config.clients.heartbeat, config.seed.password) == (2, "a")
    assert config.warnings == (
        f"{path}:2: colour is not used",
        f"{path}:3: heartbeat replaces line 1",
        f"{path}:4: default_pass ends at the #; put it in '' to keep the rest",
    )


def test_double_quotes_are_part_of_a_value_and_are_warned_of(load, path):
    config = load('default_pass = "secret"')
    assert config.seed.password == '"secret"'
    assert config.warnings == (f"{path}:1: default_pass includes its double quotes; '' would not",)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("heartbeat = soon", "heartbeat: 'soon' is not a whole number from 0 to 65535"),
        ("frame_max = 100", "frame_max: '100' is not a whole number from 4096"),
        ("listeners.tcp.default = 70000", "listeners.tcp.default: '70000' is not a port"),
        ("listeners.tcp.1 = mq:5672", "listeners.tcp.1: 'mq' is not an IP address"),
        ("listeners.ssl.default = 5671", "listeners.ssl.default: a TLS listener needs ssl_"),
        ("auth_mechanisms.1 = NTLM", "auth_mechanisms.1: 'NTLM' is not one of PLAIN"),
        ("loopback_users.guest = no", "loopback_users.guest: 'no' is not one of true, false"),
        ("disk_free_limit.absolute = 1,5GB", "disk_free_limit.absolute: '1,5GB' is not a size"),
        ("default_pass = $(UNSET)", "default_pass: the environment variable UNSET is not set"),
        ("default_user =", "default_user: expected some printable text"),
        ("load_definitions = /no/such", "load_definitions: cannot read '/no/such'"),
        ("default_permissions.read = (", "default_permissions.read: '(' is not a regular"),
        ("management.ssl.port = 1", "management.ssl.port: a TLS listener needs management.ssl."),
        ("cluster_formation.peer_discovery_backend = consul", "cluster_formation.peer_discovery_"),
        ("heartbeat 60", "expected `key = value`"),
        ("[{rabbit, []}].", "expected `key = value` (Erlang-style"),
    ],
)
def test_a_bad_value_names_the_file_the_line_and_the_key(load, path, line, problem):
    with pytest.raises(NodeError) as raised:
        load(f"# first\n\n{line}\n")
    assert str(raised.value).startswith(f"{path}:3: {problem}")


def test_a_tls_port_for_management_replaces_the_plain_one(load, tmp_path):
    pem = LinkCredentials(b"any").write_pem(tmp_path, ["localhost"])
    config = load(
        f"management.ssl.port = 15671\nmanagement.ssl.versions.1 = tlsv1.3\n"
        f"management.ssl.certfile = {pem.certificate}\nmanagement.ssl.keyfile = {pem.key}"
    )
    ((_, port, tls),) = config.management
    assert (port, tls.minimum_version) == (15671, ssl.TLSVersion.TLSv1_3)
    assert config.certificate_expiries == {str(pem.certificate): datetime(9999, 12, 31, tzinfo=UTC)}
    assert config.warnings == ()


def test_a_certificate_that_is_none_is_refused(load, path):
    with pytest.raises(NodeError, match=r":2: ssl_options\.certfile: expected a PEM certificate"):
        load(f"listeners.ssl.default = 5671\nssl_options.certfile = {path}")


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \t\r\n  "]),
    st.sampled_from(["=", " = ", "\t=\t", "\xa0= "]),
)
def test_the_editor_that_saved_it_does_not_matter(load, encoding, line_end, equals):
    variant = TYPICAL.replace(" = ", equals).replace("\n", line_end).encode(encoding)
    assert load(variant) == load(TYPICAL)


def test_utf_16_that_was_cut_short_is_refused(load):
    with pytest.raises(NodeError, match="this is not UTF-8 or UTF-16 text"):
        load("heartbeat = 17".encode("utf-16-be")[:-1])


keys = st.sampled_from([line.split()[0] for line in TYPICAL.splitlines()[1:]])
settings_with_any_value = st.builds(lambda k, v: f"{k} = {v}".encode(), keys, st.text(max_size=12))


@given(st.lists(settings_with_any_value | st.binary(max_size=12), max_size=3).map(b"\n".join))
def test_any_content_is_read_or_refused_in_one_line(load, path, content):
    try:
        assert load(content).config_file == path
    except NodeError as error:
        assert str(error).startswith(f"{path}:")
        assert "\n" not in str(error)


@given(st.text())
def test_no_text_breaks_a_log_line(text):
    record = logging.LogRecord("warrenmq", logging.INFO, "", 0, "queue %s", (text,), None)
    assert TextFormatter().format(record).isprintable()
    assert JsonFormatter().format(record).isprintable()
    assert json.loads(JsonFormatter().format(record))["msg"] == f"queue {text}"
