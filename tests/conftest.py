"""Real nodes for any test. A failed test shows their logs, and a traceback there fails it."""

import os
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import HealthCheck, settings

from warrenmq.server.process import stop_all
from warrenmq.server.stores.etcd.program import find_etcd
from warrenmq.testing.disposable import disposable_cluster
from warrenmq.testing.logs import SHOWN_CHARACTERS, log_tails

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

TRACEBACK = "\nTraceback (most recent call last):"


class LogWatch:
    """Follows the logs of the clusters in use, so that each line is blamed on one test."""

    def __init__(self):
        self.clusters = []
        self.stopped = []
        self.offsets = {}

    @contextmanager
    def following(self, cluster):
        self.clusters.append(cluster)
        try:
            yield
        finally:
            self.clusters.remove(cluster)
            self.stopped.append(cluster)

    def news(self):
        """Each node, with what it has logged since the last call."""
        clusters, self.stopped = self.clusters + self.stopped, []
        for node in (node for cluster in clusters for node in cluster):
            log, seen = node.log(), self.offsets.get(node.log_file, 0)
            self.offsets[node.log_file] = len(log)
            yield node, log[seen:]


LOG_WATCH = pytest.StashKey[LogWatch]()


def pytest_configure(config):
    config.stash[LOG_WATCH] = LogWatch()
    # Where `make etcd` puts it, for those who then run pytest by hand.
    os.environ["PATH"] += f"{os.pathsep}{config.rootpath / '.tools/bin'}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    news = list(item.config.stash[LOG_WATCH].news())
    for node, text in news:
        start = f"\n{text}".find(TRACEBACK)
        if start >= 0 and not report.failed:
            report.outcome = "failed"
            report.longrepr = f"{node.name} logged a traceback:\n{text[start:][:SHOWN_CHARACTERS]}"
    if report.failed:
        # The plugin has added those of its own nodes, if the test had failed by then.
        tails = log_tails(node for node, _ in news)
        report.sections += [tail for tail in tails if tail not in report.sections]
    return report


@pytest.fixture(scope="session")
def watched(pytestconfig):
    """`with watched(LocalCluster(...)) as cluster` runs a cluster with its logs under watch."""

    @contextmanager
    def run(cluster):
        with pytestconfig.stash[LOG_WATCH].following(cluster), cluster:
            yield cluster

    return run


@contextmanager
def held_to_our_rules(config, nodes):
    """Watches the logs, and stops the nodes cleanly, so that every test also tries a shutdown."""
    with config.stash[LOG_WATCH].following(nodes):
        yield nodes
        stop_all(nodes)


@pytest.fixture
def start_cluster(pytestconfig):
    """Starts clusters that last until the test ends. `kinds` is as for `LocalCluster`."""
    with ExitStack() as clusters:

        def start(kinds=1, config=""):
            cluster = clusters.enter_context(disposable_cluster(kinds, config))
            return clusters.enter_context(held_to_our_rules(pytestconfig, cluster))

        yield start


@pytest.fixture
def warrenmq_node(warrenmq_node, pytestconfig):
    """The plugin's fixture of this name."""
    with held_to_our_rules(pytestconfig, [warrenmq_node]):
        yield warrenmq_node


@pytest.fixture
def etcd_installed():
    if find_etcd() is None:
        pytest.fail("this test needs etcd: run `make etcd`", pytrace=False)


@pytest.fixture
def warrenmq_cluster(etcd_installed, warrenmq_cluster, pytestconfig):
    """The plugin's fixture of this name, but never the weaker cluster that needs no etcd."""
    with held_to_our_rules(pytestconfig, list(warrenmq_cluster)):
        yield warrenmq_cluster
