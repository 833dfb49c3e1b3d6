"""`warrenctl` on a queue's messages: across a failover, after a restart, and in an upgrade."""

from concurrent.futures import ThreadPoolExecutor

from tests.cluster.test_stored_data import FOLDERS, HOLD, lone_node
from tests.support.messaging import await_depth, depth, eventually, get, numbered, publish
from tests.support.metadata import channel_on

# Any return that counted would destroy the message.
FRAGILE = {"x-queue-type": "quorum", "x-delivery-limit": 0}


def payloads(node, queue, *options):
    rows = node.ctl_json("browse", queue, "--count", "100000", *options)
    return [row["payload"].encode() for row in rows]


def test_killing_the_leader_of_both_queues_during_a_move_loses_and_doubles_nothing(
    warrenmq_cluster,
):
    leader, mover, other = warrenmq_cluster
    bodies = numbered(8_000)
    with channel_on(leader) as channel:
        for name in ("from", "to"):
            channel.queue_declare(name, durable=True, arguments=FRAGILE)
        channel.queue_declare("unmirrored", durable=True)
        publish(channel, "from", *bodies)
        await_depth(channel, "from", len(bodies))
    assert {row["leader"] for row in other.ctl_json("list_queues", "leader")} == {leader.name}
    with ThreadPoolExecutor(1) as pool, channel_on(other) as channel:
        moving = pool.submit(mover.ctl_json, "move_messages", "from", "to", "--all")
        eventually(lambda: depth(channel, "to"), "the move to begin")
        leader.kill()
        assert not moving.done()
        (report,) = moving.result()
    assert (report["messages"], report["text"]) == (len(bodies), "moved to queue 'to'")
    assert payloads(other, "from") == []
    said = mover.ctl("move_messages", "to", "unmirrored", "--all", "--count", "3", check=False)
    assert "3\tskipped\tunmirrored\tleft here: queue 'unmirrored' is down" in said
    assert payloads(other, "to") == bodies


def test_the_verbs_work_on_what_a_restart_left_on_disk(warrenmq_node, tmp_path):
    node, file = warrenmq_node, tmp_path / "body"
    with channel_on(node) as channel:
        channel.confirm_delivery()
        channel.queue_declare("dead", durable=True)
        dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
        channel.queue_declare("q", durable=True, arguments=dies)
        publish(channel, "q", b"red \x1b[31m\n", b"green", b"blue", delivery_mode=2)
        for _ in range(3):
            channel.basic_reject(get(channel, "q", auto_ack=False).tag, requeue=False)
        await_depth(channel, "dead", 3)
    node.stop()
    node.start()

    (line,) = node.ctl("browse", "dead", "--search", "red \x1b", "-s").splitlines()
    red, *cells = line.split("\t")
    assert cells == ["ready", "dead", "10", "red \\033[31m\\012"]
    node.ctl("download_message", "dead", red, str(file))
    assert file.read_bytes() == b"red \x1b[31m\n"
    assert node.ctl("list_dead_letters", "dead", "-s") == "rejected\tq\t3\n"
    assert "--search is empty" in node.ctl("delete_messages", "dead", "--search", "", check=False)
    node.ctl("delete_messages", "dead", red)
    assert "no longer in this queue" in node.ctl("copy_messages", "dead", "q", red, check=False)
    node.ctl("replay_dead_letters", "dead", "--source", "q", "--count", "1")
    assert 'audit: messages.deleted {"by"' in node.log()
    node.kill()
    node.start()
    assert (payloads(node, "q"), payloads(node, "dead")) == ([b"green"], [b"blue"])


def test_in_an_upgrade_browsing_is_refused_and_a_replay_harms_nothing(start_cluster):
    node = lone_node(start_cluster(0), FOLDERS[0], HOLD)
    dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    with channel_on(node) as channel:
        channel.confirm_delivery()
        channel.queue_declare("dead", durable=True, arguments=FRAGILE)
        channel.queue_declare("open", arguments=dies)
        channel.queue_declare("limited", arguments=dies | {"x-max-length": 1})
        for name in ("limited", "open"):
            publish(channel, name, name.encode())
            channel.basic_reject(get(channel, name, auto_ack=False).tag, requeue=False)
        await_depth(channel, "dead", 2)
        assert "every node upgraded" in node.ctl("browse", "dead", check=False)
        said = node.ctl("replay_dead_letters", "dead", "--all", check=False)
        assert "moved to queue 'open'" in said and "queue 'limited' has a length limit" in said
        assert [get(channel, name).body for name in ("open", "dead")] == [b"open", b"limited"]
