import re
import unicodedata
import warnings
from random import Random

import pcre2
import pytest

from tests.support.catalogs import Workbench
from tests.support.client_bench import Bench
from warrenmq.core.catalog.access import Access
from warrenmq.core.catalog.commands.policies import ClearPolicy, SetPolicy
from warrenmq.core.catalog.commands.users import SetPermission, SetTopicPermission
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2
from warrenmq.core.catalog.patterns import LENGTH_MAX, STEPS_MAX, Pattern, check_pattern
from warrenmq.core.catalog.records import Permission, Policy, TopicPermission
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError

RUNAWAY = r"^(\w+\.?)+\.dlq$"
NAME = "billing.invoice_created.notification_service.retry"
# Holds the text that the pattern needs, so that only the limit can end the match.
HARD_NAME = f"{NAME}.dlq.old"


def test_the_library_is_the_one_whose_steps_every_node_counts():
    assert pcre2.__libpcre2_version__ == "10.47"


def test_a_runaway_policy_does_not_match_and_is_logged_once(caplog):
    bench = Workbench()
    bench.policy("dead", {"max-length": 1}, f"(?#policy){RUNAWAY}")
    names = [NAME, HARD_NAME, f"{HARD_NAME}er", "billing.dlq"]
    chosen = [bench.catalog.settings_of(bench.queue(name)).policy for name in names]
    assert chosen == ["", "", "", "dead"]
    (record,) = caplog.records
    assert "too many steps" in record.message and HARD_NAME in record.message


def test_a_runaway_permission_refuses():
    bench = Bench()
    bench.workbench.run(
        SetPermission(Permission("/", "guest", RUNAWAY, "", "")),
        SetTopicPermission(TopicPermission("/", "guest", "amq.topic", RUNAWAY, "^a.$")),
    )
    session = bench.session()
    with pytest.raises(AccessRefusedError):
        session.check("configure", "queue", HARD_NAME)
    with pytest.raises(AccessRefusedError):
        session.check_topic("write", "amq.topic", HARD_NAME.encode())
    session.check_topic("read", "amq.topic", b"a\xff")


@pytest.mark.parametrize("letter", ["a", "[[:lower:]]"])
def test_the_limit_is_for_the_whole_search_and_not_for_each_position(letter):
    pattern, piece = check_pattern(f"({letter}+)+[0-9]"), "a" * 13 + "-"
    assert pattern.search(piece, STEPS_MAX) is False
    assert pattern.search(piece * 18, STEPS_MAX) is None


@pytest.mark.parametrize(
    "text",
    ["(*LIMIT_MATCH=999999999)(a+)+$", "a(*SKIP)b", "a(?R)?b", "a)|(b", "a" * (LENGTH_MAX + 1)],
    ids=lambda text: text[:20],
)
def test_a_pattern_cannot_escape_its_limits(text):
    with pytest.raises(PreconditionFailedError, match="not a valid regular expression"):
        check_pattern(text)


@pytest.mark.parametrize(
    "text", ["^[[:alpha:]]+1$", r"\p{Lu}1", "(?<n>Q)1", r"\QQ1", r"(?x) \p{L} 1 # comment"]
)
def test_syntax_that_only_pcre_has_waits_until_no_older_node_must_read_it(text):
    with pytest.raises(PreconditionFailedError, match="every node upgraded"):
        check_pattern(text, LEVEL_0_1)
    pattern = check_pattern(text, LEVEL_0_2)
    assert [pattern.matches(name) for name in ("Q1", "Q2")] == [True, False]


def test_a_long_list_of_names_keeps_matching():
    names = [f"service-{Random(number).getrandbits(64):x}.events" for number in range(800)]
    pattern = Pattern(f"^({'|'.join(map(re.escape, names))})$", ignore_case=False)
    assert pattern.matches(names[-1]) and not pattern.matches("service-0.events")


