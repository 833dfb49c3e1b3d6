"""The pytest plugin.

Every pytest run of anyone who has WarrenMQ installed loads this. So it imports next to nothing
until a fixture is used, and keeps to what older versions of pytest have too.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final
from weakref import WeakKeyDictionary

import pytest

if TYPE_CHECKING:
    from pluggy import Result

    from warrenmq.testing.interface import Node
    from warrenmq.testing.nodes import LocalNode

_nodes_of_test: Final[WeakKeyDictionary[pytest.Item, list[LocalNode]]] = WeakKeyDictionary()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "warrenmq_plugins(*names): enable these on WarrenMQ's nodes")


@pytest.fixture
def warrenmq_node(request: pytest.FixtureRequest) -> Iterator[Node]:
    """A new WarrenMQ node. Connect to its `url`; `kill()`, `start()`, `freeze()` or `thaw()` it."""
    with _nodes_for(request.node, 1) as (node,):
        yield node


@pytest.fixture
def warrenmq_cluster(request: pytest.FixtureRequest) -> Iterator[list[Node]]:
    """A new WarrenMQ cluster: a list of three nodes, each like `warrenmq_node`."""
    with _nodes_for(request.node, 3) as nodes:
        yield nodes


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, Result[pytest.TestReport], None]:
    outcome = yield
    if item in _nodes_of_test:
        from warrenmq.testing.logs import log_tails

        report = outcome.get_result()
        if report.failed:
            report.sections += log_tails(_nodes_of_test[item])
        if report.when == "teardown":
            del _nodes_of_test[item]


@contextmanager
def _nodes_for(test: pytest.Item, size: int) -> Iterator[list[Node]]:
    from warrenmq.testing.disposable import disposable_cluster, kinds_for

    plugins = [name for mark in test.iter_markers("warrenmq_plugins") for name in mark.args]
    with disposable_cluster(kinds_for(size), plugins=plugins) as cluster:
        _nodes_of_test.setdefault(test, []).extend(cluster)
        yield list(cluster)
