"""The Prometheus port. As in RabbitMQ, it needs no login and each node reports only itself."""

import asyncio
from collections.abc import Iterable
from functools import partial

from aiohttp import hdrs, web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from warrenmq.management.application import refusals_as_json
from warrenmq.management.metrics.families import FAMILIES, Family
from warrenmq.management.metrics.readings import Labels, Readings, read_node
from warrenmq.server.node import NodeServer


def metrics_application(node: NodeServer) -> web.Application:
    application = web.Application(middlewares=[refusals_as_json])
    # One at a time, so that callers who need no login cannot pile up work.
    lock = asyncio.Lock()
    settings = node.config.http
    default = _PerObject if settings.per_object_metrics else _Totals
    for path, view in (("", default), ("/per-object", _PerObject), ("/detailed", _Detailed)):
        application.router.add_get(
            settings.metrics_path + path or "/", partial(_serve, node, lock, view)
        )
    return application


async def _serve(
    node: NodeServer, lock: asyncio.Lock, view: type["_PerObject"], request: web.Request
) -> web.Response:
    async with lock:
        # Scrapers that time out and ask again would otherwise build an endless backlog.
        if request.transport is None:
            raise web.HTTPRequestTimeout
        registry = CollectorRegistry()
        registry.register(view(await read_node(node), request))
        # Formatting takes long with many queues, and touches nothing of the broker's.
        text = await asyncio.to_thread(generate_latest, registry)
    content_type = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=text, headers={hdrs.CONTENT_TYPE: content_type})


class _PerObject(Collector):
    def __init__(self, readings: Readings, request: web.Request) -> None:
        self._readings = readings

    def collect(self) -> Iterable[Metric]:
        for family in FAMILIES:
            if self._includes(family):
                name = self._name_of(family)
                metric = Metric(name.removesuffix("_total"), family.help, family.kind)
                if family.kind == "histogram":
                    for labels, row in self._readings[family.source]:
                        metric.add_sample(name + row["suffix"], labels, row[family.field])
                else:
                    for labels, value in self._samples_of(family):
                        metric.add_sample(name, labels, value)
                yield metric

    def _includes(self, family: Family) -> bool:
        return True

    def _name_of(self, family: Family) -> str:
        return family.name

    def _samples_of(self, family: Family) -> list[tuple[Labels, float]]:
        return [(labels, row[family.field]) for labels, row in self._readings[family.source]]


class _Totals(_PerObject):
    def _samples_of(self, family: Family) -> list[tuple[Labels, float]]:
        samples = super()._samples_of(family)
        return [({}, sum(value for _, value in samples))] if family.is_per_object else samples


class _Detailed(_PerObject):
    """Only the groups that `family` names, and only in the virtual hosts that `vhost` names."""

    def __init__(self, readings: Readings, request: web.Request) -> None:
        super().__init__(readings, request)
        self._groups = set(request.query.getall("family", ()))
        self._vhosts = set(request.query.getall("vhost", ()))

    def _includes(self, family: Family) -> bool:
        return not family.groups or not self._groups.isdisjoint(family.groups)

    def _name_of(self, family: Family) -> str:
        return family.name.replace("_", "_detailed_", 1) if family.groups else family.name

    def _samples_of(self, family: Family) -> list[tuple[Labels, float]]:
        return [
            (labels, value)
            for labels, value in super()._samples_of(family)
            if not self._vhosts or "vhost" not in labels or labels["vhost"] in self._vhosts
        ]
