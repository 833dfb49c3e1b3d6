"""`warrenctl`'s verbs for limits, parameters and definitions."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from msgspec import json

from warrenmq.cli.ctl.output import Row, json_text
from warrenmq.cli.ctl.previews import show_preview
from warrenmq.cli.ctl.session import CtlSession, VerbError, parse_json, usage_error
from warrenmq.core.errors import PreconditionFailedError


def set_vhost_limits(ctl: CtlSession, definition: str) -> None:
    """Limit a vhost's max-connections or max-queues. -1 lifts a limit."""
    ctl.announce(f'Setting vhost limits to "{definition}" for vhost "{ctl.vhost}" ...')
    ctl.call("set_vhost_limits", vhost=ctl.vhost, limits=parse_json(definition))


def clear_vhost_limits(ctl: CtlSession) -> None:
    """Lift a vhost's limits."""
    ctl.announce(f'Clearing vhost "{ctl.vhost}" limits ...')
    ctl.call("clear_vhost_limits", vhost=ctl.vhost)


def list_vhost_limits(ctl: CtlSession, *, global_: bool = False) -> None:
    """Show the limits of a vhost, or with --global of all."""
    _list_limits(ctl, "vhost", None if global_ else ctl.vhost)


def set_user_limits(ctl: CtlSession, user: str, definition: str) -> None:
    """Limit a user's max-connections or max-channels. -1 lifts a limit."""
    ctl.announce(f'Setting user limits to "{definition}" for user "{user}" ...')
    ctl.call("set_user_limits", user=user, limits=parse_json(definition))


def clear_user_limits(ctl: CtlSession, user: str, limit: str) -> None:
    """Lift one of a user's limits, or 'all'."""
    ctl.announce(f'Clearing {limit} limits for user "{user}" ...')
    ctl.call("clear_user_limits", user=user, name=None if limit == "all" else limit)


def list_user_limits(ctl: CtlSession, *, user: str = "guest", global_: bool = False) -> None:
    """Show the limits of a user, or with --global of all."""
    _list_limits(ctl, "user", None if global_ else user)


def set_parameter(ctl: CtlSession, component: str, name: str, value: str) -> None:
    """Set a parameter, such as a shovel, an operator_policy or vhost-limits."""
    # A URI may have a password in it.
    shown = "" if "://" in value.replace("\\/", "/") else f'to "{value}" '
    ctl.announce(
        f'Setting runtime parameter "{name}" for component "{component}" {shown}'
        f'in vhost "{ctl.vhost}" ...'
    )
    ctl.call(
        "set_parameter",
        vhost=ctl.vhost,
        component=component,
        name=name,
        value=parse_json(value, Any),
    )


def clear_parameter(ctl: CtlSession, component: str, name: str) -> None:
    """Remove such a parameter."""
    ctl.announce(
        f'Clearing runtime parameter "{name}" for component "{component}" '
        f'on vhost "{ctl.vhost}" ...'
    )
    ctl.call("clear_parameter", vhost=ctl.vhost, component=component, name=name)


def list_parameters(ctl: CtlSession) -> None:
    """List a vhost's parameters."""
    _list_parameters(ctl, lambda row: row)


def list_parameters_without_secrets(ctl: CtlSession) -> None:
    from warrenmq.bridges.uris import without_credentials

    _list_parameters(ctl, lambda row: row | {"value": without_credentials(row["value"])})


def _list_parameters(ctl: CtlSession, shown: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    ctl.announce(f'Listing runtime parameters for vhost "{ctl.vhost}" ...')
    rows = map(shown, ctl.call("list_parameters", vhost=ctl.vhost))
    ctl.show_rows(map(_with_json_value, rows), ["component", "name", "value"])


def set_global_parameter(ctl: CtlSession, name: str, value: str) -> None:
    """Keep a JSON value with the cluster."""
    ctl.announce(f'Setting global runtime parameter "{name}" to "{value}" ...')
    ctl.call("set_global_parameter", name=name, value=parse_json(value, Any))


def clear_global_parameter(ctl: CtlSession, name: str) -> None:
    """Remove such a value."""
    ctl.announce(f'Clearing global runtime parameter "{name}" ...')
    ctl.call("clear_global_parameter", name=name)


def list_global_parameters(ctl: CtlSession) -> None:
    """List those values."""
    ctl.announce("Listing global runtime parameters ...")
    ctl.show_rows(map(_with_json_value, ctl.call("list_global_parameters")), ["name", "value"])


def export_definitions(ctl: CtlSession, file: str, *, format_: str = "json") -> None:
    """Write all metadata, or with -p one vhost's, to a file or to '-'."""
    _require_json(format_)
    if file != "-":
        ctl.announce(f'Exporting definitions in JSON to a file at "{file}" ...')
    definitions = ctl.call_patiently("Exporting", "export_definitions", vhost=ctl.chosen_vhost)
    text = json.format(json_text(definitions))
    if file == "-":
        ctl.show(definitions, [text])
        return
    try:
        # It holds password hashes.
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            output.write(f"{text}\n".encode())
    except OSError as error:
        raise VerbError(os.EX_CANTCREAT, f"cannot write {file}: {error.strerror}") from error


def import_definitions(
    ctl: CtlSession, file: str = "-", *, format_: str = "json", preview: bool = False
) -> None:
    """Check a definitions file as a whole, then add what is in it."""
    _require_json(format_)
    source = "standard input" if file == "-" else f'a file at "{file}"'
    if not preview:
        ctl.announce(f"Importing definitions in JSON from {source} ...")
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise usage_error(f"cannot read {file}: {error.strerror}") from error
    try:
        if preview:
            show_preview(ctl, "preview_import", content=content, vhost=ctl.chosen_vhost)
            return
        result = ctl.call_patiently(
            "Importing", "import_definitions", content=content, vhost=ctl.chosen_vhost
        )
    except PreconditionFailedError as error:
        raise VerbError(os.EX_DATAERR, str(error)) from error
    for warning in result["warnings"]:
        ctl.warn(warning)
    ctl.announce(f"Imported, with {result['changes']} changes.")


def _require_json(format_: str) -> None:
    if format_.lower() != "json":
        raise usage_error("the only format for definitions is JSON")


def _with_json_value(row: Row) -> Row:
    return row | {"value": json_text(row["value"])}


def _list_limits(ctl: CtlSession, kind: str, name: str | None) -> None:
    whose = f"all {kind}s" if name is None else f'{kind} "{name}"'
    ctl.announce(f"Listing limits for {whose} ...")
    found = ctl.call(f"list_{kind}_limits", **{kind: name})
    rows = [{kind: row[kind], "limits": json_text(row["value"])} for row in found]
    if not rows:
        # Ansible reads the first line, and fails if there is none.
        ctl.show([], ["{}" if kind == "user" and name is not None else ""])
    elif name is None:
        ctl.show_rows(rows, [kind, "limits"])
    else:
        limits = rows[0]["limits"]
        ctl.show({"node": ctl.name, "result": "ok", "value": limits}, [limits])


VERBS: Final = (
    set_vhost_limits,
    clear_vhost_limits,
    list_vhost_limits,
    set_user_limits,
    clear_user_limits,
    list_user_limits,
    set_parameter,
    clear_parameter,
    list_parameters,
    set_global_parameter,
    clear_global_parameter,
    list_global_parameters,
    export_definitions,
    import_definitions,
)
