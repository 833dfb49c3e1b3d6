"""What becomes of each key of RabbitMQ 3.13's and 4.2's schemas. The docs' list is made from this.

In a pattern, `*` is any one name, `{a,b}` is either, and `=value` narrows it to that value. One
that is not honoured also covers the keys below it. The longest pattern that fits decides.
"""

import re
from enum import Enum
from functools import cache
from typing import Final, NamedTuple


class Verdict(Enum):
    # Some module takes it. If none does, it is refused.
    HONOURED = "honoured"
    # Accepted quietly.
    NO_MEANING = "without meaning here"
    # The node starts without it, and says so: nothing is less safe, and no message fares otherwise.
    NAMED = "refused with a warning"
    # The node does not start.
    REFUSED = "refused with an error"


class Group(NamedTuple):
    verdict: Verdict
    # The subject of honoured keys, and the reason for the others.
    why: str
    patterns: str


_TLS: Final = (
    "{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl,web_{mqtt,stomp}.ssl}"
)
_HTTP: Final = "{management.{tcp,ssl,listener.server},prometheus.{tcp,ssl}}"

_PROVIDER: Final = "auth_oauth2{,.oauth_providers.*}"
_RESOURCE_SERVER: Final = "auth_oauth2{,.resource_servers.*}"
_SIGN_ON: Final = "management{,.oauth_resource_servers.*}.oauth"
_BACKEND_TLS: Final = "auth_{http.ssl_options,ldap.ssl_options,oauth2{,.oauth_providers.*}.https}"

