"""Every metric: its name, which reading it comes from, and its help text."""

from typing import Final, NamedTuple

from warrenmq.management.metrics.stream_protocol import STREAM_ERRORS

_PER_OBJECT: Final = (
    "queue",
    "queue_traffic",
    "exchange",
    "delayed",
    "connection",
    "channel",
    "shovel",
    "link",
    "stream",
)
# The fields of a node's reading that all its cores share.
_OF_MACHINE: Final = (
    "memory",
    "memory_alarm",
    "vm_memory_high_watermark_limit",
    "disk_alarm",
    "disk_free",
    "disk_free_limit",
)
_OLDEST_AGE: Final = "warrenmq_queue_oldest_message_age_seconds"
_DEAD: Final = "rabbitmq_global_messages_dead_lettered"


class Family(NamedTuple):
    source: str
    # The values of `family` for which /metrics/detailed has it.
    groups: tuple[str, ...]
    name: str
    field: str
    help: str

    @property
    def kind(self) -> str:
        if self.source == "lag":
            return "histogram"
        return "counter" if self.name.endswith("_total") else "gauge"

    @property
    def is_per_object(self) -> bool:
        return self.source in _PER_OBJECT

    @property
    def is_info(self) -> bool:
        """It names the node or its versions, and every path has it."""
        return self.source in ("identity", "build")

    @property
    def is_of_cluster(self) -> bool:
        """Every node gives the same, so only /metrics/detailed has it, under its own name."""
        return self.source.startswith("cluster_")

    @property
    def is_of_machine(self) -> bool:
        """With several cores it is given once, and not for each."""
        if self.source == "node":
            return self.field in _OF_MACHINE
        return self.is_info or self.is_of_cluster or self.source in ("memory", "core")

    def total_of(self, values: list[float]) -> float:
        """One value for all of a node's objects."""
        return max(values, default=0) if self.name == _OLDEST_AGE else sum(values)


def _group(source: str, groups: str, *metrics: tuple[str, str, str]) -> list[Family]:
    return [Family(source, tuple(groups.split()), *metric) for metric in metrics]


