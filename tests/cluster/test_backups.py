"""`warrenctl backup` and `restore`, between a cluster and a lone node."""

import json
import stat
from random import Random

import pytest
from msgspec import structs

from tests.cluster.test_stored_data import FOLDERS, HOLD, lone_node
from tests.fixtures import make_backup
from tests.formats.test_backup_file import FIXTURE
from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    bodies,
    depth,
    drain,
    eventually,
    get,
    numbered,
    publish,
    unique,
)
from tests.support.metadata import channel_on
from tests.support.operating import run_ctl_in_process
from warrenmq.cli.ctl.backup import file
from warrenmq.cli.ctl.backup.contents import read_contents
from warrenmq.cli.ctl.session import CtlSession
from warrenmq.core.message.saved import SAVED_MESSAGES
from warrenmq.testing.nodes import LocalCluster

MIB = 1024 * 1024
QUORUM = {"x-queue-type": "quorum"}
DELAYING = {"x-delayed-type": "fanout"}
# Three frames' worth.
LONG = [body.ljust(50_000, b".") for body in numbered(60)]


@pytest.fixture(scope="module")
def node(tmp_path_factory, watched):
    with watched(LocalCluster(tmp_path_factory.mktemp("backups"), 0)) as cluster:
        yield cluster.add_node(config=f"max_message_size = {8 * MIB}")


@pytest.fixture
def vhost(node):
    return add_vhost(node)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "backup.wmq")


@pytest.fixture
def before_call(monkeypatch):
    """Has something happen just before the nth call of an action."""
    call = CtlSession.call

    def arrange(name, nth, event):
        calls = []

        def calling(ctl, action, *arguments, **keywords):
            calls.append(action)
            if action == name and calls.count(name) == nth:
                event()
            return call(ctl, action, *arguments, **keywords)

        monkeypatch.setattr(CtlSession, "call", calling)

    return arrange


def ctl(node, *arguments, status=0):
    result = run_ctl_in_process(node, *arguments)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def add_vhost(node, name=None):
    name = name or unique("vhost")
    ctl(node, "add_vhost", name)
    ctl(node, "set_permissions", "-p", name, "guest", ".*", ".*", ".*")
    return name


def fill(channel, queue, payloads, arguments=None):
    channel.queue_declare(queue, durable=True, arguments=arguments)
    publish(channel, queue, *payloads, delivery_mode=2)
    await_depth(channel, queue, len(payloads))


def read_back(path):
    """The definitions, and by name and partition each section's messages."""
    sections = {}
    with open(path, "rb") as opened:
        reader = file.BackupReader(opened, path)
        contents = read_contents(reader)
        places = {each.offset: each.section for each in contents.sections}
        for frame in reader.frames():
            if frame.kind == file.SECTION:
                section = places[frame.offset]
                messages = sections[section.name, section.partition] = []
            elif frame.kind == file.MESSAGES:
                messages += SAVED_MESSAGES.decode(frame.payload)
            elif frame.kind == file.PIECE:
                messages[-1].body += frame.payload
    return contents.definitions, sections


def interrupt():
    raise KeyboardInterrupt


def test_a_cluster_whose_leaders_fail_meanwhile_is_restored_on_a_lone_node_and_back(
    warrenmq_cluster, node, path, tmp_path, before_call
):
    first, second, third = warrenmq_cluster
    vhost = add_vhost(first)
    ctl(first, "add_user", vhost, "secret")
    huge = Random(0).randbytes(5 * MIB + 1)
    with channel_on(first, vhost) as channel:
        fill(channel, "long", [*LONG, huge], QUORUM)
        channel.queue_declare("split", durable=True, arguments=QUORUM | {"x-partitions": 3})
        for body in numbered(30):
            publish(channel, "split", body, headers={"x-partition-key": int(body) % 7})
        await_depth(channel, "split", 30)
    before_call("read_snapshot", 2, first.kill)
    assert "was lost, as in a failover" in ctl(third, "backup", path)
    assert stat.S_IMODE((tmp_path / "backup.wmq").stat().st_mode) == 0o600
    _, saved = read_back(path)
    assert bodies(saved["long", 0]) == [*LONG, huge]

    assert "and 91 messages." in ctl(node, "restore", path)
    ctl(node, "authenticate_user", vhost, "secret")
    ctl(node, "backup", "-p", vhost, path)
    assert read_back(path)[1] == saved

    first.start()
    copy = add_vhost(second)
    ctl(second, "restore", "-p", copy, path)
    for reader, name in ((node, vhost), (third, vhost), (third, copy)):
        with channel_on(reader, name) as channel:
            assert drain(channel, "long") == [*LONG, huge]
            got = list(map(int, drain(channel, "split")))
            for key in range(7):
                assert [each for each in got if each % 7 == key] == list(range(key, 30, 7))


