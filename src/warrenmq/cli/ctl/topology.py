"""`warrenctl`'s verbs for queues, exchanges, bindings and policies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from warrenmq.cli.ctl.output import Row, json_text
from warrenmq.cli.ctl.previews import show_preview
from warrenmq.cli.ctl.session import (
    CtlSession,
    VerbError,
    chosen_columns,
    integer,
    parse_json,
    usage_error,
)
from warrenmq.core.catalog.errors import NoSuchQueueError

_QUEUE_COLUMNS: Final = """
    type state durable auto_delete exclusive owner_pid arguments changed_arguments
    policy operator_policy effective_policy_definition
    messages_ready messages_unacknowledged messages_dlx consumers
    consumer_capacity consumer_utilisation head_message_timestamp oldest_message_age
    memory message_bytes message_bytes_ready message_bytes_unacknowledged
    leader partition_leaders mirrors synchronised_mirrors catching_up members online
    pid slave_pids synchronised_slave_pids mirror_pids synchronised_mirror_pids
"""
_BINDING_COLUMNS: Final = (
    "source_name source_kind destination_name destination_kind routing_key arguments"
)


def list_queues(
    ctl: CtlSession, *columns: str, online: bool = False, offline: bool = False, local: bool = False
) -> None:
    """List a vhost's queues: all, or those up, down, or led by this node."""
    chosen = chosen_columns(columns, "name messages", _QUEUE_COLUMNS)
    ctl.announce(f"Timeout: {ctl.timeout or 60.0} seconds ...")
    ctl.announce(f"Listing queues for vhost {ctl.vhost} ...")
    rows = ctl.call("list_queues", vhost=ctl.vhost)
    if online != offline:
        rows = [row for row in rows if (row["state"] == "running") == online]
    if local:
        name = ctl.name
        rows = [row for row in rows if row["leader"] == name]
    for row in rows:
        row["effective_policy_definition"] = sorted(row["effective_policy_definition"].items())
        row["mirror_pids"] = row["slave_pids"]
        row["synchronised_mirror_pids"] = row["synchronised_slave_pids"]
    ctl.show_rows(rows, chosen)
    if not offline and (down := sum(row["state"] != "running" for row in rows)):
        ctl.warn(f"{down} of these queues cannot be reached: --offline lists them")


def list_unresponsive_queues(ctl: CtlSession, *columns: str, local: bool = False) -> None:
    """List a vhost's queues whose leader does not answer."""
    list_queues(ctl, *(columns or ["name"]), offline=True, local=local)


def purge_queue(ctl: CtlSession, queue: str) -> None:
    """Drop a queue's ready messages."""
    ctl.announce(f"Purging queue '{queue}' in vhost '{ctl.vhost}' ...")
    with _missing_queue_exits(os.EX_DATAERR):
        ctl.call("purge_queue", vhost=ctl.vhost, name=queue)


def delete_queue(
    ctl: CtlSession,
    queue: str,
    *,
    if_empty: bool = False,
    if_unused: bool = False,
    force: bool = False,
) -> None:
    """Delete a queue, even one whose node is down."""
    # RabbitMQ needs `force` for a protected queue. No queue is protected here.
    ctl.announce(f"Deleting queue '{queue}' on vhost '{ctl.vhost}' ...")
    with _missing_queue_exits(os.EX_USAGE):
        ready = ctl.call(
            "delete_queue", vhost=ctl.vhost, name=queue, if_empty=if_empty, if_unused=if_unused
        )
    count = "an unknown number of" if ready is None else ready
    ctl.announce(f"Queue was successfully deleted with {count} ready messages")


def list_exchanges(ctl: CtlSession, *columns: str) -> None:
    """List a vhost's exchanges."""
    chosen = chosen_columns(columns, "name type", "durable auto_delete internal arguments policy")
    ctl.announce(f"Listing exchanges for vhost {ctl.vhost} ...")
    ctl.show_rows(ctl.call("list_exchanges", vhost=ctl.vhost), chosen)


def list_bindings(ctl: CtlSession, *columns: str) -> None:
    """List a vhost's bindings."""
    chosen = chosen_columns(columns, _BINDING_COLUMNS)
    ctl.announce(f"Listing bindings for vhost {ctl.vhost}...")
    ctl.show_rows(ctl.call("list_bindings", vhost=ctl.vhost), chosen)


