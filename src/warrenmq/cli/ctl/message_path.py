"""`warrenctl route`: where a message would go."""

from typing import Final

from warrenmq.cli.ctl.output import Row, json_text, printable
from warrenmq.cli.ctl.session import CtlSession, parse_json

_WAYS: Final = {
    "publish": "published with key {key}",
    "binding": "by binding {key}",
    "default": "by its name",
    "alternate": "as the alternate exchange",
    "expired": "if it expires, with key {key}",
    "rejected": "if it is rejected, with key {key}",
}
_SUMMARIES: Final = {
    "queues": "It would reach",
    "delayed_queues": "After its delay it would reach",
    "possible_queues": "By chance it could reach",
}


def route(ctl: CtlSession, exchange: str, routing_key: str, *, headers: str = "{}") -> None:
    """Show where a message would go, without publishing it."""
    path = ctl.call(
        "find_message_path",
        vhost=ctl.vhost,
        exchange="" if exchange == "amq.default" else exchange,
        routing_key=routing_key,
        headers=parse_json(headers),
    )
    lines = [_line(step) for step in path["steps"]]
    if path["is_cut_short"]:
        lines.append("(further steps are left out)")
    reached = [f"{text}: {', '.join(path[key])}" for key, text in _SUMMARIES.items() if path[key]]
    ctl.show(path, list(map(printable, lines + (reached or ["It would reach no queue."]))))


def _line(step: Row) -> str:
    way = _WAYS[step["via"]].format(key=json_text(step["key"]))
    if step["arguments"]:
        way += f" {json_text(step['arguments'])}"
    kind = f"{step['type']} {step['kind']}".strip()
    subject = f"{kind} '{step['name'] or 'amq.default'}'"
    return " ".join([f"{'  ' * step['depth']}{subject}, {way}.", *step["notes"]])


VERBS: Final = (route,)
