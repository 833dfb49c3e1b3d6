"""`warrenctl why`."""

from typing import Final

from warrenmq.cli.ctl.output import printable
from warrenmq.cli.ctl.session import CtlSession

_HOLDERS_SHOWN: Final = 5


def why(ctl: CtlSession, queue: str) -> None:
    """Say what holds a queue up, and what to do about it."""
    ctl.announce(f"Examining queue '{queue}' in vhost '{ctl.vhost}' ...")
    report = ctl.call("why", vhost=ctl.vhost, name=queue)
    lines = [f"{report['summary']}.", report["contents"]]
    for finding in report["findings"]:
        lines += ["", f"[{finding['severity']}] {finding['title']}", f"  {finding['detail']}"]
        lines.append(f"  What to do: {finding['advice']}")
    if holders := report["holders"][:_HOLDERS_SHOWN]:
        lines += ["", f"Oldest deliveries ({len(holders)} of {report['holder_count']:,} holders)"]
        lines += [f"  {holder['text']}" for holder in holders]
    ctl.show(report, [printable(line) for line in lines])
    if report["unreachable"]:
        ctl.warn(f"no answer from {', '.join(report['unreachable'])}: clients there are left out")


VERBS: Final = (why,)
