"""Each way of upgrading, as an operator would go about it."""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.fixtures.make_data_folder import fill
from tests.support.http_api import Api
from tests.support.messaging import drain, eventually, publish
from tests.support.metadata import channel_on, layout, names
from tests.support.stored_data import assert_lone_folder_is_whole, folder_format
from tests.upgrade import checks
from tests.upgrade.load import Load
from tests.upgrade.releases import THIS
from warrenmq.server.errors import NodeError
from warrenmq.testing.disposable import disposable_cluster

HOLD = "feature_flags.auto_enable = false"


def say(text):
    print(f"  {text}", flush=True)


@contextmanager
def cluster_of(release, count):
    with disposable_cluster(0) as cluster:
        for _ in range(count):
            add_node(cluster, release).start()
        Api(cluster[0]).put("policies/%2F/load", pattern=r"^load\.", definition={"ha-mode": "all"})
        yield cluster
        for node in cluster:
            assert "Traceback" not in node.log(), f"{node.name} logged a traceback"


def add_node(cluster, release, **options):
    node = cluster.add_node(start=False, **options)
    release.install_on(node)
    return node


def switch(node, release, config=""):
    """Of a node that is not running."""
    Path(node.arguments[node.arguments.index("--config") + 1]).write_text(config)
    release.install_on(node)
    node.start()
    assert THIS.ctl(node, "status")["product_version"] == release.version


def is_enabled(node):
    return all(flag["state"] == "enabled" for flag in Api(node).get("feature-flags"))


def assert_start_is_refused(node, words):
    try:
        node.start()
    except NodeError as error:
        refusal = str(error)
    else:
        refusal = "it started"
    assert words in refusal, refusal


class Rolling:
    """A cluster under load, with a backlog that grows at each stage and is read only at the end."""

    def __init__(self, nodes, load, old):
        self.nodes, self.load, self.old = nodes, load, old
        self.backlog = []
        with channel_on(nodes[0]) as channel:
            channel.queue_declare("load.backlog", durable=True)

    def restart(self, node, release, config="", kill=False):
        say(f"{node.name}: {'kill' if kill else 'stop'}, and start {release.version} {config}")
        with self.load.away(node):
            node.kill() if kill else node.stop()
            self.load.await_progress()
            switch(node, release, config)
        self.settle()

    def fail_over(self, leader, mirror):
        say(f"fail over from {leader.name} to {mirror.name}")
        name = checks.declare_pair(leader, mirror)
        with self.load.away(leader):
            leader.kill()
            checks.assert_pair_has_failed_over(name, mirror)
            self.load.await_progress()
            leader.start()
        self.settle()

    def settle(self):
        checks.await_mirrors(self.nodes[0])
        self.load.await_progress()

    def check(self):
        checks.assert_works(self.nodes, [self.old, THIS])
        self.add_to_backlog()

    def add_to_backlog(self):
        for node in self.nodes:
            self.backlog.append(b"%d" % len(self.backlog) * 10_000)
            with channel_on(node) as channel:
                channel.confirm_delivery()
                publish(channel, "load.backlog", self.backlog[-1], delivery_mode=2)
        self.load.await_progress()

    def assert_backlog_is_whole(self):
        with channel_on(self.nodes[-1]) as channel:
            assert drain(channel, "load.backlog") == self.backlog


def rolling(old):
    """Three nodes under load, one at a time, with failovers and rollbacks on the way."""
    with cluster_of(old, 3) as cluster:
        first, second, third = nodes = list(cluster)
        with Load(nodes) as load:
            run = Rolling(nodes, load, old)
            run.add_to_backlog()
            run.restart(first, THIS)
            run.check()
            run.fail_over(first, second)
            run.fail_over(second, first)
            run.restart(first, old, kill=True)
            run.restart(first, THIS, kill=True)
            run.restart(second, THIS)
            run.check()
            refusal = THIS.run_ctl(first, "enable_feature_flag", "all").stderr
            assert f"{third.name} runs an older release" in refusal, refusal
            assert THIS.ctl(third, "list_feature_flags") == []
            run.fail_over(third, second)
            run.fail_over(second, third)
            run.restart(third, THIS, HOLD)
            run.check()
            assert [folder_format(node) for node in nodes] == [1, 1, 1]
            run.restart(third, old)
            run.restart(third, THIS)
            eventually(lambda: all(map(is_enabled, nodes)), "the level to rise")
            assert [folder_format(node) for node in nodes] == [2, 2, 2]
            say("the feature level has risen")
            run.check()
            run.fail_over(first, third)
            run.assert_backlog_is_whole()
        confirmed = sum(map(len, load.confirmed.values()))
        say(f"{confirmed} messages confirmed and received, {load.repeats} of them more than once")
        assert_start_is_refused(add_node(cluster, old), "too old for this cluster")
        third.stop()
        old.install_on(third)
        assert_start_is_refused(third, "has format 2")


