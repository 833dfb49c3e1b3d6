from collections import Counter
from random import Random

import pytest

from tests.support.catalogs import NO_PROPERTIES, Workbench, properties_with
from warrenmq.core.catalog.commands.policies import ClearPolicy
from warrenmq.core.catalog.commands.topology import Unbind
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.properties import MESSAGE_ID, with_headers, with_property
from warrenmq.core.message.tables import Field, to_field
from warrenmq.core.routing import topic
from warrenmq.core.routing.partition_keys import NO_KEY, partition_for


@pytest.fixture
def bench():
    return Workbench()


def test_each_queue_is_reached_once_however_many_keys_lead_there(bench):
    for queue, key in [("a", "1"), ("a", "2"), ("b", "2"), ("c", "3")]:
        bench.bind("amq.direct", queue, key)
        bench.bind("amq.fanout", queue, key)
    assert bench.route("amq.direct", "1", "2") == ["a", "b"]
    assert bench.route("amq.fanout") == ["a", "b", "c"]
    assert bench.route("", "c", "missing", "c", "a") == ["a", "c"]
    assert bench.route("missing", "a") == []


def topic_matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(topic_matches(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and topic_matches(pattern[1:], words[1:])


def words_of(key):
    return key.split(".") if key else []


@pytest.mark.parametrize("seed", range(4))
def test_topics_match_as_their_definition_says(bench, seed):
    random = Random(seed)

    def some_key():
        return ".".join(random.choices(["a", "b", "", "*", "#"], k=random.randint(0, 4)))

    bound = {}
    for _ in range(200):
        if bound and random.random() < 0.4:
            bench.run(Unbind(bound.pop(random.choice(list(bound)))))
        else:
            pattern = some_key()
            bound[pattern] = bench.bind("amq.topic", f"q:{pattern}", pattern)
        key = some_key()
        expected = [f"q:{p}" for p in bound if topic_matches(words_of(p), words_of(key))]
        assert bench.route("amq.topic", key) == sorted(expected)


def test_a_pattern_that_would_backtrack_for_ever_is_answered(bench):
    bench.bind("amq.topic", "q", "#.a." * 60 + "b")
    assert bench.route("amq.topic", "a." * 120 + "c") == []
    assert bench.route("amq.topic", "a." * 120 + "b") == ["q"]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, []),
        ({"a": 1}, ["any", "any-with-x"]),
        ({"a": Field("b", b"\x01"), "b": "whatever"}, ["all", "any", "any-with-x"]),
        ({"a": True}, []),
        ({"a": 1.0}, []),
        ({"b": None}, ["any", "any-with-x"]),
        ({"x-c": b"c"}, ["any-with-x"]),
        ({"a": 1, "b": 0, "x-c": "c"}, ["all", "all-with-x", "any", "any-with-x"]),
    ],
)
def test_the_four_ways_to_match_headers(bench, headers, expected):
    for mode in ("all", "any", "all-with-x", "any-with-x"):
        bench.bind("amq.match", mode, arguments={"x-match": mode, "a": 1, "b": None, "x-c": "c"})
    assert bench.route("amq.match", properties=properties_with(headers)) == expected


def test_with_no_condition_all_holds_and_any_does_not(bench):
    bench.bind("amq.match", "all")
    bench.bind("amq.match", "any", arguments={"x-match": "any"})
    assert bench.route("amq.match") == ["all"]


def test_a_route_is_cacheable_unless_it_passed_an_exchange_that_reads_properties(bench):
    bench.bind("amq.direct", "amq.match", "far", to_queue=False)
    bench.route("amq.direct", "far")
    assert not bench.by_key_alone
    bench.route("amq.direct", "near")
    assert bench.by_key_alone


def test_cycles_of_bindings_and_of_alternates_end(bench):
    bench.exchange("a", "fanout")
    bench.exchange("b", "direct", {"alternate-exchange": "c"})
    bench.exchange("c", "direct", {"alternate-exchange": "b"})
    bench.bind("a", "b", to_queue=False)
    bench.bind("b", "a", "loop", to_queue=False)
    bench.bind("c", "spare", "loop")
    bench.bind("c", "spare", "stray")
    bench.bind("a", "main")
    assert bench.route("a", "loop") == ["main"]
    assert bench.route("a", "stray") == ["main", "spare"]
    assert bench.route("b", "lost") == []