_HONOURED: Final = {
    "Ports": """
        listeners.{tcp,ssl} listeners.{tcp,ssl}.* tcp_listen_options.backlog proxy_protocol
        distribution.listener.{interface,port_range.min,port_range.max}
        {management,prometheus}.{tcp,ssl}.{port,ip} management.listener.{port,ip,ssl}
        prometheus.tcp.listener
    """,
    "HTTP": """
        management.{path_prefix,csp.policy,hsts.policy}
        management.headers.{content_type_options,frame_options,xss_protection}
        prometheus.{path,return_per_object_metrics}
    """,
    "TLS": f"""
        {_TLS}.{{certfile,keyfile,password,cacertfile,dhfile,verify,fail_if_no_peer_cert,depth}}
        {_TLS}.{{versions.*,ciphers.*,honor_cipher_order,client_renegotiation}}
        {_TLS}.{{crl_check,crl_sources.*,crl_sources.*.path}}
        ssl_cert_login_{{from,san_type,san_index}}
    """,
    "Clients": """
        heartbeat frame_max channel_max max_message_size client_memory_limits consumer_timeout
        initial_frame_max handshake_timeout loopback_users loopback_users.* auth_mechanisms.*
        quorum_queue.property_equivalence.relaxed_checks_on_redeclaration
        anonymous_login_{user,pass} link_max_per_session session_max_per_connection amqp1_0.product
    """,
    "Shovels": "shovel.topology.predeclared",
    "MQTT": """
        mqtt.listeners.{tcp,ssl} mqtt.listeners.{tcp,ssl}.* {mqtt,web_mqtt}.proxy_protocol
        mqtt.{vhost,exchange,allow_anonymous,disconnect_on_unauthorized,login_timeout,sparkplug}
        mqtt.ssl_cert_{login,client_id_from,login_san_type,login_san_index}
        mqtt.{max_session_expiry_interval_seconds,prefetch,durable_queue_type,topic_alias_maximum}
        mqtt.max_packet_size_{authenticated,unauthenticated}
        web_mqtt.{port,ws_path} web_mqtt.{tcp,ssl}.{port,ip,listener}
    """,
    "STOMP": """
        stomp.listeners.{tcp,ssl} stomp.listeners.{tcp,ssl}.* {stomp,web_stomp}.proxy_protocol
        stomp.default_{user,pass,vhost,topic_exchange,nack_requeue}
        stomp.{ssl_cert_login,implicit_connect,hide_server_info,login_timeout,max_frame_size}
        web_stomp.{port,ws_path,ws_frame,use_http_auth} web_stomp.{tcp,ssl}.{port,ip,listener}
    """,
    "The stream protocol": """
        stream.listeners.{tcp,ssl} stream.listeners.{tcp,ssl}.* stream.proxy_protocol
        stream.{frame_max,heartbeat} stream.advertised_{,tls_}{host,port}
    """,
    "Logins": """
        auth_backends.*{,.authn,.authz} auth_cache.cached_backend{,.authn,.authz}
        auth_cache.cache_{ttl,refusals,module} management.{disable_basic_auth,login_session_timeout}
    """,
    "OAuth 2": f"""
        auth_oauth2.{{resource_server_id,default_oauth_provider,verify_aud}}
        auth_oauth2.resource_servers.*.{{id,oauth_provider_id}}
        {_PROVIDER}.{{issuer,verify_issuer,jwks_uri,jwks_url,signing_keys.*,default_key}}
        {_PROVIDER}.{{algorithms.*,discovery_endpoint_path,discovery_endpoint_params.*}}
        {_PROVIDER}.{{authorization,token,end_session}}_endpoint
        {_RESOURCE_SERVER}.{{scope_prefix,resource_server_type,additional_scopes_key}}
        {_RESOURCE_SERVER}.{{preferred_username_claims.*,scope_aliases.*}}
        {_RESOURCE_SERVER}.scope_aliases.*.{{alias,scope}}
    """,
    "Single sign-on": f"""
        management.oauth_{{enabled,disable_basic_auth}}
        management.oauth_resource_servers.*.{{id,label,disabled}}
        {_SIGN_ON}_{{client_id,client_secret,scopes,provider_url,metadata_url,response_type}}
        {_SIGN_ON}_initiated_logon_type {_SIGN_ON}_{{authorization,token}}_endpoint_params.*
    """,
    "LDAP": """
        auth_ldap.{servers.*,port,use_ssl,use_starttls,timeout,idle_timeout,connection_pool_size}
        auth_ldap.{user_dn_pattern,user_bind_pattern,dn_lookup_attribute,dn_lookup_base}
        auth_ldap.group_lookup_base auth_ldap.{dn_lookup,other}_bind{,.user_dn,.password}
        auth_ldap.queries.{vhost_access,resource_access,topic_access,tags}
    """,
    "The HTTP backend": """
        auth_http.{user,vhost,resource,topic}_path
        auth_http.{http_method,request_timeout,connection_timeout,ssl_options.password}
    """,
    "TLS to a login backend": f"""
        {_BACKEND_TLS}.{{verify,peer_verification,hostname_verification}}
        {_BACKEND_TLS}.{{cacertfile,certfile,keyfile,versions.*}}
    """,
    "The cluster": """
        cores cluster_name feature_flags.auto_enable etcd.election_timeout unsupported_settings
    """,
    "Peer discovery": """
        cluster_formation.{peer_discovery_backend,node_type,bootstrap_node,target_cluster_size_hint}
        cluster_formation.{classic_config.nodes.*,dns.hostname} node_tags.*
        cluster_formation.k8s.{scheme,host,port,service_name,address_type,hostname_suffix,seed_node}
        cluster_formation.k8s.{cert,token,namespace}_path health_checks.require_majority
        cluster_formation.k8s.tls.{cacertfile,certfile,keyfile,verify,fail_if_no_peer_cert}
    """,
    "First contents": """
        default_{user,pass,vhost,queue_type} default_user_tags.* queue_{master,leader}_locator
        default_permissions.{configure,write,read} load_definitions management.load_definitions
        definitions.{import_backend,local.path,skip_if_unchanged}
    """,
    "Operators' actions": "definitions.merge_vhosts replay.refuse_when_full",
    "Alarms": """
        {vm_memory_high_watermark,disk_free_limit}.{relative,absolute}
        total_memory_available_override_value
    """,
    "Events": "event_exchange.vhost log.audit.level",
    "Logs": "log.{dir,file,console,default.level} log.{console,file}.{level,formatter}",
}

