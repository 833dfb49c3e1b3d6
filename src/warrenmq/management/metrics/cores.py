"""Reads every core of a machine, so that one scrape covers them.

Each core's series stay apart, under the label `core`. A sum would fall when one core restarts,
which Prometheus would take for a reset of the whole counter.
"""

from functools import partial

from msgspec import msgpack

from warrenmq.admin.cores import ask_other_cores, core_rows
from warrenmq.admin.reach import verb_of
from warrenmq.admin.slices import encode_in_slices, in_slices
from warrenmq.core.errors import BrokerError
from warrenmq.management.metrics.families import FAMILIES
from warrenmq.management.metrics.readings import Readings, read_node
from warrenmq.server.node import NodeServer


def attach_metrics(node: NodeServer) -> None:
    node.links.register(verb_of(core_readings), partial(_serve, node))


async def read_cores(node: NodeServer, endpoint: str, sources: set[str]) -> dict[int, Readings]:
    """By number, the cores that answer. The first's readings have the machine's too."""
    assert node.core is not None
    answers = await ask_other_cores(node, core_readings, sources=sorted(sources))
    others = {n: answer for n, answer in answers.items() if not isinstance(answer, BrokerError)}
    own = await read_node(node, endpoint, sources)
    cores = {node.core.number: own} | others
    own["core"] = [
        ({"core": str(row["number"])}, row | {"up": row["number"] in cores})
        for row in core_rows(node)
    ]
    if "memory" in sources:
        _add_up_memory(own, list(others.values()))
    return cores


async def core_readings(node: NodeServer, sources: list[str]) -> Readings:
    """Only the fields that will be shown, as plain data."""
    readings, shown = await read_node(node, "", set(sources)), {}
    for source in readings.keys() & sources:
        fields = {family.field for family in FAMILIES if family.source == source}
        fields |= {"suffix"} if source == "lag" else set()
        shown[source] = [
            (labels, {field: row[field] for field in fields})
            async for labels, row in in_slices(readings[source])
        ]
    return shown


async def _serve(node: NodeServer, payload: bytes) -> bytes:
    request = msgpack.decode(payload, type=dict[str, list[str]])
    return await encode_in_slices(await core_readings(node, request["sources"]))


def _add_up_memory(own: Readings, others: list[Readings]) -> None:
    """Each core takes all of the machine's memory but its own queues' for "other"."""
    total = own["memory"][0][1]
    for readings in others:
        for part in total.keys() - {"other_system"}:
            size = readings["memory"][0][1][part]
            total[part] += size
            total["other_system"] = max(0, total["other_system"] - size)
