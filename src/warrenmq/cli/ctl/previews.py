"""How `warrenctl` prints what `--preview` has found."""

from typing import Any

from warrenmq.cli.ctl.output import Row, json_text, printable
from warrenmq.cli.ctl.session import CtlSession


def show_preview(ctl: CtlSession, action: str, /, **arguments: object) -> None:
    preview = ctl.call_patiently("Previewing", action, **arguments)
    effects = preview["effects"]
    lines = [*(f"Warning: {text}" for text in preview["warnings"]), *preview["notes"]]
    lines += [f"  {_effect_line(effect)}" for effect in effects]
    if unlisted := preview["queues_changed"] + preview["exchanges_changed"] - len(effects):
        lines.append(f"  and {unlisted} more")
    ctl.show(preview, [*map(printable, lines), "This was a preview: nothing has been changed."])


def _effect_line(effect: Row) -> str:
    policies = {
        key.replace("_", " "): [name or None for name in effect[key]]
        for key in ("policy", "operator_policy")
    }
    parts = [
        f"{key} {_value(before)} -> {_value(after)}"
        for key, (before, after) in (policies | effect["settings"]).items()
        if before != after
    ]
    about = "about " if effect["is_estimate"] else ""
    for key, verb in (("dropped", "drops"), ("dead_lettered", "dead-letters")):
        if effect[key]:
            parts.append(f"{verb} {about}{effect[key]}")
    if effect["copies_removed"]:
        parts.append(f"loses its copy on {', '.join(effect['copies_removed'])}")
    return f"{effect['kind']} '{effect['name']}' in '{effect['vhost']}': {'; '.join(parts)}"


def _value(value: Any) -> str:
    return "none" if value is None else json_text(value)