_NO_MEANING: Final = {
    "it tunes Erlang, or RabbitMQ's internals": """
        background_gc_{enabled,target_interval} classic_queue.default_version erlang.K
        cluster_keepalive_interval credentials_obfuscation default_worker_pool_size delegate_count
        definitions.hashing.algorithm hipe_compile memory_monitor_interval
        message_store_shutdown_timeout metadata_store mirroring_sync_{batch_size,max_throughput}
        mnesia_table_loading_retry_{limit,timeout} net_ticktime num_acceptors raft socket_writer
        queue_index_embed_msgs_below quorum_queue.{commands_soft_limit,compute_checksums}
        sysmon_handler vhost_restart_strategy vm_memory_calculation_strategy
        vm_memory_high_watermark_paging_ratio management.{db_cache_multiplier,delegate_count}
        log.{error_logger_format_depth,summarize_process_state} aws.prefer_imdsv2
        stream.num_acceptors stream.{initial_credits,credits_required_for_unblocking}
    """,
    "MQTT's sockets and buffers are not tuned, and retained messages are always replicated": """
        mqtt.{num_acceptors,tcp_listen_options,mailbox_soft_limit}
        mqtt.retained_message_store{,_dets_sync_interval} web_mqtt.{tcp,ssl}.backlog
        web_mqtt.{num_acceptors,cowboy_opts,ws_opts,use_file_handle_cache}
    """,
    "STOMP's sockets and buffers are not tuned": """
        stomp.{num_acceptors,tcp_listen_options} web_stomp.{tcp,ssl}.backlog
        web_stomp.{num_acceptors,cowboy_opts,ws_opts,use_file_handle_cache}
    """,
    "the majority always decides, and lost replicas are replaced automatically": """
        cluster_partition_handling quorum_queue.continuous_membership_reconciliation
    """,
    "a new node needs no lock or delay, and asks its peers until they answer": """
        cluster_formation.{discovery,lock}_retry_limit cluster_formation.discovery_retry_interval
        cluster_formation.{internal_lock_retries,lock_retry_timeout,randomized_startup_delay_range}
        cluster_formation.registration
    """,
    "sockets always have nodelay and keepalive, and their buffers and timeouts are not tuned": f"""
        tcp_listen_options ssl_handshake_timeout {{management,prometheus}}.ssl.backlog
        stream.tcp_listen_options
        {_HTTP}.{{compress,max_keepalive}} {_HTTP}.{{idle,inactivity,request,shutdown}}_timeout
    """,
    "OpenSSL sees to it": f"""
        {_TLS}.{{secure_renegotiate,honor_ecc_order,log_alert,log_level,bypass_pem_cache}}
        {_TLS}.reuse_sessions=true {{ssl_options,management.listener.ssl_opts}}=none
        ssl_allow_poodle_attack
        {_BACKEND_TLS}.{{secure_renegotiate,client_renegotiation,reuse_sessions,log_alert}}
        {_BACKEND_TLS}.honor_{{cipher,ecc}}_order {_BACKEND_TLS}.crl_check=false
        auth_{{http,ldap}}.ssl_options=none
    """,
    "figures are gathered when they are asked for": """
        collect_statistics collect_statistics_interval management_agent.disable_metrics_collector
        management.{rates_mode,sample_retention_policies,disable_stats,enable_queue_totals}
    """,
    "the log has no colours, and there is no API reference to protect": """
        log.console.{use_colors,color_esc_seqs} management.require_auth_for_api_reference
    """,
    "with this value, it asks for what is done anyway": """
        deprecated_features.permit.*=true reverse_dns_lookups=false
        {connection_max,ranch_connection_max,channel_max_per_node,vhost_max}=infinity
        {consumer_max_per_channel,cluster_queue_limit,cluster_exchange_limit}=infinity
        credential_validator.validation_backend=rabbit_credential_validator_accept_everything
        password_hashing_module=rabbit_password_hashing_sha256 event_exchange.protocol=amqp_0_9_1
        queue_types.{classic,quorum,stream}.enabled=true exchange_types.local_random.enabled=true
        prevent_startup_if_node_was_reset=false
        management.restrictions.*.disabled=false prometheus.authentication.enabled=false
        auth_ldap.log=false log.console.stdio=stdout
        log.{exchange,journald,syslog}=false log.{console,file}.formatter.single_line=true
        cluster_formation.node_cleanup.only_log_warning=true
        quorum_queue.initial_cluster_size=3 {mqtt,web_mqtt,web_stomp}.max_connections=infinity
    """,
}

_NAMED: Final = {
    "WarrenMQ does not have that protocol or plugin": """
        tracing runtime_parameters.limits
    """,
    "WarrenMQ does not have that feature": f"""
        stream.ssl_cert_login queue_types.stream.enabled
        cluster_tags deprecated_features.permit motd_file product reverse_dns_lookups
        management.{{cors,http_log_dir}} {_TLS}.reuse_sessions
        {{management_agent,prometheus}}.filter_aggregated_queue_metrics_pattern
    """,
    "shovels always run, and src-prefetch-count is their only credit": """
        shovel.{operating_mode,local.max_credit}
    """,
    "a federation link's timeouts are fixed, or in its URI": "federation",
    "it is for RabbitMQ 3's plugin, and AMQP 1.0 is as in RabbitMQ 4": "amqp1_0",
    "set mqtt.max_session_expiry_interval_seconds": "mqtt.subscription_ttl",
    "set anonymous_login_user and anonymous_login_pass": "mqtt.default_{user,pass}",
    "every shovel is dynamic: define it as a parameter": "shovel.{shovels,defaults}",
    "only forget_cluster_node removes a node": "cluster_formation.node_cleanup",
    "the API server lists the pods": "cluster_formation.k8s.ordinal_start",
    "peers are found by classic_config, dns or k8s, with no proxy": """
        cluster_formation.{aws,consul,etcd,proxy}
    """,
    "a backend's chain of certificates may have any length": f"{_BACKEND_TLS}.depth",
    "only a TLS server can ask for that": f"{_BACKEND_TLS}.fail_if_no_peer_cert",
    "the reason for each refused login is always logged": "auth_ldap.log",
    "each route has a limit of its own": "management.http.max_body_size",
    "all queues are in the data folder": "raft.data_dir",
    "definitions are read from files only": "definitions.{https,tls}",
    "the log goes to the console or a file": "log.{exchange,journald,syslog} log.console.stdio",
    "these categories have no level or file of their own": """
        log.{channel,connection,federation,mirroring,queue,ra,upgrade}
    """,
    "the log's two formats are fixed": "log.{console,file}.formatter.*",
    "use logrotate; a file that was moved is opened anew": "log.{default,file}.rotation",
}