ATOMS = r"""
    a b i K é . \. \w \W \d \D \s \S \b \B ^ $ \A \Z \n \v \x41 \101 \u00e9 \U0001F600 \0 { } ] \-
    \N{BULLET} [ab] [^a] [\W\d] [^\W_] [^\S\n] [a-k] [\b] []a] [[a] [\ud800-\uffff] \1 (?P=n) (?#c)
    (?!) {,} .* .*? \ud800
""".split()  # noqa: SIM905
GROUPS = "( (?: (?P<n> (?= (?! (?<= (?<! (?> (?i: (?-i: (?s: (?m: (?a: (?x: (?(1)".split()  # noqa: SIM905
REPEATS = ["*", "+", "?", "*?", "+?", "{2}", "{,2}", "{1,}", "{1, 2}", "{0,70000}", *[""] * 20]
LETTERS = "aaabbABik\u212a\u0130\u0131éÉ\u0301\u203f\u00b2\u0663_1.{}],- \n\v\x1c\u180e•😀"


def random_pattern(random, depth=0):
    parts = []
    for _ in range(random.randint(1, 3)):
        if depth < 2 and random.random() < 0.3:
            parts.append(f"{random.choice(GROUPS)}{random_pattern(random, depth + 1)})")
        else:
            parts.append(random.choice(ATOMS))
        parts.append(random.choice(REPEATS) + random.choice(["|", *[""] * 6]))
    return "".join(parts)


@pytest.mark.parametrize("seed", range(4))
def test_a_pattern_that_an_older_release_stored_means_what_it_means_to_python(seed):
    random = Random(seed)
    for _ in range(1_000):
        text = random.choice(["(?i)", "(?s)", "(?m)", "(?ai)", *[""] * 6]) + random_pattern(random)
        pattern = Pattern(text, ignore_case=False, as_pcre=False)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = re.compile(text)
        except re.error:
            assert not pattern.is_python, text
            continue
        for _ in range(20):
            name = "".join(random.choices(LETTERS, k=random.randint(1, 5)))
            # Unlike `search`, this does not skip ahead by the flags of the pattern as a whole.
            found = any(expected.match(name, at) for at in range(len(name) + 1))
            assert pattern.matches(name) == found, (text, name)


@pytest.mark.parametrize("seed", range(2))
def test_a_new_pattern_means_what_it_means_to_pcre(seed):
    random = Random(seed)
    for _ in range(1_000):
        text = random.choice(["(?i)", "(?s)", "(?m)", *[""] * 6]) + random_pattern(random)
        if re.search(r"\\U|\(\?a", text):
            # PCRE has no such syntax, or another meaning for it.
            continue
        try:
            expected = pcre2.compile(text, pcre2.ASCII | pcre2.NOOPT, jit=False)
        except pcre2.PatternError:
            continue
        pattern = Pattern(text, ignore_case=False)
        for _ in range(20):
            name = "".join(random.choices(LETTERS, k=random.randint(1, 5)))
            assert pattern.matches(name) == bool(expected.search(name)), (text, name)


@pytest.mark.parametrize(
    ("text", "matching", "others"),
    [
        (r"^(?!amq\.).*(?<!_error|_skipped)$", "shop", "shop_error shop_skipped amq.shop"),
        (r"^\x{41}[\x{e0}-\x{ff}]\Q\x{41}\E$", r"Aé\x{41}", "AéA"),
        (r"^[[:alpha:]]\w\d$", "ab1", "éb1 aé1 ab\u0663"),
        (r"^\N{BULLET}\Z", "•", "N"),
    ],
)
def test_patterns_as_users_write_them(text, matching, others):
    pattern = check_pattern(text)
    assert [name for name in (matching, *others.split()) if pattern.matches(name)] == [matching]