def test_a_policy_gives_and_takes_an_alternate_exchange(bench):
    bench.exchange("x")
    bench.bind("amq.fanout", "spare")
    generation = bench.router.generation
    bench.policy("p", {"alternate-exchange": "amq.fanout"})
    assert bench.router.generation > generation
    assert (bench.route("x"), bench.route("", "missing")) == (["spare"], [])
    bench.run(ClearPolicy("/", "p"))
    assert bench.route("x") == []


def test_hashing_follows_the_weights_and_a_newcomer_only_takes(bench):
    bench.exchange("h", "x-consistent-hash")
    for queue, weight in [("q1", "1"), ("q2", "1"), ("q3", "2")]:
        bench.bind("h", queue, weight)
    before = [bench.route("h", str(key))[0] for key in range(4000)]
    assert Counter(before) == pytest.approx({"q1": 1000, "q2": 1000, "q3": 2000}, rel=0.1)
    bench.bind("h", "q0", "1")
    after = [bench.route("h", str(key))[0] for key in range(4000)]
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {"q0"}


@pytest.mark.parametrize(
    ("arguments", "properties_for"),
    [
        ({"hash-header": "user"}, lambda n: properties_with({"user": n})),
        (
            {"hash-property": "message_id"},
            lambda n: with_property(NO_PROPERTIES, MESSAGE_ID, b"%d" % n),
        ),
    ],
)
def test_hashing_a_header_or_property_ignores_the_key(bench, arguments, properties_for):
    bench.exchange("h", "x-consistent-hash", arguments)
    bench.bind("h", "a", "1")
    bench.bind("h", "b", "1")
    assert len({bench.route("h", str(n), properties=properties_for(0))[0] for n in range(30)}) == 1
    assert len({bench.route("h", properties=properties_for(n))[0] for n in range(30)}) == 2
    assert len(bench.route("h")) == 1
    assert not bench.by_key_alone


@pytest.mark.parametrize("weight", ["", "0", "-1", "1.5", "one"])
def test_a_weight_must_be_a_positive_integer(bench, weight):
    bench.exchange("h", "x-consistent-hash")
    with pytest.raises(PreconditionFailedError, match="The binding key must be"):
        bench.bind("h", "q", weight)


def test_partition_keys_keep_their_partitions():
    """Stored messages rely on these very numbers."""

    def partition(key):
        return partition_for(with_headers(b"\0\0", {b"x-partition-key": key}), 256)

    assert [partition(to_field(key)) for key in ("", "ann", "bob", "7")] == [0, 87, 92, 224]
    assert partition(to_field(7)) == partition(Field("b", b"\7")) == partition(to_field("7"))
    assert partition(to_field(None)) == partition_for(b"\0\0", 256) == NO_KEY


@pytest.mark.parametrize("count", [3, 3_000])
def test_many_keys_reach_what_each_would_alone(bench, count):
    random = Random(count)
    for number in range(60):
        words = random.choices(["a", "b", "c", "", "*", "#"], k=random.randint(0, 9))
        bench.bind("amq.topic", f"q{number}", ".".join(words))
    for _ in range(3 if count > 100 else 300):
        keys = [".".join(random.choices("abcdefg#*", k=random.randrange(7))) for _ in range(count)]
        alone = {name for key in keys for name in bench.route("amq.topic", key)}
        assert bench.route("amq.topic", *keys) == sorted(alone)


def test_a_branch_is_visited_once_however_many_words_and_keys_could_reach_it(bench, monkeypatch):
    bench.bind("amq.topic", "q", "#.a." * 60 + "#")
    visited, visit = [], topic._visit
    monkeypatch.setattr(topic, "_visit", lambda *given: visited.append(given[0]) or visit(*given))
    assert bench.route("amq.topic", *("a." * length for length in range(60, 120))) == ["q"]
    assert len(visited) == len(set(visited))


@pytest.mark.parametrize("seed", range(4))
def test_indexed_headers_match_as_their_definition_says(bench, seed):
    random, bound = Random(seed), {}

    def some_headers(values):
        return {name: random.choice(values) for name in random.sample("abcd", random.randrange(4))}

    for number in range(200):
        mode, wanted = random.choice([all, any]), some_headers([1, 2, "1", None])
        arguments = {"x-match": mode.__name__, **wanted}
        bound[bench.bind("amq.headers", f"q{number}", "", arguments)] = mode, wanted
        if random.random() < 0.4:
            gone = random.choice(list(bound))
            bench.run(Unbind(gone))
            del bound[gone]
        given = some_headers([1, 2, "1"])
        assert bench.route("amq.headers", properties=properties_with(given)) == sorted(
            each.destination
            for each, (mode, wanted) in bound.items()
            if mode(
                name in given and value in (None, given[name]) for name, value in wanted.items()
            )
        )