_REFUSED: Final = {
    "logins would be checked otherwise than it asks": """
        auth_{backends,cache,http,ldap,oauth2} http_dispatch.auth_backends
        management.oauth_resource_servers prometheus.authentication.enabled
    """,
    "the port would open on other addresses; set listeners.*": "tcp_listen_options.{ip,ifaddr}",
    "passwords would be weaker than it asks": "credential_validator password_hashing_module",
    "certificates would be checked otherwise than it asks": f"""
        trust_store {_TLS}.{{cacerts,cert,key,dh,psk_identity,crl_cache,verify_fun,partial_chain}}
        {_TLS}.crl_sources.*.timeout
        {_TLS}.{{certs_keys,eccs,supported_groups,signature_algs,sni_fun,sni_hosts}}
    """,
    "what it forbids would be allowed": """
        management.restrictions queue_types.{classic,quorum}.enabled exchange_types
        prevent_startup_if_node_was_reset
    """,
    "the limit would not hold; set limits on vhosts and users": """
        connection_max ranch_connection_max channel_max_per_node consumer_max_per_channel vhost_max
        cluster_{queue,exchange}_limit {mqtt,web_mqtt,web_stomp}.max_connections
    """,
    "new vhosts would not get it; put it in a definitions file": """
        default_{limits,policies,users}
    """,
    "messages or queues would differ from what it asks": """
        message_interceptors incoming_message_interceptors event_exchange.protocol
        quorum_queue.initial_cluster_size mqtt.message_interceptors
    """,
    "the cluster would form otherwise than it asks": "cluster_formation",
}

GROUPS: Final = tuple(
    Group(verdict, why, patterns)
    for verdict, groups in zip(Verdict, (_HONOURED, _NO_MEANING, _NAMED, _REFUSED), strict=True)
    for why, patterns in groups.items()
)


def group_of(key: str, value: str | None) -> Group | None:
    """None for a key that neither RabbitMQ nor WarrenMQ has."""
    names = re.split(r"(?<!\\)\.", key)
    fitting = [
        (len(pattern), bool(wanted), -pattern.count("*"), index)
        for index, pattern, wanted in _patterns()
        if wanted in ("", (value or "").lower())
        and all(part in ("*", name) for part, name in zip(pattern, names, strict=False))
        # An honoured key, or a value, says nothing of the keys below it.
        and (len(pattern) == len(names) or (len(pattern) < len(names) and _is_open(index, wanted)))
    ]
    return GROUPS[max(fitting)[-1]] if fitting else None


def honoured_keys() -> set[str]:
    """Those without a name of the user's in them."""
    return {
        ".".join(pattern)
        for index, pattern, _ in _patterns()
        if GROUPS[index].verdict is Verdict.HONOURED and "*" not in pattern
    }


def expand(pattern: str) -> list[str]:
    """Spell out each `{a,b}`."""
    choice = re.search(r"\{([^{}]*)\}", pattern)
    if choice is None:
        return [pattern]
    before, after = pattern[: choice.start()], pattern[choice.end() :]
    spelled = (each for word in choice[1].split(",") for each in expand(before + word + after))
    return list(dict.fromkeys(spelled))


def _is_open(index: int, wanted: str) -> bool:
    return not wanted and GROUPS[index].verdict is not Verdict.HONOURED


@cache
def _patterns() -> list[tuple[int, list[str], str]]:
    """Each pattern's group, its names, and the value that it is narrowed to."""
    return [
        (index, key.split("."), value)
        for index, group in enumerate(GROUPS)
        for pattern in group.patterns.split()
        for key, _, value in (each.partition("=") for each in expand(pattern))
    ]
