"""`warrenctl`'s verbs for shovels, which `set_parameter` defines."""

from typing import Final

from warrenmq.cli.ctl.session import CtlSession

# RabbitMQ's columns, and what its HTTP API calls each.
_COLUMNS: Final = {
    "name": "name",
    "vhost": "vhost",
    "type": "type",
    "state": "state",
    "blocked_status": "blocked_status",
    "node": "node",
    **{
        f"{long}{part}": f"{short}{part or '_uri'}"
        for long, short in (("source", "src"), ("destination", "dest"))
        for part in ("", "_protocol", "_queue", "_exchange", "_exchange_key")
    },
    "forwarded": "forwarded",
    "pending": "pending",
    "remaining": "remaining",
    "remaining_unacked": "remaining_unacked",
    "last_changed": "timestamp",
    "termination_reason": "reason",
}
# The others would not fit on a terminal.
_SHOWN_TO_PEOPLE: Final = (
    "name vhost state node source destination forwarded pending termination_reason"
)


def shovel_status(ctl: CtlSession) -> None:
    """Show the cluster's shovels, or with -p one vhost's. JSON and CSV have more columns."""
    ctl.announce(f"Shovel status on node {ctl.name}")
    rows = [
        {column: row.get(key) for column, key in _COLUMNS.items()}
        for row in ctl.call("list_shovels", vhost=ctl.chosen_vhost)
    ]
    is_whole = ctl.formatter in ("json", "csv")
    ctl.show_rows(rows, list(_COLUMNS) if is_whole else _SHOWN_TO_PEOPLE.split())


def restart_shovel(ctl: CtlSession, name: str) -> None:
    """Have a shovel connect and declare again, on whichever node it runs."""
    ctl.announce(f"Restarting dynamic Shovel {name} in virtual host {ctl.vhost}")
    ctl.call("restart_bridge", kind="shovel", vhost=ctl.vhost, name=name)


def delete_shovel(ctl: CtlSession, name: str, *, force: bool = False) -> None:
    """Stop a shovel and delete its definition. None is protected, so --force changes nothing."""
    ctl.announce(f"Deleting shovel {name} in vhost {ctl.vhost}")
    ctl.call("clear_parameter", vhost=ctl.vhost, component="shovel", name=name)


VERBS: Final = (shovel_status, restart_shovel, delete_shovel)
