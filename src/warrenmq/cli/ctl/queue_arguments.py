"""`warrenctl`'s verbs that change a live queue's arguments."""

from typing import Any, Final

from warrenmq.cli.ctl.previews import show_preview
from warrenmq.cli.ctl.session import CtlSession, parse_json


def set_queue_arguments(
    ctl: CtlSession, queue: str, arguments: str, *, preview: bool = False
) -> None:
    """Change a queue's TTL, limits or dead-lettering, in JSON. null takes one away."""
    _change(ctl, queue, parse_json(arguments), reset=False, preview=preview)


def reset_queue_arguments(ctl: CtlSession, queue: str, *, preview: bool = False) -> None:
    """Give a queue the arguments that it was declared with again."""
    _change(ctl, queue, {}, reset=True, preview=preview)


def _change(
    ctl: CtlSession, queue: str, arguments: dict[str, Any], reset: bool, preview: bool
) -> None:
    change = {"vhost": ctl.vhost, "name": queue, "arguments": arguments, "reset": reset}
    if preview:
        show_preview(ctl, "preview_queue_arguments", **change)
        return
    doing = "Resetting" if reset else "Changing"
    ctl.announce(f"{doing} the arguments of queue '{queue}' in vhost '{ctl.vhost}' ...")
    ctl.call("set_queue_arguments", **change)


VERBS: Final = (set_queue_arguments, reset_queue_arguments)
