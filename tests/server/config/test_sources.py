"""Each file and variable that RabbitMQ reads, and the order in which they count."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.configured import installed, settings_from, write_files
from warrenmq.server.config.advanced import translate
from warrenmq.server.config.erlang import Atom
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError

# "s3cret", as RabbitMQ 3.13.7 encrypted it under "open sesame": by default, and with other options.
SEALED = "sk6Gn5+zCREwradGt5n9t+MOLPtZBU/tfIk3YKi+RWE7T0N3c/Gy2ZUfEudyAvDW"
SEALED_STRONGLY = "u9n0DDZjDVSql8Qtr8iYJm0b1G3vL/umjTCN5xa8jb52ovooC/qEsPx2dAekMSQe"
STRONGLY = "{cipher, aes_256_cbc}, {hash, sha512}, {iterations, 1000}"
TOKENS = ["[", "]", "{", "}", ",", "<<", ">>", "#{", "=>", '"a"', "'b'", "1", "1.5", "99#1", "true"]


@pytest.fixture
def load(tmp_path):
    return lambda files={}, **variables: settings_from(tmp_path, files, **variables)


def warns(config, *parts):
    return len(config.warnings) == len(parts) and all(
        part in warning for part, warning in zip(parts, config.warnings, strict=True)
    )


def test_fragments_follow_the_main_file_in_the_order_of_their_names(load):
    config = load(
        {
            "rabbitmq.conf": "heartbeat = 1\nchannel_max = 9",
            "conf.d/20-b.conf": "heartbeat = 3",
            "conf.d/10-a.conf": "heartbeat = 2\ndefault_user = admin",
            "conf.d/30-c.conf.bak": "heartbeat = 4",
        }
    )
    clients = config.clients
    assert (clients.heartbeat, clients.channel_max, config.seed.user) == (3, 9, "admin")
    assert config.warnings == ()


@pytest.mark.parametrize("name", ["users.CONF", "users.conf.txt"])
def test_a_fragment_under_a_name_that_is_not_read_is_named(load, name):
    assert warns(load({f"conf.d/{name}": "default_user = admin"}), f"{name} is not used")


def test_a_fragment_whose_secret_is_not_mounted_stops_the_start(load, tmp_path):
    load({"conf.d/a.conf": ""})
    (tmp_path / "etc/rabbitmq/conf.d/user.conf").symlink_to(tmp_path / "absent")
    with pytest.raises(NodeError, match=r"cannot read the config file .*user\.conf"):
        load()


@pytest.mark.parametrize("named", ["other", "other/*.conf", "other/a.conf"])
def test_a_variable_names_the_fragments(load, tmp_path, named):
    write_files(tmp_path, {"other/a.conf": "heartbeat = 17"})
    assert load(RABBITMQ_CONFIG_FILES=f"{tmp_path}/{named}").clients.heartbeat == 17


@pytest.mark.parametrize("variable", ["RABBITMQ_CONFIG_FILES", "RABBITMQ_ADVANCED_CONFIG_FILE"])
def test_a_variable_that_leads_nowhere_is_named(load, tmp_path, variable):
    assert warns(load(**{variable: f"{tmp_path}/absent"}), f"{variable}: there is no")


def test_the_option_keeps_a_node_apart_from_the_installed_files(tmp_path):
    variables = installed(tmp_path, {"conf.d/a.conf": "heartbeat = 1"})
    write_files(tmp_path, {"own/rabbitmq.conf": "", "own/conf.d/a.conf": "channel_max = 9"})
    clients = load_config(Options(config_file=tmp_path / "own/rabbitmq.conf"), variables).clients
    assert (clients.heartbeat, clients.channel_max) == (60, 9)


def test_an_include_counts_where_it_stands(load):
    files = {
        "rabbitmq.conf": "heartbeat = 1\ninclude more/*.conf\nchannel_max = 3",
        "more/a.conf": "heartbeat = 2\nchannel_max = 2",
    }
    clients = load(files).clients
    assert (clients.heartbeat, clients.channel_max) == (2, 3)


def test_rabbitmq_env_conf_is_read_as_a_shell_would_but_yields_to_the_process(load):
    text = (
        "# The node.\nPLACE='/srv/m q'\nNODENAME=bunny@${HOST:-localhost}\n"
        'export RABBITMQ_MNESIA_BASE="$PLACE/data"  # fast disk\nNODE_PORT=1; DIST_PORT=4000\n'
    )
    config = load({"rabbitmq-env.conf": text}, RABBITMQ_NODE_PORT="2")
    assert (config.name, str(config.data_base)) == ("bunny@localhost", "/srv/m q/data")
    assert (config.listeners[0].port, config.dist_port, config.warnings) == (2, 4000, ())


def test_a_command_in_rabbitmq_env_conf_is_named_and_not_run(load, tmp_path):
    config = load({"rabbitmq-env.conf": f"touch {tmp_path}/ran\nNODE_PORT=7"})
    assert warns(config, "rabbitmq-env.conf:1: this line needs a shell")
    assert config.listeners[0].port == 7
    assert not (tmp_path / "ran").exists()


def test_advanced_config_counts_last(load):
    advanced = """
        %% Limits.
        [{rabbit, [{frame_max, 65536}, {tcp_listeners, [{"127.0.0.1", 5000}]},
                   {loopback_users, []}, {default_user, <<"zoë"/utf8>>},
                   {vm_memory_high_watermark, {absolute, "1GiB"}}, {colour, green}]},
         {rabbitmq_management, [{listener, [{port, 8080}]}]}].
    """
    main = "frame_max = 8192\nlisteners.tcp.other = 5672\nloopback_users.ann = true"
    config = load({"rabbitmq.conf": main, "advanced.config": advanced})
    assert (config.clients.frame_max, config.clients.loopback_users) == (65536, ())
    assert config.listeners == (ListenerSettings("127.0.0.1", 5000),)
    assert (config.seed.user, config.limits.memory) == ("zoë", 2**30)
    assert config.management[0].port == 8080
    assert warns(config, "advanced.config: colour is not used")


@pytest.mark.parametrize("word", ["undefined", "infinity", "false"])
def test_advanced_config_turns_the_consumer_timeout_off(load, word):
    advanced = f"[{{rabbit, [{{consumer_timeout, {word}}}]}}]."
    config = load({"rabbitmq.conf": "consumer_timeout = 1000", "advanced.config": advanced})
    assert (config.clients.consumer_timeout, config.warnings) == (None, ())


def test_terms_of_older_files_find_their_keys(load):
    advanced = """[{rabbit, [
        {tcp_listen_options, [binary, {packet, raw}, {backlog, 77}]},
        {vm_memory_high_watermark, {relative, 0.5}},
        {log, [{console, [{enabled, false}]}, {file, [{file, "/logs/mq.log"}]}]}]}].
    """
    config = load({"advanced.config": advanced})
    assert (config.backlog, config.limits.memory, config.warnings) == (77, 0.5, ())
    assert [str(target.path) for target in config.logs] == ["/logs/mq.log"]


def test_a_variable_names_advanced_config(load, tmp_path):
    write_files(tmp_path, {"a.config": "[{rabbit, [{frame_max, 65536}]}]."})
    assert load(RABBITMQ_ADVANCED_CONFIG_FILE=f"{tmp_path}/a.config").clients.frame_max == 65536


def test_the_classic_format_is_read(load):
    assert load({"rabbitmq.config": "[{rabbit, [{heartbeat, 5}]}]."}).clients.heartbeat == 5


def test_erlang_arguments_are_used_or_named(load):
    config = load(
        RABBITMQ_SERVER_START_ARGS="-rabbit max_message_size 1024",
        RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 2:2 +sbwt none -proto_dist inet6_tcp",
    )
    assert config.clients.max_message_size == 1024
    assert warns(config, "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -proto_dist is not used")


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"conf.d/a.conf": "\nheartbeat = x"}, "a.conf:2: heartbeat: 'x' is not"),
        ({"rabbitmq.conf": "include rabbitmq.conf"}, "includes itself"),
        ({"rabbitmq-env.conf": "NODENAME=rabbit@$(hostname)"}, "give NODENAME a plain value"),
        ({"rabbitmq-env.conf": "H=`hostname`\nNODENAME=a@$H"}, ":2: this line needs a shell"),
        ({"rabbitmq-env.conf": "if true; then\nNODE_PORT=1\nfi"}, "plain NAME=value lines"),
        ({"advanced.config": "[{rabbit,\n[{a, 1},]}]."}, "config: expected a term in line 2"),
        ({"advanced.config": "[" * 5000}, "expected less nesting"),
        ({"advanced.config": "[rabbit]."}, "expected [{application"),
        ({"advanced.config": "[{rabbit, [{heartbeat, {a, b}}]}]."}, "heartbeat: this Erlang term"),
        ({"enabled_plugins": "rabbitmq_management"}, "expected a list"),
    ],
)
def test_what_cannot_be_followed_stops_the_start(load, files, problem):
    with pytest.raises(NodeError) as raised:
        load(files)
    assert problem in str(raised.value)


def test_bitnamis_variables_count_only_beside_the_one_that_marks_its_chart(load):
    theirs = {"RABBITMQ_USERNAME": "app", "RABBITMQ_PASSWORD": "secret"}
    assert load(**theirs).seed[:2] == ("guest", "guest")
    assert load(**theirs, RABBITMQ_SECURE_PASSWORD="yes").seed[:2] == ("app", "secret")


@given(st.lists(st.sampled_from(TOKENS) | st.text(max_size=3), max_size=12).map(" ".join))
def test_any_term_is_read_or_refused_in_one_line(tmp_path_factory, term):
    root = tmp_path_factory.getbasetemp() / "terms"
    for name in ("tcp_listeners", "heartbeat", "auth_backends"):
        try:
            settings_from(root, {"advanced.config": f"[{{rabbit, [{{{name}, {term}}}]}}]."})
        except NodeError as error:
            assert "advanced.config: " in str(error)
            assert "\n" not in str(error)


def test_plugins_that_are_lacking_are_named(load):
    config = load({"enabled_plugins": "[rabbitmq_management,rabbitmq_top]."})
    assert warns(config, "enabled_plugins: WarrenMQ lacks the plugin rabbitmq_top")


def test_the_prometheus_port_opens_only_when_asked_for(load):
    assert load({"rabbitmq.conf": "prometheus.return_per_object_metrics = true"}).prometheus == ()
    enabled = {"enabled_plugins": "[rabbitmq_prometheus]."}
    assert load(enabled).prometheus == (ListenerSettings(None, 15692),)
    assert load({"rabbitmq.conf": "prometheus.tcp.listener = none"}).prometheus == ()


def decoder(options):
    return f"[{{rabbit, [{{config_entry_decoder, [{options}]}}]}}]."


def test_an_encrypted_value_is_decrypted(load, tmp_path):
    files = {
        "rabbitmq.conf": f"default_pass = encrypted:{SEALED}",
        "advanced.config": decoder('{passphrase, <<"open sesame">>}'),
    }
    assert (load(files).seed.password, load(files).warnings) == ("s3cret", ())

    write_files(tmp_path, {"phrase": "open sesame\n"})
    advanced = f"""[{{rabbit, [{{default_pass, {{encrypted, <<"{SEALED_STRONGLY}">>}}}},
      {{config_entry_decoder, [{{passphrase, {{file, "{tmp_path}/phrase"}}}}, {STRONGLY}]}}]}}]."""
    assert load({"rabbitmq.conf": "", "advanced.config": advanced}).seed.password == "s3cret"


@pytest.mark.parametrize("options", ["", '{passphrase, "wrong"}', "{passphrase, prompt}"])
@pytest.mark.parametrize("value", [f"encrypted:{SEALED}", "encrypted:x", "$(SECRET)"])
def test_an_encrypted_value_is_never_the_password_itself(load, options, value):
    files = {
        "rabbitmq.conf": f"default_pass = {value}\nunsupported_settings = warn",
        "advanced.config": decoder(options),
    }
    with pytest.raises(NodeError, match=r":1: default_pass: .*config_entry_decoder"):
        load(files, SECRET=f"encrypted:{SEALED}")


def advanced(application, parameters):
    return {"advanced.config": f"[{{{application}, [{parameters}]}}]."}


@pytest.mark.parametrize(
    ("backend", "link"),
    [
        ("rabbit_auth_backend_http", "cached http"),
        ("{rabbit_auth_backend_http, rabbit_auth_backend_internal}", "cached http with internal"),
    ],
)
def test_advanced_config_names_the_cached_backend(load, backend, link):
    main = "auth_backends.1 = cache\nauth_cache.cached_backend = ldap\n"
    main += "auth_http.user_path = http://localhost/user"
    terms = advanced("rabbitmq_auth_backend_cache", f"{{cached_backend, {backend}}}")
    assert list(map(str, load({"rabbitmq.conf": main, **terms}).logins.links)) == [link]


# As RabbitMQ's schemas map them.
@pytest.mark.parametrize(
    ("parameter", "key"),
    [
        ("rabbit.classic_queues_enabled", "queue_types.classic.enabled"),
        ("rabbit.quorum_queues_enabled", "queue_types.quorum.enabled"),
        ("rabbit.local_random_exchange_enabled", "exchange_types.local_random.enabled"),
        ("rabbit.log_root", "log.dir"),
        ("rabbit.log.categories.default.level", "log.default.level"),
        ("rabbit.cluster_formation.peer_discovery_k8s.k8s_host", "cluster_formation.k8s.host"),
        (
            "rabbit.cluster_formation.peer_discovery_k8s.ssl_options.verify",
            "cluster_formation.k8s.tls.verify",
        ),
        ("rabbitmq_auth_backend_ldap.pool_size", "auth_ldap.connection_pool_size"),
        (
            "rabbitmq_auth_backend_ldap.ssl_hostname_verification",
            "auth_ldap.ssl_options.hostname_verification",
        ),
        ("rabbitmq_management.content_security_policy", "management.csp.policy"),
        ("rabbitmq_management.strict_transport_security", "management.hsts.policy"),
        ("rabbitmq_prometheus.ssl_config.ssl_opts.verify", "prometheus.ssl.verify"),
    ],
)
def test_a_term_whose_name_differs_finds_its_key(parameter, key):
    application, name, *inner = parameter.split(".")
    term = "value"
    for each in reversed(inner):
        term = [(Atom(each), term)]
    assert list(translate(application, name, term)) == [(key, "value")]


def test_advanced_config_may_name_no_definitions(load):
    assert load(advanced("rabbitmq_management", "{load_definitions, none}")).definitions is None


def test_an_address_among_the_socket_options_is_not_passed_over(load):
    with pytest.raises(NodeError, match=r"tcp_listen_options\.ip is not supported"):
        load(advanced("rabbit", "{tcp_listen_options, [binary, {ip, {127,0,0,1}}]}"))


def test_the_older_management_listener_keeps_to_the_newer_ones_address(load):
    main = "management.tcp.ip = 127.0.0.1\nmanagement.listener.port = 15672"
    assert load({"rabbitmq.conf": main}).management == (ListenerSettings("127.0.0.1", 15672),)


@pytest.mark.parametrize("service", ["management", "prometheus"])
def test_a_certificate_without_a_port_opens_no_plain_one_unasked(load, service):
    plugins = {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_management,rabbitmq_prometheus"}
    main = f"{service}.ssl.certfile = server.pem\n"
    with pytest.raises(NodeError, match="a port would open without TLS"):
        load({"rabbitmq.conf": main}, **plugins)
    for consent in (f"{service}.tcp.port = 8080", "unsupported_settings = warn"):
        assert warns(load({"rabbitmq.conf": main + consent}, **plugins), "certfile is not used")


def test_anonymous_logins_follow_the_mechanisms_and_their_user(load):
    def clients(text):
        return load({"rabbitmq.conf": text}).clients

    listed = clients("auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = ANONYMOUS")
    assert (listed.auth_mechanisms, listed.offers_anonymous) == (("PLAIN",), True)
    assert not clients("auth_mechanisms.1 = PLAIN").offers_anonymous
    assert clients("anonymous_login_user = none").anonymous_login is None
    assert clients("anonymous_login_user = a\nanonymous_login_pass = b").anonymous_login == (
        "a",
        "b",
    )
    with pytest.raises(NodeError, match="need another mechanism"):
        clients("auth_mechanisms.1 = ANONYMOUS")


def test_a_session_may_last_for_years(load):
    config = load({"rabbitmq.conf": "management.login_session_timeout = 5256000"})
    assert config.logins.session_seconds == 10 * 365 * 24 * 3600
