"""Logins and permissions that a backend answers later, and logins that expire."""

import pytest
from pika.spec import Basic, BasicProperties, Confirm, Connection, Queue

from tests.conformance.wire import PROTOCOL_HEADER, method_frame, publish_frames
from tests.support.client_bench import Bench
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import AnswerPending, Principal
from warrenmq.core.catalog.commands.users import AddUser, DeleteUser
from warrenmq.core.catalog.records import User


class Rights:
    """Allows all but the `denied` names. While `slow`, each new question waits for `answer`."""

    def __init__(self, *denied):
        self.denied, self.slow, self.asked, self._waiting = denied, False, [], []

    def _allows(self, *question):
        if self.slow and question not in self.asked:
            raise AnswerPending(lambda resume: self._waiting.append((question, resume)))
        return question[-1] not in self.denied

    may_enter = may_access = may_use_topic = _allows

    def answer(self, bench):
        while self._waiting:
            question, resume = self._waiting.pop(0)
            self.asked.append(question)
            resume()
            bench.clock.run(0)


class Backend:
    """Gives `principal` to whoever asks: at once, or at `answer` if it is `slow`."""

    def __init__(self):
        self.rights = Rights()
        self.principal = Principal("app", (), self.rights)
        self.slow = False

    def authenticate(self, credentials, done):
        self.answer = lambda: done(self.principal)
        if not self.slow:
            self.answer()

    def renew(self, principal, secret, done):
        self.authenticate(None, done)


@pytest.fixture
def backend():
    return Backend()


@pytest.fixture
def bench(backend):
    return Bench(authenticator=backend)


def publish(key, body, exchange="", **properties):
    return publish_frames(key, body, BasicProperties(**properties), exchange=exchange)


def test_a_slow_login_holds_what_follows_it_and_nobody_else(bench, backend):
    other, client = bench.connect(), bench.dial()
    backend.slow = True
    handshake = (
        Connection.StartOk({}, "PLAIN", "\0token\0secret"),
        Connection.TuneOk(2047, 131072, 0),
        Connection.Open("/"),
    )
    client.feed(PROTOCOL_HEADER + b"".join(method_frame(each, 0) for each in handshake))
    bench.clock.run(3000)
    assert len(client.frames()) == 1 and not client.is_read
    other.call(Queue.Declare(queue="q"))
    backend.answer()
    assert client.names() == ["Connection.Tune", "Connection.OpenOk"]
    assert client.is_read and client.connection.terms.user == "app"


def test_an_answer_after_the_handshake_has_timed_out_is_ignored(bench, backend):
    backend.slow = True
    client = bench.dial()
    client.log_in()
    bench.clock.run(11_000)
    (refusal,) = client.methods()
    assert refusal.reply_code == 403
    backend.answer()
    bench.clock.run(2_000)
    assert client.is_closed and not client.frames() and not bench.service.connections


def test_a_late_refusal_keeps_its_reason_for_the_log(bench, backend, caplog):
    backend.slow, backend.principal = True, LoginRefusedError("the directory is down")
    client = bench.dial()
    client.log_in()
    backend.answer()
    (close,) = client.methods()
    assert close.reply_code == 403 and "directory" not in close.reply_text
    assert "PLAIN login refused: the directory is down" in caplog.text


def test_entering_a_vhost_waits_for_its_permission(bench, backend):
    backend.rights.slow = True
    client = bench.dial()
    client.log_in()
    client.send(Connection.TuneOk(2047, 131072, 0), Connection.Open("/"), channel=0)
    assert client.names() == ["Connection.Tune"]
    backend.rights.answer(bench)
    assert client.names() == ["Connection.OpenOk"] and client.is_read


