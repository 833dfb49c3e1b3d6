from itertools import product

import pytest

from tests.support.catalogs import NO_PROPERTIES, Workbench, properties_with
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import EXPIRATION, find_property, headers_of, with_property
from warrenmq.core.message.tables import Field, decode_fields, decode_table, split_array
from warrenmq.core.routing.dead_letters import DeadLetterBuilder, dead_letter
from warrenmq.core.routing.history import blind_copy_history


@pytest.fixture
def bench():
    """Two queues that dead-letter to each other."""
    bench = Workbench()
    for name, other in ("ab", "ba"):
        bench.queue(name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": other})
    return bench


def published(properties=NO_PROPERTIES, history=b""):
    return Message(b"\x02in\x03key", properties, b"body", True, 4, 50, history)


def die(bench, name, message, reason="expired", wall_ms=7_000):
    queue = bench.catalog.queues["/", name]
    settings = bench.catalog.settings_of(queue)
    dead, targets, _ = dead_letter(bench.router, queue, settings, message, reason, wall_ms)
    return dead, sorted(target.name for target in targets)


def headers(message):
    return decode_table(headers_of(message.properties))


def test_a_first_death_is_recorded_and_ends_the_messages_own_ttl(bench):
    properties = with_property(properties_with({"n": Field("s", b"\xff\xfe")}), EXPIRATION, b"50")
    dead, targets = die(bench, "a", published(properties))
    assert (targets, dead.address, dead.body) == (["b"], b"\x00\x01b", b"body")
    assert (dead.persistent, dead.priority, dead.ttl_ms) == (True, 4, NO_TTL)
    assert find_property(dead.properties, EXPIRATION) is None
    death = {"exchange": "in", "queue": "a", "reason": "expired"}
    assert headers(dead) == {
        "n": -2,
        "x-death": [
            death | {"count": 1, "time": 7, "routing-keys": ["key"], "original-expiration": "50"}
        ],
        **{f"x-{end}-death-{name}": death[name] for end in ("first", "last") for name in death},
    }
    fields = decode_fields(headers_of(dead.properties))
    entry = decode_fields(split_array(fields["x-death"].data)[0].data)
    assert (fields["n"].tag, entry["count"].tag, entry["time"].tag) == ("s", "l", "T")


def test_a_repeated_death_is_counted_and_moves_to_the_front(bench):
    dead, _ = die(bench, "a", published(), "rejected")
    dead, _ = die(bench, "b", dead)
    assert headers(dead)["x-first-death-queue"] == "a"
    assert headers(dead)["x-last-death-queue"] == "b"
    dead, _ = die(bench, "a", dead, "rejected", wall_ms=9_000)
    deaths = [(death["queue"], death["count"], death["time"]) for death in headers(dead)["x-death"]]
    assert deaths == [("a", 2, 7), ("b", 1, 7)]


def test_a_loop_without_a_rejection_is_cut(bench):
    dead, _ = die(bench, "a", published(), "maxlen")
    assert die(bench, "b", dead)[1] == []


def test_a_loop_with_a_rejection_goes_on(bench):
    message = published()
    for _ in range(3):
        message, targets = die(bench, "a", message, "rejected")
        assert targets == ["b"]
        message, targets = die(bench, "b", message)
        assert targets == ["a"]


def test_deaths_that_a_client_sent_are_no_cycle(bench):
    dead, _ = die(bench, "b", published())
    assert die(bench, "a", published(dead.properties))[1] == ["b"]


def test_cc_and_bcc_keys_route_a_dead_letter_until_a_queue_gives_it_a_key(bench):
    bench.queue("keyless", {"x-dead-letter-exchange": "amq.direct"})
    for key in ("key", "cc", "bcc", "b"):
        bench.bind("amq.direct", f"by-{key}", key)
    message = published(properties_with({"CC": ["cc"]}), blind_copy_history([b"bcc"]))
    dead, targets = die(bench, "keyless", message)
    assert targets == ["by-bcc", "by-cc", "by-key"]
    assert headers(dead)["x-death"][0]["routing-keys"] == ["key", "cc"]
    assert b"bcc" not in dead.properties
    assert die(bench, "keyless", die(bench, "a", message)[0])[1] == ["by-b"]


@pytest.mark.parametrize(
    "junk", ["text", [1, {}], Field("A", b"?"), [Field("F", b"\x09")], [{"queue": 1}]]
)
def test_junk_in_the_x_death_header_is_replaced(bench, junk):
    dead, targets = die(bench, "a", published(properties_with({"x-death": junk})))
    assert targets == ["b"]
    assert [death["queue"] for death in headers(dead)["x-death"]] == ["a"]


def test_without_an_exchange_there_is_nowhere_to_go(bench):
    bench.queue("plain")
    bench.queue("orphan", {"x-dead-letter-exchange": "missing"})
    assert die(bench, "plain", published())[1] == die(bench, "orphan", published())[1] == []


def test_the_quick_way_gives_the_same_letters_and_targets(bench):
    bench.exchange("by-header", "headers")
    bench.queue("c", {"x-dead-letter-exchange": "by-header"})
    bench.bind("by-header", "a", arguments={"n": 1})
    tables = [{"n": 1}, {"n": 2}, {"CC": ["b"]}, {"x-first-death-queue": "elsewhere"}]
    messages = [
        Message(
            address,
            with_property(properties, EXPIRATION, ttl),
            b"body",
            True,
            4,
            int(ttl or NO_TTL),
        )
        for address in (b"\x02in\x03key", b"\x00\x01k")
        for properties in (NO_PROPERTIES, *map(properties_with, tables))
        for ttl in (None, b"50", b"60")
    ]
    for name in "ac":
        queue = bench.catalog.queues["/", name]
        settings, builder = (
            bench.catalog.settings_of(queue),
            DeadLetterBuilder(bench.router, queue),
        )
        for wall_ms, reason, message in product((7_000, 8_000), ("expired", "rejected"), messages):
            quick, quick_targets = builder.prepare(settings, message, reason, wall_ms)
            slow, targets, _ = dead_letter(bench.router, queue, settings, message, reason, wall_ms)
            assert MessageBatch([quick]).encoded() == MessageBatch([slow]).encoded()
            assert quick_targets == targets