def test_a_queue_is_as_of_one_moment_with_what_consumers_hold(node, vhost, path, before_call):
    copy = add_vhost(node)
    with channel_on(node, vhost) as channel:
        fill(channel, "q", LONG, QUORUM)
        channel.basic_nack(get(channel, "q", auto_ack=False).tag)
        consumer = Consumer(channel, "q", prefetch=2)
        held = consumer.take(2)

        def move_on():
            consumer.cancel()
            channel.basic_ack(held[-1].tag, multiple=True)
            assert drain(channel, "q") == LONG[2:]
            fill(channel, "q", [b"too late"], QUORUM)

        before_call("read_snapshot", 2, move_on)
        ctl(node, "backup", "-p", vhost, path)
    ctl(node, "restore", "-p", copy, path)
    with channel_on(node, copy) as channel:
        got = list(iter(lambda: get(channel, "q"), None))
    assert bodies(got) == LONG
    assert [each.method.redelivered for each in got[:3]] == [True, True, False]
    assert got[0].headers["x-delivery-count"] == 1


def test_deaths_priorities_expiry_times_and_delays_are_kept(node, vhost, path):
    copy = add_vhost(node)
    with channel_on(node, vhost) as channel:
        channel.confirm_delivery()
        fill(channel, "dead", [], {"x-max-priority": 3, "x-message-ttl": 3_600_000})
        fill(channel, "q", [b"a"], {"x-dead-letter-exchange": "amq.fanout"})
        channel.queue_bind("dead", "amq.fanout")
        channel.basic_reject(get(channel, "q", auto_ack=False).tag, requeue=False)
        await_depth(channel, "dead", 1)
        publish(channel, "dead", b"urgent", priority=3, expiration="1800000")
        channel.exchange_declare("later", "x-delayed-message", durable=True, arguments=DELAYING)
        publish(channel, "", b"waiting", exchange="later", headers={"x-delay": 3_600_000})
    ctl(node, "backup", "-p", vhost, path)
    _, saved = read_back(path)
    assert all(each.expires_at_ms for each in saved["dead", 0] + saved["later", 0])
    for _ in range(2):
        ctl(node, "restore", "-p", copy, "--replace", path)
    ctl(node, "backup", "-p", copy, path)
    again = read_back(path)[1]
    assert (again["dead", 0], again["later", 0]) == (saved["dead", 0], saved["later", 0])
    with channel_on(node, copy) as channel:
        assert get(channel, "dead").body == b"urgent"
        assert get(channel, "dead").headers["x-death"][0]["queue"] == "q"


def test_the_first_format_is_restored_with_every_field(node, vhost, path):
    ctl(node, "restore", "-p", vhost, str(FIXTURE))
    with channel_on(node, vhost) as channel:
        assert await_message(channel, "retried").body == b"overdue"
        ctl(node, "backup", "-p", vhost, path)
        channel.queue_declare("new")
        channel.queue_bind("new", "recent")
        assert await_message(channel, "new").body == b"kept"
        assert get(channel, "orders").body == b"urgent"
    saved = read_back(path)[1]
    wanted = {(each.name, each.partition): held for each, held in make_backup.SECTIONS.items()}
    *whole, last = wanted["orders", 0]
    assert saved["orders", 0] == [*whole, structs.replace(last, body=b"in three small pieces")]
    assert (saved["split", 1], saved["later", 0][0]) == (wanted["split", 1], wanted["later", 0][0])


def test_a_delayed_message_that_one_queue_refused_still_goes_only_there(node, vhost, path):
    copy = add_vhost(node)
    with channel_on(node, vhost) as channel:
        channel.exchange_declare("later", "x-delayed-message", durable=True, arguments=DELAYING)
        fill(channel, "full", [b"first"], {"x-max-length": 1, "x-overflow": "reject-publish"})
        fill(channel, "free", [])
        for name in ("full", "free"):
            channel.queue_bind(name, "later")
        publish(channel, "", b"due", exchange="later", headers={"x-delay": 1})
        await_depth(channel, "free", 1)

    def is_only_a_retry():
        ctl(node, "backup", "-p", vhost, path)
        return [each.only_to for each in read_back(path)[1]["later", 0]] == ["full"]

    eventually(is_only_a_retry, "the message to wait for one queue")
    ctl(node, "restore", "-p", copy, path)
    with channel_on(node, copy) as channel:
        assert [await_message(channel, "full").body for _ in range(2)] == [b"first", b"due"]
        assert drain(channel, "free") == [b"due"]


def test_an_interrupted_restore_goes_on_after_a_crash_and_adds_nothing_twice(
    warrenmq_node, path, before_call
):
    node = warrenmq_node
    with channel_on(node) as channel:
        fill(channel, "q", LONG)
    ctl(node, "backup", path, "q")
    ctl(node, "delete_queue", "q")
    before_call("restore_messages", 2, interrupt)
    assert "interrupted after 21 messages" in ctl(node, "restore", path, status=130)
    node.kill()
    node.start()
    with channel_on(node) as channel:
        assert get(channel, "q").body == LONG[0]
        assert "and 39 messages. 21 had been restored before" in ctl(node, "restore", path)
        assert "and 0 messages" in ctl(node, "restore", "--append", path)
        assert drain(channel, "q") == LONG[1:]