def test_requests_that_wait_for_permissions_happen_once_and_in_order(bench, backend):
    client = bench.connect()
    backend.rights.slow = True
    client.send(
        Queue.Declare(queue="", arguments={"x-dead-letter-exchange": "amq.fanout"}),
        Queue.Declare(queue="q"),
        Queue.Bind(0, "q", "amq.topic", "#"),
        Confirm.Select(),
    )
    client.feed(
        publish("a", b"1", "amq.topic")
        + publish("a", b"2", "amq.topic", headers={"CC": ["b"]})
        + publish("q", b"3")
    )
    assert not client.names()
    backend.rights.answer(bench)
    bench.clock.run(100)
    replies = client.methods()
    expected = ["Queue.DeclareOk", "Queue.DeclareOk", "Queue.BindOk", "Confirm.SelectOk"]
    assert [each.NAME for each in replies[:4]] == expected
    assert replies[-1].NAME == "Basic.Ack" and replies[-1].delivery_tag == 3
    assert ("/", "write", "amq.topic", b"b") in backend.rights.asked
    assert len(bench.catalog.queues) == 2
    assert client.connection.session.traffic.totals()["publish"] == 3
    backend.rights.slow = False
    assert client.drain("q") == [b"1", b"2", b"3"]


def test_a_permission_refused_late_closes_only_the_channel(bench, backend):
    client = bench.connect()
    backend.rights.slow, backend.rights.denied = True, ("amq.default",)
    client.feed(publish("q", b"1"))
    backend.rights.answer(bench)
    (close,) = client.methods()
    assert (close.NAME, close.reply_code, close.method_id) == ("Channel.Close", 403, 40)
    assert client.is_read


def test_two_principals_of_one_name_share_no_routes(bench, backend):
    bench.connect().feed(publish("q", b"1"))
    backend.principal = Principal("app", (), Rights("amq.default"))
    client = bench.connect()
    client.feed(publish("q", b"1"))
    assert client.names() == ["Channel.Close"]


def test_a_login_ends_at_its_expiry_unless_it_is_renewed(bench, backend):
    backend.principal = Principal("app", (), Rights(), bench.clock.now + 5000)
    lapsing, renewing = bench.connect(), bench.connect()
    backend.principal = Principal("app", (), Rights(), bench.clock.now + 60_000)
    renewing.call(Connection.UpdateSecret("new", "renewal"), channel=0)
    bench.clock.run(5000)
    (close,) = lapsing.methods()
    assert (close.reply_code, close.reply_text) == (320, "CONNECTION_FORCED - credential expired")
    renewing.call(Basic.Qos())
    bench.clock.run(55_000)
    assert renewing.names() == ["Connection.Close"]


def test_a_narrower_secret_ends_cached_routes_and_consumers(bench, backend):
    backend.principal = Principal("app", (), Rights(), 60_000)
    client = bench.connect()
    client.call(Queue.Declare(queue="q"))
    client.call(Basic.Consume(queue="q"))
    client.feed(publish("nowhere", b"1"))
    backend.principal = Principal("app", (), Rights("q", "amq.default"), 60_000)
    client.send(Connection.UpdateSecret("new", "renewal"), channel=0)
    assert client.names() == ["Connection.UpdateSecretOk", "Basic.Cancel"]
    client.feed(publish("nowhere", b"2"))
    assert client.names() == ["Channel.Close"]


@pytest.mark.parametrize(
    "answer",
    [
        LoginRefusedError("bad signature"),
        Principal("other", (), Rights(), 60_000),
        Principal("app", (), Rights("/"), 60_000),
    ],
    ids=["invalid", "of another user", "without the vhost"],
)
def test_a_bad_secret_closes_the_connection(bench, backend, answer):
    backend.principal = Principal("app", (), Rights(), 60_000)
    client = bench.connect()
    backend.principal = answer
    client.send(Connection.UpdateSecret("new", "renewal"), channel=0)
    (close,) = client.methods()
    assert (close.NAME, close.reply_code) == ("Connection.Close", 530)


def test_deleting_a_user_spares_those_that_the_catalog_does_not_know(bench):
    client = bench.connect()
    bench.workbench.run(AddUser(User("other", "")), DeleteUser("other"))
    client.call(Basic.Qos())