def test_only_what_was_stored_before_the_upgrade_keeps_pythons_meaning():
    bench, old, new = Workbench(), r"^\w+$", r"^\w*$"
    access, queue = Access(bench.catalog), bench.queue("é")

    def matches_with(pattern):
        bench.policy("p", {"max-length": 1}, pattern)
        bench.run(
            SetPermission(Permission("/", "guest", pattern, old, "")),
            SetTopicPermission(TopicPermission("/", "guest", "amq.topic", pattern, "")),
        )
        assert access.permits("guest", "/", "write", "é")
        assert access.permits("guest", "/", "configure", "e")
        return {
            bench.catalog.settings_of(queue).policy == "p",
            access.permits("guest", "/", "configure", "é"),
            access.permits_topic("guest", "/", "write", "amq.topic", "é".encode()),
        }

    assert matches_with(old) == {True}
    bench.raise_level()
    assert matches_with(old) == {True}
    assert matches_with(new) == matches_with(new) == {False}


@pytest.mark.parametrize("category", "wds")
def test_classes_hold_the_characters_that_they_hold_in_python(category):
    known = "".join(
        letter
        for letter in map(chr, range(0x20000))
        if unicodedata.category(letter) not in ("Cn", "Cs")
    )
    for inside, outside in ((category, category.upper()), (category.upper(), category)):
        members = "".join(re.findall(f"\\{inside}", known))
        pattern = Pattern(f"\\{outside}", ignore_case=False, as_pcre=False)
        for at in range(0, len(members), 255):
            assert pattern.search(members[at : at + 255], STEPS_MAX) is False


def test_a_change_of_policy_matches_only_that_policy_and_keeps_other_settings(monkeypatch):
    bench = Workbench()
    for number in range(50):
        bench.policy(f"p{number}", {"max-length": number}, f"^[q]{{{number}}}$")
    queues = [bench.queue("q" * number) for number in range(1, 50)]
    before = [bench.catalog.settings_of(queue) for queue in queues]
    searched, search = set(), Pattern.search
    monkeypatch.setattr(
        Pattern, "search", lambda self, *given: searched.add(self.text) or search(self, *given)
    )
    bench.policy("new", {"max-length": 99}, "^[q]$", priority=1)
    after = [bench.catalog.settings_of(queue) for queue in queues]
    assert searched == {"^[q]$"}
    assert after[0].max_length == 99
    assert all(new is old for new, old in zip(after[1:], before[1:], strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_nodes_choose_the_same_policies_whatever_changes_they_saw(seed):
    random, bench = Random(seed), Workbench()
    queues = [bench.queue(name) for name in ("a", "ab", "b", "a" * 14 + "-1")]
    # The slow ones use up a name's allowance, so that the last one matches only some of the time.
    patterns = ["^a$", "b", "^ab", *[r"^(a+)+\d"] * 12, r"^(a+)+\d|-1"]
    for _ in range(100):
        for _ in range(random.choice([1, 1, 1, 3, 40])):
            name, operator = str(random.randrange(14)), random.random() < 0.3
            rule = (random.choice(patterns), {"max-length": random.randrange(9)})
            target = random.choice(["all", "all", "all", "exchanges"])
            policy = Policy("/", name, *rule, target, random.randrange(3), operator)
            bench.run(SetPolicy(policy), *[ClearPolicy("/", name, operator)] * random.randrange(2))
        fresh = Catalog()
        fresh.load(1, bench.catalog.records())
        queue = random.choice(queues)
        assert bench.catalog.settings_of(queue) == fresh.settings_of(queue)


def test_many_runaway_policies_share_one_allowance(monkeypatch):
    bench = Workbench()
    for number in range(200):
        bench.policy(f"p{number}", {"max-length": 1}, f"(?#{number}){RUNAWAY}", priority=1)
    bench.policy("plain", {"max-length": 2}, "^billing")
    limits, search = [], Pattern.search
    monkeypatch.setattr(
        Pattern,
        "search",
        lambda self, name, steps: limits.append(steps) or search(self, name, steps),
    )
    assert bench.catalog.settings_of(bench.queue(HARD_NAME)).policy == "plain"
    assert limits.count(STEPS_MAX) <= 10
