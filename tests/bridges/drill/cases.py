"""Each kind of link that the drill tries. A case sets one up, and says where its traffic goes."""

from typing import NamedTuple

from tests.bridges.drill.stage import QUORUM, Side
from warrenmq.client.requests import declare_exchange

LOCAL = "amqp://"


class Path(NamedTuple):
    """Messages are published at `source` with the key `queue`, and are due in that at `target`."""

    source: Side
    target: Side
    queue: str
    exchange: str = ""


def _shovel(runner, source, target, name, exchange=""):
    target.declare(name)
    if exchange:
        source.call(declare_exchange(exchange, "fanout"))
        origin = {"src-exchange": exchange, "src-queue-args": QUORUM}
    else:
        source.declare(name)
        origin = {"src-queue": name}
    ends = {
        "src-uri": LOCAL if source is runner else source.uris,
        "dest-uri": LOCAL if target is runner else target.uris,
    }
    runner.set_parameter("shovel", name, ends | origin | {"dest-queue": name, "reconnect-delay": 1})
    return Path(source, target, name, exchange)


# By name. Each is given the stage and that name, and returns a `Path`.
CASES = {
    "our-shovel-pushes": lambda on, name: _shovel(on.ours, on.ours, on.theirs, name),
    "our-shovel-pulls": lambda on, name: _shovel(on.ours, on.theirs, on.ours, name),
    "our-shovel-pushes-an-exchange": lambda on, name: _shovel(
        on.ours, on.ours, on.theirs, name, name
    ),
    "our-shovel-pulls-an-exchange": lambda on, name: _shovel(
        on.ours, on.theirs, on.ours, name, name
    ),
    "their-shovel-pushes": lambda on, name: _shovel(on.theirs, on.theirs, on.ours, name),
    "their-shovel-pulls": lambda on, name: _shovel(on.theirs, on.ours, on.theirs, name),
}
