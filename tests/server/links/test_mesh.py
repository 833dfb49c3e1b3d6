"""Links and calls over real sockets, with several nodes on one event loop."""

import asyncio
import functools
import ssl
import time
from random import Random

import pytest
import uvloop
from msgspec import msgpack

from warrenmq.core.catalog.records import Member
from warrenmq.core.errors import NotFoundError, OutcomeUnknownError, UnavailableError
from warrenmq.core.members.peers import Reachability, Topic
from warrenmq.core.runtime import Runtime
from warrenmq.server.links import blocking, calls
from warrenmq.server.links import mesh as mesh_module
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.errors import UnreachableError, WrongCookieError
from warrenmq.server.links.link_calls import PENDING_MAX, LinkCalls
from warrenmq.server.links.mesh import Mesh
from warrenmq.server.links.messages import Hello, Identity, Refusal
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import FOLDER_VARIABLE
from warrenmq.server.links.server import HANDSHAKES_MAX, LinkServer
from warrenmq.server.links.stream import dial
from warrenmq.server.loop.clock import LoopClock
from warrenmq.server.loop.supervisor import NodeSupervisor
from warrenmq.testing.ports import free_port

credentials_for = functools.cache(LinkCredentials)
COOKIE = b"right"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))


def on_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        uvloop.run(test(**fixtures))

    return run


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


class LinkedNode:
    """A node that has nothing but its links."""

    def __init__(self, prefix, cookie=COOKIE):
        self.name = f"{prefix}@localhost"
        self.address = Address("127.0.0.1", free_port(), self.name)
        self.member = Member(self.name, f"id-{prefix}", *self.address[:2], disc=True)
        self.credentials = credentials_for(cookie)
        self.server = LinkServer(self.name, self.credentials)
        self.arrived = []
        self.changes = []
        self.failures = []
        self.supervisor = NodeSupervisor(self.failures.append)

    async def listen(self):
        await self.server.listen(*self.address[:2])
        return self

    def start(self, others, boot=1, cluster_id="cluster", node_id=None):
        self.clock = LoopClock(asyncio.get_running_loop())
        node_id = node_id or self.member.node_id
        runtime = Runtime(self.clock, Random(), self.supervisor)
        self.mesh = Mesh(runtime, self.credentials, self.name, node_id, boot)
        self.peers = self.mesh.peers
        self.peers.watch(lambda node: self.changes.append(self.peers.reach(node)))
        for topic in set(Topic) - {Topic.MEMBERSHIP, Topic.ADMIN}:
            self.peers.listen(topic, lambda _, payload: self.arrived.append(payload))
        self.calls = LinkCalls(self.peers, self.server.serve)
        self.server.mesh = self.mesh
        self.mesh.set_members(cluster_id, [self.member, *(other.member for other in others)])

    def stop(self):
        self.server.mesh = None
        self.mesh.close()
        self.calls.close()

    async def sees(self, other, reach):
        await until(lambda: self.peers.reach(other.name) is reach)


async def linked_pair():
    a, b = await LinkedNode("a").listen(), await LinkedNode("b").listen()
    a.start([b])
    b.start([a])
    await a.sees(b, Reachability.UP)
    await b.sees(a, Reachability.UP)
    return a, b


@on_loop
async def test_nodes_that_dial_each_other_at_once_keep_one_link():
    a, b = await linked_pair()
    payloads = [b"%d" % number for number in range(5000)]
    for payload in payloads:
        a.peers.send(b.name, Topic.REPLICATION, payload)
        b.peers.send(a.name, Topic.TO_LEADER, payload)
    await until(lambda: len(a.arrived) == len(b.arrived) == len(payloads))
    assert a.arrived == b.arrived == payloads
    assert a.changes == b.changes == [Reachability.UP]


async def quiet_pair(monkeypatch):
    """No write is due on their link, which a flush would join."""
    monkeypatch.setattr(mesh_module, "HEARTBEAT_MS", 600_000)
    pair = await linked_pair()
    await asyncio.sleep(0)
    return pair


def flush(sender, receiver, *payloads):
    for topic, payload in payloads:
        sender.peers.send_at_flush(
            functools.partial(sender.peers.send, receiver.name, topic, payload)
        )
    sender.peers.flush()


@on_loop
async def test_a_flush_leaves_in_one_write_and_waits_for_no_turn(monkeypatch):
    a, b = await quiet_pair(monkeypatch)
    writes, write = [], ssl.SSLObject.write
    monkeypatch.setattr(
        ssl.SSLObject, "write", lambda tls, data: writes.append(data) or write(tls, data)
    )
    flush(a, b, (Topic.TO_LEADER, b"publish"), (Topic.FROM_LEADER, b"confirm"))
    assert writes == [b"\x04\0\0\0\x07publish\x05\0\0\0\x07confirm"]
    await until(lambda: b.arrived == [b"publish", b"confirm"])