def full_stop(old):
    """Every node of the old release is killed under load, and all come back as the new one."""
    with cluster_of(old, 3) as cluster, Load(cluster) as load:
        run = Rolling(list(cluster), load, old)
        run.add_to_backlog()
        with load.away(*cluster):
            for node in cluster:
                node.kill()
                THIS.install_on(node)
            cluster.start()
        run.settle()
        eventually(lambda: all(map(is_enabled, cluster)), "the level to rise")
        run.check()
        run.assert_backlog_is_whole()


def growth(old):
    """A new node joins an old one, an old one joins through it, and the new one is rolled back."""
    with cluster_of(old, 1) as cluster:
        new = add_node(cluster, THIS, join=False)
        new.start()
        for verb in (["stop_app"], ["join_cluster", cluster[0].name], ["start_app"]):
            old.ctl(new, *verb)
        third = add_node(cluster, old, join=False)
        third.arguments += ["--join", f"{new.name}:{new.cluster_port}"]
        third.start()
        eventually(lambda: layout(new) == ("etcd", names(cluster)), "three voters")
        with Load(cluster) as load:
            run = Rolling(list(cluster), load, old)
            run.check()
            run.restart(new, old)
            run.assert_backlog_is_whole()


def lone(old):
    """A lone node is upgraded with the flag held back, rolled back, and upgraded for good."""
    with cluster_of(old, 1) as cluster:
        node = cluster[0]
        fill(node)
        switch(node, THIS, HOLD)
        with Load([node]) as load:
            run = Rolling([node], load, old)
            run.check()
            for release, kill in [(old, True), (THIS, False), (old, False), (THIS, True)]:
                with load.away(node):
                    node.kill() if kill else node.stop()
                    switch(node, release, HOLD)
                run.check()
            assert not is_enabled(node)
            THIS.ctl(node, "enable_feature_flag", "all")
            assert is_enabled(node)
            run.check()
            run.assert_backlog_is_whole()
        assert_lone_folder_is_whole(node)


def etcd_upgrade(older, newer):
    """etcd is upgraded under load. `older` and `newer` are programs, one minor version apart."""

    def install(node, program):
        folder = node.data_dir.with_suffix(".bin")
        folder.mkdir(exist_ok=True)
        (folder / "etcd").unlink(missing_ok=True)
        (folder / "etcd").symlink_to(program.absolute())
        node.environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        return node

    with disposable_cluster(0) as cluster:
        for program in (older, older, newer):
            install(add_node(cluster, THIS), program).start()
        first, second, third = nodes = list(cluster)
        assert layout(first) == ("etcd", names(nodes))
        Api(first).put("policies/%2F/load", pattern=r"^load\.", definition={"ha-mode": "all"})
        with Load(nodes) as load:
            run = Rolling(nodes, load, THIS)
            for node in (first, second):
                run.restart(install(node, newer), THIS)
            run.fail_over(first, second)
        say("a node with the older etcd gets no vote, until that is upgraded while it runs")
        fourth = install(add_node(cluster, THIS), older)
        fourth.start()
        third.stop()
        THIS.ctl(first, "forget_cluster_node", third.name)
        notes = THIS.ctl(first, "cluster_status")["notes"]
        assert any(f"but {fourth.name} has 3." in note for note in notes), notes
        install(fourth, newer)
        voters = names([first, second, fourth])
        eventually(lambda: layout(first) == ("etcd", voters), "a third voter", checks.PATIENCE_S)


SCENARIOS = {each.__name__: each for each in (rolling, full_stop, growth, lone)}