FAMILIES: Final = (
    *_group("identity", "", ("rabbitmq_identity_info", "info", "The node and its cluster")),
    *_group("build", "", ("rabbitmq_build_info", "info", "Versions")),
    *_group(
        "node",
        "node_coarse_metrics",
        ("rabbitmq_alarms_memory_used_watermark", "memory_alarm", "1 during a memory alarm"),
        ("rabbitmq_alarms_free_disk_space_watermark", "disk_alarm", "1 during a disk alarm"),
        ("rabbitmq_alarms_file_descriptor_limit", "descriptor_alarm", "1 while it is raised"),
        ("rabbitmq_process_open_fds", "fd_used", "Open file descriptors"),
        ("rabbitmq_process_max_fds", "fd_total", "The limit on file descriptors"),
        ("rabbitmq_process_open_tcp_sockets", "connections", "Sockets of clients"),
        ("rabbitmq_process_max_tcp_sockets", "fd_total", "The limit on sockets"),
        ("rabbitmq_process_resident_memory_bytes", "memory", "Memory in use"),
        ("rabbitmq_resident_memory_limit_bytes", "vm_memory_high_watermark_limit", "Alarm level"),
        ("rabbitmq_disk_space_available_bytes", "disk_free", "Free disk space"),
        ("rabbitmq_disk_space_available_limit_bytes", "disk_free_limit", "Alarm level"),
        ("rabbitmq_erlang_uptime_seconds", "uptime", "Uptime, under the name that dashboards use"),
        ("process_start_time_seconds", "started", "When the process started"),
        ("rabbitmq_connections", "connections", "Open connections"),
        ("rabbitmq_channels", "channels", "Open channels"),
        ("rabbitmq_queues", "queues", "Queues that this node leads"),
        ("rabbitmq_consumers", "consumers", "Consumers of those queues"),
        ("rabbitmq_unreachable_cluster_peers_count", "unreachable", "Members out of reach"),
        (
            "warrenmq_metadata_can_commit",
            "can_commit",
            "1 while declares and failovers are possible",
        ),
        ("warrenmq_failovers_total", "failovers", "Queues that this node has taken over"),
        ("warrenmq_contained_faults_total", "faults", "Internal errors that the node survived"),
        ("warrenmq_fsyncs_total", "fsyncs", "Calls of fsync for messages"),
        ("warrenmq_fsync_seconds_total", "fsync_seconds", "Time spent in those calls"),
    ),
    *_group(
        "node",
        "node_persister_metrics",
        ("rabbitmq_io_sync_ops_total", "fsyncs", "Calls of fsync for messages"),
        ("rabbitmq_io_sync_time_seconds_total", "fsync_seconds", "Time spent in those calls"),
    ),
    *_group(
        "core",
        "node_coarse_metrics",
        ("warrenmq_core_up", "up", "1 if the core answered this scrape"),
        ("warrenmq_core_restarts_total", "restarts", "Times that the core was started again"),
        ("warrenmq_core_resident_memory_bytes", "rss", "The core's share of the memory in use"),
    ),
    *_group(
        "memory",
        "",
        ("rabbitmq_memory_classic_queue_erlang_process_bytes", "queue_procs", "Their messages"),
        ("rabbitmq_memory_quorum_queue_erlang_process_bytes", "quorum_queue_procs", "Likewise"),
        ("rabbitmq_memory_other_system_bytes", "other_system", "The rest, mirrors included"),
    ),
    *_group(
        "lag",
        "node_coarse_metrics",
        ("warrenmq_event_loop_lag_seconds", "value", "How late a timer ran, 20 times a second"),
    ),
    *_group(
        "node",
        "connection_churn_metrics",
        ("rabbitmq_connections_opened_total", "connection_created", "Connections opened"),
        ("rabbitmq_connections_closed_total", "connection_closed", "Connections closed"),
        ("rabbitmq_channels_opened_total", "channel_created", "Channels opened"),
        ("rabbitmq_channels_closed_total", "channel_closed", "Channels closed"),
        ("rabbitmq_queues_declared_total", "queue_declared", "Declares, of existing queues too"),
        ("rabbitmq_queues_created_total", "queue_created", "Queues created"),
        ("rabbitmq_queues_deleted_total", "queue_deleted", "Queues deleted"),
    ),
    *_group(
        "protocol",
        "global_metrics",
        ("rabbitmq_global_messages_received_total", "publish", "Published"),
        ("rabbitmq_global_messages_received_confirm_total", "publish_for_confirm", "With confirms"),
        ("rabbitmq_global_messages_routed_total", "publish_out", "Put into a queue"),
        ("rabbitmq_global_messages_confirmed_total", "confirm", "Confirmed"),
        ("rabbitmq_global_messages_unroutable_dropped_total", "drop_unroutable", "Dropped"),
        ("rabbitmq_global_messages_unroutable_returned_total", "return_unroutable", "Returned"),
        ("rabbitmq_global_messages_delivered_total", "deliver_get", "Delivered in any way"),
        ("rabbitmq_global_messages_delivered_consume_manual_ack_total", "deliver", "With ack"),
        ("rabbitmq_global_messages_delivered_consume_auto_ack_total", "deliver_no_ack", "No ack"),
        ("rabbitmq_global_messages_delivered_get_manual_ack_total", "get", "Got, with ack"),
        ("rabbitmq_global_messages_delivered_get_auto_ack_total", "get_no_ack", "Got, no ack"),
        ("rabbitmq_global_messages_get_empty_total", "get_empty", "Gets that found nothing"),
        ("rabbitmq_global_messages_redelivered_total", "redeliver", "Delivered again"),
        ("rabbitmq_global_messages_acknowledged_total", "ack", "Acknowledged"),
        ("rabbitmq_global_publishers", "publishers", "Open channels that have published"),
        ("rabbitmq_global_consumers", "consumers", "Consumers of this node's clients"),
    ),
    *_group(
        "stream_errors",
        "global_metrics",
        *(
            (f"rabbitmq_global_stream_error_{name}_total", name, "Stream clients given that code")
            for name in STREAM_ERRORS.values()
        ),
    ),
    *_group(
        "stream_lag",
        "stream_consumer_metrics",
        ("rabbitmq_stream_consumer_max_offset_lag", "offset_lag", "Of the slowest stream client"),
    ),
    *_group(
        "logins",
        "auth_attempt_metrics",
        ("rabbitmq_auth_attempts_total", "auth_attempts", "Logins that were tried"),
        ("rabbitmq_auth_attempts_succeeded_total", "auth_attempts_succeeded", "Accepted"),
        ("rabbitmq_auth_attempts_failed_total", "auth_attempts_failed", "Refused"),
    ),
    *_group(
        "deaths",
        "global_metrics",
        (f"{_DEAD}_expired_total", "expired", "Messages whose TTL ran out"),
        (f"{_DEAD}_maxlen_total", "maxlen", "Messages that a length limit pushed out"),
        (f"{_DEAD}_rejected_total", "rejected", "Messages that a consumer rejected"),
        (f"{_DEAD}_delivery_limit_total", "delivery_limit", "Messages returned too often"),
        (f"{_DEAD}_confirmed_total", "confirmed", "At-least-once dead letters that have arrived"),
    ),
    *_group(
        "copy",
        "queue_coarse_metrics queue_consumer_count queue_metrics queue_delivery_metrics",
        ("rabbitmq_queue_info", "info", "The queues that this node leads or mirrors"),
    ),
    *_group(
        "queue",
        "queue_coarse_metrics",
        ("rabbitmq_queue_messages", "messages", "All that the queue holds"),
        ("rabbitmq_queue_messages_ready", "messages_ready", "Messages that await a consumer"),
        ("rabbitmq_queue_messages_unacked", "messages_unacknowledged", "Messages with consumers"),
        ("warrenmq_queue_messages_dlx", "messages_dlx", "Dead letters that await their target"),
    ),
    *_group(
        "queue",
        "queue_consumer_count queue_metrics",
        ("rabbitmq_queue_consumers", "consumers", "Consumers"),
    ),
    *_group(
        "queue",
        "queue_metrics",
        ("rabbitmq_queue_messages_bytes", "message_bytes", "Size of all bodies"),
        ("rabbitmq_queue_messages_ready_bytes", "message_bytes_ready", "Size of ready bodies"),
        ("rabbitmq_queue_messages_unacked_bytes", "message_bytes_unacknowledged", "The others"),
        ("rabbitmq_queue_process_memory_bytes", "memory", "Memory that messages take"),
        ("rabbitmq_queue_consumer_capacity", "consumer_capacity", "How well consumers keep up"),
        ("rabbitmq_queue_consumer_utilisation", "consumer_utilisation", "The same"),
        (_OLDEST_AGE, "oldest_seconds", "How long the oldest message has been in the queue"),
    ),
    *_group(
        "queue_head",
        "queue_metrics",
        ("rabbitmq_queue_head_message_timestamp", "head_message_timestamp", "Of the next message"),
    ),
    *_group(
        "queue",
        "queue_replication_metrics",
        ("warrenmq_queue_replication_lag_bytes", "lag_bytes", "What the slowest mirror is behind"),
        ("warrenmq_queue_catch_up_messages", "lacking", "What mirrors being filled still lack"),
        ("warrenmq_queue_unsynchronised_mirrors", "unsynchronised", "Mirrors out of sync"),
    ),
    *_group(
        "stream",
        "queue_metrics",
        ("rabbitmq_stream_segments", "segments", "The files that a stream's log is in"),
    ),
    *_group(
        "delayed",
        "exchange_delay_metrics",
        ("warrenmq_exchange_delayed_messages", "messages", "Messages that await their time"),
    ),
    *_group(
        "queue_traffic",
        "channel_queue_exchange_metrics",
        ("rabbitmq_queue_messages_published_total", "publish", "Published through this node"),
    ),
    *_group(
        "queue_traffic",
        "queue_exchange_metrics",
        ("rabbitmq_queue_exchange_messages_published_total", "publish", "Through any exchange"),
    ),
    *_group(
        "queue_traffic",
        "queue_delivery_metrics",
        ("rabbitmq_queue_messages_delivered_ack_total", "deliver", "Delivered, with ack"),
        ("rabbitmq_queue_messages_delivered_total", "deliver_no_ack", "Delivered, no ack"),
        ("rabbitmq_queue_messages_redelivered_total", "redeliver", "Delivered again"),
        ("rabbitmq_queue_messages_acked_total", "ack", "Acknowledged"),
        ("rabbitmq_queue_get_ack_total", "get", "Got, with ack"),
        ("rabbitmq_queue_get_total", "get_no_ack", "Got, no ack"),
        ("rabbitmq_queue_get_empty_total", "get_empty", "Gets that found nothing"),
    ),
    *_group(
        "exchange",
        "exchange_metrics",
        ("rabbitmq_exchange_messages_published_total", "publish_in", "Published through this node"),
    ),
    *_group("cluster_vhost", "vhost_status", ("rabbitmq_cluster_vhost_status", "info", "Always 1")),
    *_group(
        "cluster_exchange",
        "exchange_names",
        ("rabbitmq_cluster_exchange_name", "info", "The exchanges that clients can publish to"),
    ),
    *_group(
        "cluster_exchange",
        "exchange_bindings",
        ("rabbitmq_cluster_exchange_bindings", "bindings", "Bindings from the exchange"),
    ),
    *_group(
        "connection",
        "connection_coarse_metrics",
        ("rabbitmq_connection_incoming_bytes_total", "recv_oct", "Bytes received"),
        ("rabbitmq_connection_outgoing_bytes_total", "send_oct", "Bytes sent"),
    ),
    *_group(
        "connection",
        "connection_metrics",
        ("rabbitmq_connection_channels", "channels", "Open channels"),
    ),
    *_group(
        "channel",
        "channel_metrics",
        ("rabbitmq_channel_consumers", "consumer_count", "Consumers"),
        ("rabbitmq_channel_messages_unacked", "messages_unacknowledged", "Awaiting an ack"),
        ("rabbitmq_channel_messages_unconfirmed", "messages_unconfirmed", "Awaiting a confirm"),
        ("rabbitmq_channel_messages_uncommitted", "messages_uncommitted", "In a transaction"),
        ("rabbitmq_channel_acks_uncommitted", "acks_uncommitted", "In a transaction"),
        ("rabbitmq_consumer_prefetch", "prefetch_count", "The limit for each consumer"),
        ("rabbitmq_channel_prefetch", "global_prefetch_count", "The limit for the channel"),
    ),
    *_group(
        "channel",
        "channel_exchange_metrics",
        ("rabbitmq_channel_messages_published_total", "publish", "Published"),
        ("rabbitmq_channel_messages_confirmed_total", "confirm", "Confirmed"),
        ("rabbitmq_channel_messages_unroutable_returned_total", "return_unroutable", "Returned"),
        ("rabbitmq_channel_messages_unroutable_dropped_total", "drop_unroutable", "Dropped"),
    ),
    *_group(
        "channel",
        "channel_queue_metrics",
        ("rabbitmq_channel_messages_delivered_ack_total", "deliver", "Delivered, with ack"),
        ("rabbitmq_channel_messages_delivered_total", "deliver_no_ack", "Delivered, no ack"),
        ("rabbitmq_channel_messages_redelivered_total", "redeliver", "Delivered again"),
        ("rabbitmq_channel_messages_acked_total", "ack", "Acknowledged"),
        ("rabbitmq_channel_get_ack_total", "get", "Got, with ack"),
        ("rabbitmq_channel_get_total", "get_no_ack", "Got, no ack"),
        ("rabbitmq_channel_get_empty_total", "get_empty", "Gets that found nothing"),
    ),
    *_group("shovel_state", "shovel_metrics", ("rabbitmq_shovel_dynamic", "count", "Shovels")),
    *_group(
        "shovel",
        "shovel_metrics",
        ("warrenmq_shovel_running", "up", "1 while it is connected at both ends"),
        ("warrenmq_shovel_blocked", "blocked", "1 while an alarm or a refusal holds it"),
        ("warrenmq_shovel_messages_pending", "pending", "Taken, and not yet confirmed"),
        ("warrenmq_shovel_messages_forwarded_total", "forwarded", "Moved since it was started"),
    ),
    *_group("link_state", "federation_metrics", ("rabbitmq_federation_links", "count", "Links")),
    *_group(
        "link",
        "federation_metrics",
        ("warrenmq_federation_link_running", "up", "1 while it is connected"),
        ("warrenmq_federation_link_messages_pending", "pending", "Taken, and not yet confirmed"),
        ("warrenmq_federation_link_messages_forwarded_total", "forwarded", "Since its start"),
    ),
)