def set_policy(
    ctl: CtlSession,
    name: str,
    pattern: str,
    definition: str,
    *,
    priority: str = "0",
    apply_to: str = "all",
    preview: bool = False,
) -> None:
    """Apply a JSON definition to the queues and exchanges that match."""
    _set_policy(ctl, name, pattern, definition, priority, apply_to, preview, operator=False)


def clear_policy(ctl: CtlSession, name: str, *, preview: bool = False) -> None:
    """Remove a policy."""
    _clear_policy(ctl, name, preview, operator=False)


def list_policies(ctl: CtlSession) -> None:
    """List a vhost's policies."""
    ctl.announce(f'Listing policies for vhost "{ctl.vhost}" ...')
    _list_policies(ctl, operator=False)


def list_policies_that_match(ctl: CtlSession, name: str, *, object_type: str = "queue") -> None:
    """List the policies that fit a queue or exchange. The first is in force."""
    if object_type not in ("queue", "exchange"):
        raise usage_error(f"the object type must be queue or exchange, not '{object_type}'")
    ctl.announce(f"Listing policies that match {object_type} '{name}' in vhost '{ctl.vhost}' ...")
    subject = {"vhost": ctl.vhost, "name": name, "is_queue": object_type == "queue"}
    _show_policies(ctl, ctl.call("list_matching_policies", **subject))


def set_operator_policy(
    ctl: CtlSession,
    name: str,
    pattern: str,
    definition: str,
    *,
    priority: str = "0",
    apply_to: str = "all",
    preview: bool = False,
) -> None:
    """Set limits that no policy or argument can raise."""
    _set_policy(ctl, name, pattern, definition, priority, apply_to, preview, operator=True)


def clear_operator_policy(ctl: CtlSession, name: str, *, preview: bool = False) -> None:
    """Remove an operator policy."""
    _clear_policy(ctl, name, preview, operator=True)


def list_operator_policies(ctl: CtlSession) -> None:
    """List a vhost's operator policies."""
    ctl.announce(f'Listing operator policy overrides for vhost "{ctl.vhost}" ...')
    _list_policies(ctl, operator=True)


def _set_policy(
    ctl: CtlSession,
    name: str,
    pattern: str,
    text: str,
    priority: str,
    apply_to: str,
    preview: bool,
    operator: bool,
) -> None:
    rank = integer(priority, "the priority")
    policy = {
        "vhost": ctl.vhost,
        "name": name,
        "pattern": pattern,
        "priority": rank,
        "apply_to": apply_to,
        "operator": operator,
    }
    if preview:
        show_preview(ctl, "preview_set_policy", definition=parse_json(text), **policy)
        return
    ctl.announce(
        f'Setting {"operator policy override" if operator else "policy"} "{name}" for pattern '
        f'"{pattern}" to "{text}" with priority "{priority}" for vhost "{ctl.vhost}" ...'
    )
    ctl.call("set_policy", definition=parse_json(text), **policy)


def _clear_policy(ctl: CtlSession, name: str, preview: bool, operator: bool) -> None:
    if preview:
        show_preview(ctl, "preview_clear_policy", vhost=ctl.vhost, name=name, operator=operator)
        return
    kind = "operator policy" if operator else "policy"
    ctl.announce(f'Clearing {kind} "{name}" on vhost "{ctl.vhost}" ...')
    ctl.call("clear_policy", vhost=ctl.vhost, name=name, operator=operator)


def _list_policies(ctl: CtlSession, operator: bool) -> None:
    _show_policies(ctl, ctl.call("list_policies", vhost=ctl.vhost, operator=operator))


def _show_policies(ctl: CtlSession, rows: list[Row]) -> None:
    for row in rows:
        # A string even in JSON output, as tools that read rabbitmqctl's expect.
        row["definition"] = json_text(dict(sorted(row["definition"].items())))
    ctl.show_rows(rows, ["vhost", "name", "pattern", "apply-to", "definition", "priority"])


@contextmanager
def _missing_queue_exits(status: int) -> Iterator[None]:
    """rabbitmqctl's exit code for a missing queue depends on the verb."""
    try:
        yield
    except NoSuchQueueError as error:
        raise VerbError(status, f"Queue not found: {error}") from error


VERBS: Final = (
    list_queues,
    list_unresponsive_queues,
    purge_queue,
    delete_queue,
    list_exchanges,
    list_bindings,
    set_policy,
    clear_policy,
    list_policies,
    list_policies_that_match,
    set_operator_policy,
    clear_operator_policy,
    list_operator_policies,
)
