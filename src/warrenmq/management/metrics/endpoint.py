"""The Prometheus port. As in RabbitMQ, it needs no login and each node reports only itself."""

import asyncio
from collections.abc import Iterable
from functools import partial

from aiohttp import hdrs, web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from warrenmq.management.application import refusals_as_json
from warrenmq.management.metrics.cores import read_cores
from warrenmq.management.metrics.families import FAMILIES, Family
from warrenmq.management.metrics.readings import Labels, Readings, read_node
from warrenmq.server.node import NodeServer

_Samples = list[tuple[Labels, float]]
# Each core's label and readings, this one's first.
_Processes = list[tuple[Labels, Readings]]


def metrics_application(node: NodeServer) -> web.Application:
    application = web.Application(middlewares=[refusals_as_json])
    # One at a time, so that callers who need no login cannot pile up work.
    lock = asyncio.Lock()
    settings = node.config.http
    default = _PerObject if settings.per_object_metrics else _Totals
    views = {f"/{view.endpoint}": view for view in (_PerObject, _Detailed, _Memory)}
    for path, view in ({"": default} | views).items():
        application.router.add_get(
            settings.metrics_path + path or "/", partial(_serve, node, lock, view)
        )
    return application


async def _serve(
    node: NodeServer, lock: asyncio.Lock, view_type: type["_PerObject"], request: web.Request
) -> web.Response:
    async with lock:
        # Scrapers that time out and ask again would otherwise build an endless backlog.
        if request.transport is None:
            raise web.HTTPRequestTimeout
        registry = CollectorRegistry()
        view = view_type(request)
        sources = {family.source for family in FAMILIES if view.includes(family)}
        registry.register(_Scrape(view, await _read(node, view.endpoint, sources)))
        # Formatting takes long with many queues, and touches nothing of the broker's.
        text = await asyncio.to_thread(generate_latest, registry)
    content_type = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=text, headers={hdrs.CONTENT_TYPE: content_type})


async def _read(node: NodeServer, endpoint: str, sources: set[str]) -> _Processes:
    if node.core is None:
        return [({}, await read_node(node, endpoint, sources))]
    cores = await read_cores(node, endpoint, sources)
    return [({"core": str(number)}, readings) for number, readings in cores.items()]


class _Scrape(Collector):
    def __init__(self, view: "_PerObject", processes: _Processes) -> None:
        self._view = view
        self._processes = processes

    def collect(self) -> Iterable[Metric]:
        for family in filter(self._view.includes, FAMILIES):
            name = self._view.name_of(family)
            metric = Metric(name.removesuffix("_total"), family.help, family.kind)
            processes = [({}, self._processes[0][1])] if family.is_of_machine else self._processes
            for core, readings in processes:
                rows = readings[family.source]
                if family.kind == "histogram":
                    for labels, row in rows:
                        metric.add_sample(name + row["suffix"], labels | core, row[family.field])
                else:
                    samples = [(labels, row[family.field]) for labels, row in rows]
                    for labels, value in self._view.select(family, samples):
                        metric.add_sample(name, labels | core, value)
            yield metric


class _PerObject:
    """A view: which families a path shows, under which names, and which of their samples."""

    # The label `rabbitmq_endpoint`, by which a dashboard counts a node once.
    endpoint = "per-object"

    def __init__(self, request: web.Request) -> None:
        self._groups = set(request.query.getall("family", ()))
        self._vhosts = set(request.query.getall("vhost", ()))

    def includes(self, family: Family) -> bool:
        return family.source != "memory" and not family.is_of_cluster

    def name_of(self, family: Family) -> str:
        return family.name

    def select(self, family: Family, samples: _Samples) -> _Samples:
        return samples


class _Totals(_PerObject):
    endpoint = "aggregated"

    def includes(self, family: Family) -> bool:
        # These cannot be added up.
        return family.source not in ("copy", "queue_head") and super().includes(family)

    def select(self, family: Family, samples: _Samples) -> _Samples:
        if not family.is_per_object:
            return samples
        return [({}, family.total_of([value for _, value in samples]))]


class _Detailed(_PerObject):
    """Only the groups that `family` names, and only in the virtual hosts that `vhost` names."""

    endpoint = "detailed"

    def includes(self, family: Family) -> bool:
        return family.is_info or not self._groups.isdisjoint(family.groups)

    def name_of(self, family: Family) -> str:
        keeps_name = family.is_info or family.is_of_cluster or family.name.startswith("process")
        return family.name if keeps_name else family.name.replace("_", "_detailed_", 1)

    def select(self, family: Family, samples: _Samples) -> _Samples:
        return [
            (labels, value)
            for labels, value in samples
            if not self._vhosts or "vhost" not in labels or labels["vhost"] in self._vhosts
        ]


class _Memory(_PerObject):
    endpoint = "memory-breakdown"

    def includes(self, family: Family) -> bool:
        return family.is_info or family.source == "memory"