def test_queues_that_hold_messages_are_refused_added_to_or_purged(node, vhost, path):
    with channel_on(node, vhost) as channel:
        fill(channel, "q", [b"a", b"b"], {"x-max-length": 3})
        fill(channel, "other", [])
        ctl(node, "backup", "-p", vhost, path)
        channel.queue_delete("other")
        said = ctl(node, "restore", path, status=69)
        assert f"Nothing was restored.\nqueue 'q' in vhost '{vhost}' holds messages" in said
        assert "other" not in ctl(node, "list_queues", "-p", vhost)
        assert "will pass its limit" in ctl(node, "restore", "--append", path)
        await_depth(channel, "q", 3)
        assert drain(channel, "q") == [b"b", b"a", b"b"]
        fill(channel, "other", [b"since"])
        ctl(node, "restore", "--replace", path)
        assert (drain(channel, "q"), depth(channel, "other")) == ([b"a", b"b"], 0)


def test_what_cannot_be_restored_whole_changes_nothing(node, vhost, tmp_path):
    cut, large = tmp_path / "cut", tmp_path / "large"
    cut.write_bytes(FIXTURE.read_bytes()[:-1])
    assert "is cut short" in ctl(node, "restore", "-p", vhost, str(cut), status=65)
    with large.open("wb") as output:
        section = next(iter(make_backup.SECTIONS))
        make_backup.write(output, {section: [make_backup.message(bytes(9 * MIB))]})
    assert "max_message_size is" in ctl(node, "restore", "-p", vhost, str(large), status=69)
    with channel_on(node, vhost) as channel:
        channel.queue_declare("split")
        said = ctl(node, "restore", "-p", vhost, str(FIXTURE), status=69)
        assert "has no partitions here, and 2 in the backup" in said
        assert "holds 11 messages" in ctl(node, "restore", "--check", "-p", vhost, str(FIXTURE))
        assert ctl(node, "list_queues", "-p", vhost, "-s", "name") == "split\n"


def test_chosen_queues_bring_only_their_own_definitions(node, vhost, path, before_call):
    with channel_on(node, vhost) as channel:
        for name in ("chosen", "deleted", "other"):
            fill(channel, name, [b"a"])
            channel.exchange_declare(name)
            channel.queue_bind(name, name)
            ctl(node, "set_policy", "-p", vhost, name, f"^{name}", '{"max-length": 9}')
        before_call("read_snapshot", 1, lambda: channel.queue_delete("deleted"))
        assert "deleted meanwhile" in ctl(node, "backup", "-p", vhost, path, "chosen", "deleted")
    definitions, saved = read_back(path)
    for section in ("queues", "exchanges", "policies"):
        assert [each["name"] for each in definitions[section]] == ["chosen", "deleted"]
    assert ("users" in definitions, list(saved)) == (False, [("chosen", 0)])


def test_a_copy_of_a_vhost_gets_none_of_its_links(node, vhost, path):
    copy, uri = add_vhost(node), f"amqp:///{vhost}"
    shovel = {"src-uri": uri, "src-queue": "in", "dest-uri": uri, "dest-queue": "out"}
    links = {"shovel": shovel, "federation-upstream": {"uri": uri}}
    for component, value in links.items():
        ctl(node, "set_parameter", "-p", vhost, component, "link", json.dumps(value))
    ctl(node, "backup", "-p", vhost, path)
    ctl(node, "delete_vhost", vhost)

    assert ctl(node, "restore", "--check", path).count("starts to move messages") == 2
    assert ctl(node, "restore", "-p", copy, path).count("is left out") == 2
    assert "link" not in ctl(node, "list_parameters", "-p", copy)
    ctl(node, "restore", "-p", vhost, path)
    assert ctl(node, "list_parameters", "-p", vhost).count("link") == 2
    ctl(node, "delete_vhost", vhost)


def test_a_backup_that_fails_leaves_the_last_one_as_it_was(node, vhost, tmp_path, path):
    (tmp_path / "backup.wmq").write_text("the last one")
    assert "no queue 'missing'" in ctl(node, "backup", "-p", vhost, path, "missing", status=69)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the last one"]
    assert "not a regular file" in ctl(node, "backup", str(tmp_path), status=73)
    assert "name of a file" in ctl(node, "backup", f"{tmp_path}/nightly/", status=64)


def test_both_are_refused_in_an_upgrade(start_cluster, path):
    node = lone_node(start_cluster(0), FOLDERS[0], HOLD)
    assert "every node upgraded" in ctl(node, "backup", path, status=69)
    assert "every node upgraded" in ctl(node, "restore", str(FIXTURE), status=69)