@on_loop
async def test_a_flush_does_not_overtake_what_was_sent_before_it():
    a, b = await linked_pair()
    sent = [b"first", bytes(20 * 1024 * 1024), b"third", b"last"]
    a.peers.send(b.name, Topic.REPLICATION, sent[0])
    for payload in sent[1:]:
        flush(a, b, (Topic.REPLICATION, payload))
        await asyncio.sleep(0)
    await until(lambda: len(b.arrived) == len(sent))
    assert list(map(len, b.arrived)) == list(map(len, sent))


@on_loop
async def test_a_write_that_fails_ends_the_link_later_and_not_its_caller(monkeypatch):
    def refuse(*_):
        raise ssl.SSLError

    a, b = await quiet_pair(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(ssl.SSLObject, "write", refuse)
        flush(a, b, (Topic.TO_LEADER, b"lost"))
    assert a.changes == [Reachability.UP]
    await until(lambda: len(a.changes) == 3)
    assert a.changes == [Reachability.UP, Reachability.SUSPECT, Reachability.UP]
    assert b.arrived == a.failures == []


@on_loop
async def test_a_catalog_change_overtakes_a_huge_message():
    a, b = await linked_pair()
    huge = Random(1).randbytes(1024 * 1024) * 150
    a.peers.send(b.name, Topic.REPLICATION, huge)
    await asyncio.sleep(0)
    a.peers.send(b.name, Topic.CATALOG, b"change")
    await until(lambda: len(b.arrived) == 2)
    assert b.arrived[0] == b"change"
    assert b.arrived[1] == huge, "the message was changed on its way"


@pytest.mark.parametrize("process_ends", [False, True])
@pytest.mark.parametrize("first", [False, True])
@on_loop
async def test_a_node_that_stops_is_dead_after_its_last_words(process_ends, first):
    leaving, staying = (await linked_pair())[:: 1 if first else -1]
    leaving.peers.send(staying.name, Topic.REPLICATION, b"goodbye")
    leaving.stop()
    if process_ends:
        await leaving.server.close()
    await staying.sees(leaving, Reachability.DEAD)
    assert staying.arrived == [b"goodbye"]
    assert staying.peers.has_ended(leaving.name)


@on_loop
async def test_a_port_that_refuses_for_a_moment_is_no_proof_that_its_node_has_ended():
    a, b = await linked_pair()
    await b.server.close()
    # With no members it hangs up and does not dial, as when a firewall resets both directions.
    b.mesh.set_members("cluster", [b.member])
    await a.sees(b, Reachability.DEAD)
    assert not a.peers.has_ended(b.name)
    await b.listen()
    b.mesh.set_members("cluster", [a.member, b.member])
    await a.sees(b, Reachability.UP)


@on_loop
async def test_a_restarted_broker_comes_back_with_its_new_boot():
    a, b = await linked_pair()
    b.stop()
    b.start([a], boot=2)
    await until(lambda: a.peers.boot_of(b.name) == 2)
    assert a.changes[1] is not Reachability.UP


@on_loop
async def test_a_silent_node_is_suspect_and_never_dead(caplog):
    a, b = await linked_pair()
    b.clock.close()
    await until(lambda: len(a.changes) > 1)
    assert a.changes[:2] == [Reachability.UP, Reachability.SUSPECT]
    assert "lost the link to b@localhost: it was silent" in caplog.text


@on_loop
async def test_a_stall_of_our_own_loop_is_not_the_silence_of_others(monkeypatch):
    monkeypatch.setattr(mesh_module, "HEARTBEAT_MS", 20)
    monkeypatch.setattr(mesh_module, "SUSPECT_AFTER_MS", 160)
    a, b = await linked_pair()
    time.sleep(0.5)
    await asyncio.sleep(0.1)
    assert a.changes == b.changes == [Reachability.UP]


@on_loop
async def test_a_handler_that_fails_ends_the_link_and_leaves_no_gap():
    a, b = await linked_pair()
    b.peers.listen(Topic.TO_LEADER, lambda *_: 1 / 0)
    a.peers.send(b.name, Topic.TO_LEADER, b"first")
    a.peers.send(b.name, Topic.REPLICATION, b"second")
    await until(lambda: len(a.changes) == len(b.changes) == 3)
    assert a.changes == b.changes == [Reachability.UP, Reachability.SUSPECT, Reachability.UP]
    assert b.arrived == []
    assert (b.supervisor.faults, b.failures) == (1, [])


@pytest.mark.parametrize(
    ("handler", "is_fatal"),
    [(lambda *_: 1 / 0, True), (lambda _, payload: msgpack.decode(payload), False)],
)
@on_loop
async def test_a_fault_in_the_catalog_is_fatal_but_an_unreadable_payload_is_not(handler, is_fatal):
    a, b = await linked_pair()
    b.peers.listen(Topic.CATALOG, handler)
    a.peers.send(b.name, Topic.CATALOG, b"\xc1")
    await until(lambda: Reachability.SUSPECT in b.changes)
    assert bool(b.failures) == is_fatal


@pytest.mark.parametrize(
    ("impostor", "reason"),
    [({"node_id": "other"}, "has been reset"), ({"cluster_id": "other"}, "another cluster")],
)
@on_loop
async def test_another_node_under_a_members_name_is_not_that_member(impostor, reason, caplog):
    a, b = await LinkedNode("a").listen(), await LinkedNode("b").listen()
    a.start([b])
    b.start([a], **impostor)
    await until(lambda: any(reason in line and "link to b@" in line for line in caplog.messages))
    assert a.changes == [Reachability.DEAD]
    assert Reachability.UP not in b.changes


@on_loop
async def test_a_forgotten_member_loses_its_link_and_gets_no_other(caplog):
    a, b = await linked_pair()
    a.mesh.set_members("cluster", [a.member])
    await until(lambda: "does not know this b@localhost as a member" in caplog.text)
    assert a.changes == [Reachability.UP, Reachability.DEAD]
    assert b.changes == [Reachability.UP, Reachability.SUSPECT]


@on_loop
async def test_another_protocol_version_is_refused():
    a, b = await linked_pair()
    stream = await dial(b.credentials, a.address)
    sender, receiver = Identity("cluster", b.name, "id-b"), Identity("cluster", a.name, "id-a")
    stream.send_message(Hello(99, sender, 5, receiver))
    assert await stream.receive_message() == Refusal(
        "a@localhost speaks cluster protocol 1, not 99"
    )


@on_loop
async def test_an_older_release_loses_its_link_at_the_rise_and_is_told_why(monkeypatch, caplog):
    monkeypatch.setattr(mesh_module, "TOP_LEVEL", 1)
    a, b = await linked_pair()
    a.mesh.set_members("cluster", [a.member, b.member], level=2)
    for node in (a, b):
        said = f"cannot link to {node.address}: b@localhost runs a release that is too old"
        await until(lambda said=said: said in caplog.text)
    assert a.changes == b.changes == [Reachability.UP, Reachability.SUSPECT]


@on_loop
async def test_members_with_different_cookies_both_say_so(caplog):
    a, b = await LinkedNode("a").listen(), await LinkedNode("b", b"wrong").listen()
    a.start([b])
    await until(lambda: len(caplog.messages) >= 3)
    audit, *others = sorted(caplog.messages)
    assert audit.startswith("audit: user.authentication.failure")
    assert others == [
        f"cannot connect to {b.address}: its cookie is not the same as ours",
        "refused a connection from 127.0.0.1: its cookie is not the same as ours",
    ]
    assert a.changes == []


@pytest.fixture(params=["async", "blocking"])
def call(request):
    if request.param == "async":
        return calls.call
    return functools.partial(asyncio.to_thread, blocking.call)


async def reverse(payload):
    return payload[::-1]


@on_loop
async def test_a_call_returns_what_its_handler_does(call):
    a = await LinkedNode("a").listen()
    a.server.register("reverse", reverse)
    payload = Random(2).randbytes(3_000_000)
    assert await call(a.credentials, a.address, "reverse", payload, 20) == payload[::-1]


@on_loop
async def test_an_error_crosses_as_itself(call):
    async def refuse(_):
        raise NotFoundError("no such thing")

    a = await LinkedNode("a").listen()
    a.server.register("refuse", refuse)
    with pytest.raises(NotFoundError, match="no such thing"):
        await call(a.credentials, a.address, "refuse", b"", 20)
    with pytest.raises(UnavailableError, match="cannot serve 'other'"):
        await call(a.credentials, a.address, "other", b"", 20)


@on_loop
async def test_a_call_with_the_wrong_cookie_is_refused_on_both_sides(call, caplog):
    a = await LinkedNode("a").listen()
    a.server.register("reverse", reverse)
    with pytest.raises(WrongCookieError, match="cookie"):
        await call(credentials_for(b"wrong"), a.address, "reverse", b"", 20)
    await until(lambda: "its cookie is not the same as ours" in caplog.text)


@on_loop
async def test_a_call_is_not_served_by_a_node_of_another_name(call):
    a = await LinkedNode("a").listen()
    a.server.register("reverse", reverse)
    with pytest.raises(UnreachableError, match="the node on that port is a@localhost"):
        await call(a.credentials, a.address._replace(node="b@localhost"), "reverse", b"", 20)


@on_loop
async def test_a_call_that_was_not_sent_differs_from_one_that_was_not_answered(call):
    a = LinkedNode("a")
    with pytest.raises(UnreachableError, match="nothing listens there") as raised:
        await call(a.credentials, a.address, "wait", b"", 20)
    assert raised.value.refused

    await a.listen()
    a.server.register("wait", lambda _: asyncio.Future())
    with pytest.raises(OutcomeUnknownError, match="did not answer: timed out"):
        await call(a.credentials, a.address, "wait", b"", 1)


@on_loop
async def test_a_client_on_the_wrong_port_is_hung_up_on_and_harms_no_link():
    a, b = await linked_pair()
    reader, writer = await asyncio.open_connection(*a.address[:2])
    writer.write(b"AMQP\x00\x00\x09\x01")
    await reader.read()
    writer.close()
    b.peers.send(a.name, Topic.CATALOG, b"still here")
    await until(lambda: a.arrived)
    assert a.changes == [Reachability.UP]


@on_loop
async def test_connections_that_say_nothing_make_way_for_a_caller():
    a = await LinkedNode("a").listen()
    a.server.register("reverse", reverse)
    idle = [await asyncio.open_connection(*a.address[:2]) for _ in range(HANDSHAKES_MAX)]
    assert await calls.call(a.credentials, a.address, "reverse", b"ab", 20) == b"ba"
    await until(lambda: idle[0][0].at_eof())
    assert not idle[1][0].at_eof()
    for _, writer in idle:
        writer.close()


class HeldCalls:
    """A handler that echoes, but only once it is released."""

    def __init__(self, node):
        self.payloads = []
        self.released = asyncio.Event()
        node.server.register("hold", self)

    async def __call__(self, payload):
        self.payloads.append(payload)
        await self.released.wait()
        return payload


@on_loop
async def test_a_call_on_a_link_needs_no_listener_and_brings_back_results_and_errors():
    a, b = await linked_pair()
    b.server.register("reverse", reverse)
    await b.server.close()
    assert await a.calls.call(b.name, "reverse", b"ab", 20) == b"ba"
    with pytest.raises(UnavailableError, match="cannot serve 'other'"):
        await a.calls.call(b.name, "other", b"", 20)


@on_loop
async def test_a_message_overtakes_a_huge_answer():
    a, b = await linked_pair()
    huge = Random(1).randbytes(1024 * 1024) * 50

    async def answer(_):
        asyncio.get_running_loop().call_soon(b.peers.send, a.name, Topic.REPLICATION, b"message")
        return huge

    b.server.register("huge", answer)
    answered_first = []
    asking = asyncio.create_task(a.calls.call(b.name, "huge", b"", 60))
    a.peers.listen(Topic.REPLICATION, lambda *_: answered_first.append(asking.done()))
    assert await asking == huge, "the answer was changed on its way"
    assert answered_first == [False]


@pytest.mark.parametrize("caller_stops", [False, True])
@on_loop
async def test_a_call_whose_link_ends_has_an_unknown_outcome(caller_stops):
    a, b = await linked_pair()
    held = HeldCalls(b)
    asking = asyncio.create_task(a.calls.call(b.name, "hold", b"", 60))
    await until(lambda: held.payloads)
    (a if caller_stops else b).stop()
    with pytest.raises(OutcomeUnknownError, match="its link ended"):
        await asking
    with pytest.raises(UnreachableError, match="no link to b@localhost"):
        await a.calls.call(b.name, "hold", b"", 60)


@on_loop
async def test_a_restarted_caller_is_not_given_the_answer_to_its_former_self():
    a, b = await linked_pair()
    held = HeldCalls(b)
    with pytest.raises(OutcomeUnknownError, match="timed out"):
        await a.calls.call(b.name, "hold", b"old", 0.01)
    await until(lambda: held.payloads)
    a.stop()
    a.start([b], boot=2)
    await a.sees(b, Reachability.UP)
    asking = asyncio.create_task(a.calls.call(b.name, "hold", b"new", 60))
    await until(lambda: len(held.payloads) == 2)
    held.released.set()
    assert await asking == b"new"


@on_loop
async def test_unanswered_calls_are_bounded_even_if_their_callers_give_up():
    a, b = await linked_pair()
    held = HeldCalls(b)
    asking = [a.calls.call(b.name, "hold", b"", 0.05) for _ in range(PENDING_MAX + 5)]
    errors = await asyncio.gather(*asking, return_exceptions=True)
    assert list(map(type, errors)) == [OutcomeUnknownError] * PENDING_MAX + [UnreachableError] * 5
    waiting = asyncio.create_task(a.calls.call(b.name, "hold", b"last", 60))
    await until(lambda: len(held.payloads) >= PENDING_MAX)
    assert b"last" not in held.payloads
    held.released.set()
    assert await waiting == b"last"
