"""Real nodes for any test. A failed test shows their logs, and a traceback there fails it."""

import os
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import HealthCheck, settings

from warrenmq.testing.nodes import LocalCluster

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
SHOWN_CHARACTERS = 8000


class LogWatch:
    """Follows the logs of the clusters in use, so that each line is blamed on one test."""

    def __init__(self):
        self.clusters = []
        self.stopped = []
        self.offsets = {}

    def news(self):
        """Each node, with what it has logged since the last call."""
        clusters, self.stopped = self.clusters + self.stopped, []
        for node in (node for cluster in clusters for node in cluster if node.log_file.exists()):
            with node.log_file.open("rb") as file:
                file.seek(self.offsets.get(node.log_file, 0))
                text = file.read().decode(errors="replace")
                self.offsets[node.log_file] = file.tell()
            yield node, text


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
        for node, _ in news:
            report.sections.append((f"log of {node.name}", node.log()[-SHOWN_CHARACTERS:]))
    return report


@pytest.fixture(scope="session")
def watched(pytestconfig):
    """`with watched(LocalCluster(...)) as cluster` runs a cluster with its logs under watch."""
    watch = pytestconfig.stash[LOG_WATCH]

    @contextmanager
    def run(cluster):
        watch.clusters.append(cluster)
        try:
            with cluster:
                yield cluster
        finally:
            watch.clusters.remove(cluster)
            watch.stopped.append(cluster)

    return run


@pytest.fixture
def start_cluster(watched, tmp_path_factory):
    """Starts clusters that last until the test ends. `kinds` is as for `LocalCluster`."""
    with ExitStack() as clusters:

        def start(kinds=1, config=""):
            folder = tmp_path_factory.mktemp("cluster")
            return clusters.enter_context(watched(LocalCluster(folder, kinds, config)))

        yield start


@pytest.fixture
def node(start_cluster):
    return start_cluster(1)[0]


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(3)
