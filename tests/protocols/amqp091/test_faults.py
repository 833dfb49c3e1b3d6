"""A bug in one connection's work closes that connection, and harms no queue and no other client."""

import traceback

import pytest
from pika.spec import Basic, Confirm, Queue

from tests.conformance.wire import publish_frames
from tests.support.client_bench import Bench, Recorder


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def bench(recorder):
    return Bench(recorder)


@pytest.fixture
def neighbour(bench):
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    return client


@pytest.fixture
def unlucky(bench):
    client = bench.connect()
    client.call(Queue.Declare(queue="own", exclusive=True))
    return client


def fail_once(client):
    """Compiled code takes no patches, so the bug is in what it calls."""

    def write(data):
        del client.write
        raise ZeroDivisionError

    client.write = write


def assert_closed_with_541(bench, client):
    close = client.methods()[-1]
    assert (close.NAME, close.reply_code) == ("Connection.Close", 541)
    assert ("/", "own") not in bench.catalog.queues


def test_in_a_delivery(bench, recorder, neighbour, unlucky):
    # The third fills a batch, which is then written from within the queue's call.
    bodies = [bytes([number]) * 100_000 for number in range(5)]
    unlucky.call(Basic.Consume(queue="work", consumer_tag=""))
    fail_once(unlucky)
    neighbour.feed(b"".join(publish_frames("work", body) for body in bodies))
    assert_closed_with_541(bench, unlucky)
    (fault,) = recorder.faults
    assert "deliver" in [frame.name for frame in traceback.extract_tb(fault.__traceback__)]
    assert neighbour.drain("work") == bodies


def test_in_the_writing_of_a_confirm(bench, neighbour, unlucky):
    for client in (unlucky, neighbour):
        client.call(Confirm.Select())
    fail_once(unlucky)
    unlucky.connection.received(publish_frames("work", b"1"))
    neighbour.feed(publish_frames("work", b"2"))
    assert neighbour.names() == ["Basic.Ack"]
    assert_closed_with_541(bench, unlucky)
    assert neighbour.drain("work") == [b"1", b"2"]


def test_in_a_timer(bench):
    client = bench.connect(heartbeat=10)
    fail_once(client)
    bench.clock.run(10_000)
    assert_closed_with_541(bench, client)


def test_in_the_closing_too(bench, neighbour, unlucky):
    unlucky.write = lambda data: 1 / 0
    unlucky.send(Basic.Consume(queue="work", consumer_tag=""))
    bench.clock.run(60_000)
    assert unlucky.is_closed and len(bench.service.connections) == 1
    assert neighbour.call(Queue.Declare(queue="work")).consumer_count == 0
