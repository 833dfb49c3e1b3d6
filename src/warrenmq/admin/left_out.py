"""What WarrenMQ leaves out of RabbitMQ's tools, and why. Refusals and the docs come from here."""

from fnmatch import fnmatchcase
from typing import Final, NamedTuple


class Omission(NamedTuple):
    """Names with spaces between, in which `*` is any text, and the reason that they share."""

    reason: str
    # A verb, or VERB:--OPTION.
    verbs: str = ""
    # Below /api/.
    routes: str = ""
    # /metrics/detailed has them with "detailed" in their names.
    metrics: str = ""


OMISSIONS: Final = (
    Omission(
        "WarrenMQ does not run on Erlang",
        verbs="eval eval_file exec remote_shell observer erlang_version erlang_cookie_hash "
        "force_gc hipe_compile maybe_stuck resolver_info runtime_thread_stats",
        routes="nodes/*/memory/ets* top/* process/*",
        metrics="erlang_* rabbitmq_erlang_* rabbitmq_*_process_reductions_total rabbitmq_memory_*",
    ),
    Omission(
        "WarrenMQ has no Mnesia or Khepri: use cluster_status and force_boot",
        verbs="schema_info metadata_store_status force_standalone_khepri_boot "
        "forget_cluster_node:--offline",
        metrics="rabbitmq_schema_db_*",
    ),
    Omission(
        "queues have WarrenMQ's own log, which compacts itself and pages out unasked",
        verbs="force_checkpoint reclaim_quorum_memory",
        metrics="rabbitmq_raft_* rabbitmq_io_* rabbitmq_msg_store_* rabbitmq_queue_index_* "
        "rabbitmq_queue_disk_* rabbitmq_queue_messages_*ram* rabbitmq_queue_messages_paged_out*",
    ),
    Omission(
        "streams have no coordinator of their own: use stream_status and cluster_status",
        verbs="coordinator_status",
    ),
    Omission("set_policy sets a stream's retention", verbs="set_stream_retention_policy"),
    Omission(
        "every shovel is dynamic: define it as a parameter, or in a definitions file",
        metrics="rabbitmq_shovel_static",
    ),
    Omission("MQTT keeps no record of nodes", verbs="decommission_mqtt_node"),
    Omission(
        "WarrenMQ writes no trace files: use trace_on, or tail a queue or an exchange",
        routes="traces traces/* trace-files trace-files/*",
    ),
    Omission(
        "mirrored queues are not deprecated here, so their policies need not be found or removed",
        verbs="check_if_cluster_has_classic_queue_mirroring_policy "
        "list_policies_with_classic_queue_mirroring "
        "list_operator_policies_with_classic_queue_mirroring "
        "remove_classic_queue_mirroring_from_policies",
    ),
    Omission("catching up never blocks a queue, so it always runs", verbs="cancel_sync_queue"),
    Omission("a virtual host runs on every node that does", verbs="reconcile_vhosts"),
    Omission(
        "a node keeps its name: join a new node, and forget the old one",
        verbs="rename_cluster_node update_cluster_nodes",
    ),
    Omission(
        "there is no statistics database to reset, as figures are read when they are asked for",
        verbs="reset_stats_db",
        routes="reset reset/*",
    ),
    Omission(
        "the disk is always watched: set_disk_free_limit 0 turns its alarm off",
        verbs="activate_free_disk_space_monitoring deactivate_free_disk_space_monitoring",
    ),
    Omission(
        "settings may hold secrets, so a node does not send them: status names its files, "
        "and warrenmq check-config checks them",
        verbs="environment os_env command_line_arguments",
        routes="config/effective",
    ),
    Omission(
        "WarrenMQ reads encrypted settings, but makes none: use $(VARIABLE) for a secret",
        verbs="encode decode encrypt_conf_value decrypt_conf_value list_ciphers list_hashes",
    ),
    Omission(
        "signing keys come from the configuration, or from the provider's JWKS",
        verbs="add_signing_key add_uaa_key",
    ),
    Omission(
        "the system's own tools do this: openssl, ip, getent and tail -F",
        verbs="cipher_suites tls_versions list_network_interfaces resolve_hostname log_tail_stream",
    ),
    Omission(
        "peers are discovered only as a new node starts, and its log says whom it waits for",
        verbs="discover_peers",
    ),
    Omission("only RabbitMQ's own web UI reads it", routes="auth"),
    Omission("bind a queue to amq.rabbitmq.event instead", verbs="consume_event_stream"),
    Omission(
        "logins are counted by protocol, and the log names the source of each refused one",
        verbs="enable_auth_attempt_source_tracking disable_auth_attempt_source_tracking "
        "list_node_auth_attempt_stats:--by-source",
        routes="auth/attempts/*/source",
        metrics="rabbitmq_auth_attempts_detailed_*",
    ),
    Omission(
        "browse shows any of a queue's messages, and changes nothing",
        verbs="peek",
    ),
    Omission(
        "list_bindings shows each binding's weight, which decides its share",
        verbs="consistent_hash_exchange_ring_state",
    ),
    Omission(
        "an operator's import always runs: definitions.skip_if_unchanged is for those at start",
        verbs="import_definitions:--skip-if-unchanged",
    ),
    Omission(
        "counting this would add work for every message",
        verbs="message_size_stats",
        metrics="rabbitmq_message_size_bytes rabbitmq_queue_messages_persistent* "
        "rabbitmq_exchange_messages_confirmed_total rabbitmq_exchange_messages_unroutable_* "
        "rabbitmq_connection_*_packets*",
    ),
    Omission("Prometheus records the time and size of a scrape itself", metrics="telemetry_*"),
)


def why_no_verb(verb: str) -> str | None:
    return next((each.reason for each in OMISSIONS if is_among(verb, each.verbs)), None)


def why_no_route(path: str) -> str | None:
    return next((each.reason for each in OMISSIONS if is_among(path, each.routes)), None)


def is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
