"""Each kind of link that the drill tries. A case sets one up, and says where its traffic goes."""

from typing import NamedTuple

from tests.bridges.drill.federation import federate_exchange, federate_queue
from tests.bridges.drill.stage import QUORUM, STREAM, Side
from warrenmq.client.requests import declare_exchange

LOCAL = "amqp://"


class Path(NamedTuple):
    """Messages are published at `source` with the key `queue`, and are due in that at `target`."""

    source: Side
    target: Side
    queue: str
    exchange: str = ""
    # Whether its link turns to another of our nodes while one is away.
    fails_over: bool = True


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


def _amqp10_shovel(runner, source, target, name, kind=QUORUM):
    """The end that is not the runner's own speaks AMQP 1.0."""
    source.declare(name, kind)
    target.declare(name)
    near, far, other = ("src", "dest", target) if source is runner else ("dest", "src", source)
    ends = {
        f"{near}-uri": LOCAL,
        f"{near}-queue": name,
        f"{far}-protocol": "amqp10",
        f"{far}-uri": other.amqp10_uris,
        f"{far}-address": f"/queues/{name}",
    }
    runner.set_parameter("shovel", name, ends | {"reconnect-delay": 1})
    # Of a list of such URIs, RabbitMQ tries only the first.
    return Path(source, target, name, fails_over=runner.is_ours)


def _federated_exchange(up, down, name):
    """Both such cases share one exchange, so they are also a two-way pair."""
    federate_exchange(up, down, "two-way", name)
    return Path(up, down, name, "two-way")


def _federated_queue(up, down, name):
    federate_queue(up, down, name)
    return Path(up, down, name)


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
    "our-amqp10-pushes": lambda on, name: _amqp10_shovel(on.ours, on.ours, on.theirs, name),
    "our-amqp10-pulls": lambda on, name: _amqp10_shovel(on.ours, on.theirs, on.ours, name),
    "our-amqp10-pulls-a-stream": lambda on, name: _amqp10_shovel(
        on.ours, on.theirs, on.ours, name, STREAM
    ),
    "their-amqp10-pushes": lambda on, name: _amqp10_shovel(on.theirs, on.theirs, on.ours, name),
    "their-amqp10-pulls": lambda on, name: _amqp10_shovel(on.theirs, on.ours, on.theirs, name),
    "our-federated-exchange": lambda on, name: _federated_exchange(on.theirs, on.ours, name),
    "their-federated-exchange": lambda on, name: _federated_exchange(on.ours, on.theirs, name),
    "our-federated-queue": lambda on, name: _federated_queue(on.theirs, on.ours, name),
    "their-federated-queue": lambda on, name: _federated_queue(on.ours, on.theirs, name),
}
