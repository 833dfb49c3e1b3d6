"""The path that is drawn for a message is the one that the router takes."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.catalogs import Workbench, properties_with
from warrenmq.admin.message_path import STEPS_MAX, PathFinder, published
from warrenmq.core.catalog.checks import EXCHANGE_KINDS
from warrenmq.core.catalog.commands.topology import DeclareExchange
from warrenmq.core.catalog.kinds import DELAY
from warrenmq.core.catalog.parts import DELAYED, RECENT_HISTORY
from warrenmq.core.catalog.records import Exchange, Placement
from warrenmq.core.message.message import join_address
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.message.tables import encode_table
from warrenmq.core.routing.dead_letters import dead_letter
from warrenmq.core.routing.delays import with_delay_served

EXCHANGES = ["e0", "e1", "e2", "e3"]
QUEUES = ["a", "b", "a.b"]
BY_CHANCE = ["x-random", "x-local-random"]

keys = st.sampled_from([*QUEUES, ""])
targets = st.none() | st.sampled_from([*EXCHANGES, "", "missing"])
matched_headers = st.dictionaries(st.sampled_from(["h", "i"]), st.integers(0, 1))
headers = st.builds(
    dict.__or__,
    matched_headers,
    st.fixed_dictionaries(
        {}, optional={"CC": st.lists(keys), "BCC": st.lists(keys), "x-delay": st.integers(-1, 2)}
    ),
)


@st.composite
def topologies(draw, kinds):
    bench, routes_by = Workbench(), {}
    bench.raise_level()
    for number, name in enumerate(EXCHANGES):
        kind = routes_by[name] = draw(st.sampled_from(kinds))
        arguments = without_none({"alternate-exchange": draw(targets)})
        arguments |= {"x-max-hops": 1} if kind == "x-federation-upstream" else {}
        if kind != RECENT_HISTORY and draw(st.integers(0, 3)) == 0:
            kind, arguments["x-delayed-type"] = DELAYED, kind
        exchange, placement = Exchange("/", name, kind, arguments=encode_table(arguments)), None
        if kind in (DELAYED, RECENT_HISTORY):
            exchange = replace(exchange, queue_id=100 + number)
            placement = Placement(exchange.queue_id, 1, 1, "a@host", {})
        bench.run(DeclareExchange(exchange, placement))
    bench.policy("alternate", {"alternate-exchange": "e3"}, "e[01]")
    for name in QUEUES:
        arguments = {"x-dead-letter-exchange": draw(targets)}
        if arguments["x-dead-letter-exchange"] is not None:
            arguments["x-dead-letter-routing-key"] = draw(st.none() | keys)
        bench.queue(name, without_none(arguments | {"x-message-ttl": draw(st.none() | st.just(1))}))
    for _ in range(draw(st.integers(3, 14))):
        source = draw(st.sampled_from(EXCHANGES))
        is_local = routes_by[source] == "x-local-random"
        end = draw(st.sampled_from(QUEUES if is_local else QUEUES + EXCHANGES))
        key = "" if is_local else draw(keys | st.sampled_from(["#", "a.*"]))
        key = "1" if routes_by[source] == "x-consistent-hash" else key
        bench.bind(source, end, key, draw(matched_headers), to_queue=end in QUEUES)
    return bench


def without_none(arguments):
    return {name: value for name, value in arguments.items() if value is not None}


def message_to(exchange, key, headers):
    properties, scan = properties_with(headers), PropertyScan()
    scan.read(properties)
    return published(join_address(exchange.encode(), key.encode()), properties, scan)


def path_of(bench, exchange, key="", headers=None):
    finder = PathFinder(bench.catalog, bench.router, "/")
    list(finder.follow(exchange, *message_to(exchange, key, headers or {})))
    return finder.path


def really_routed(bench, exchange, key, headers):
    """The queues that the router gives it to at once, and those after a delay."""
    message, all_keys = message_to(exchange, key, headers)
    first = bench.router.route("/", exchange, all_keys, message.properties)
    later = [
        queue
        for delaying in first
        if delaying.kind is DELAY
        for queue in bench.router.route(
            "/", delaying.name, all_keys, with_delay_served(message.properties)
        )
    ]
    return names_of(first), names_of(later)


def names_of(queues):
    return {queue.name for queue in queues if not queue.kind.is_hidden}


def queued_directly_after(steps, index):
    """The queues that the dead letter of that step reaches with no delay and no second death."""
    found, skipped_below = set(), None
    for step in steps[index + 1 :]:
        if step.depth <= steps[index].depth:
            break
        if skipped_below is None or step.depth <= skipped_below:
            skipped_below = step.depth if step.outcome in ("queued", "delayed") else None
            found |= {step.name} if step.outcome == "queued" else set()
    return found


ALL_KINDS = [kind for kind in EXCHANGE_KINDS if kind != DELAYED]
firsts = st.sampled_from([*EXCHANGES, ""])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(topologies([kind for kind in ALL_KINDS if kind not in BY_CHANCE]), firsts, keys, headers)
def test_it_agrees_with_the_router_and_with_dead_lettering(bench, exchange, key, headers):
    path = path_of(bench, exchange, key, headers)
    at_once, later = really_routed(bench, exchange, key, headers)
    assert (set(path.queues), set(path.delayed_queues)) == (at_once, later)
    assert not path.possible_queues
    message, ancestors = message_to(exchange, key, headers)[0], []
    for index, step in enumerate(path.steps):
        ancestors[step.depth :] = [step]
        deaths = [each for each in ancestors if each.via in ("expired", "rejected")]
        has_waited = any(each.outcome == "delayed" for each in ancestors[:-1])
        if deaths == [step] and not has_waited:
            queue = bench.catalog.queues["/", ancestors[-2].name]
            rules = bench.catalog.settings_of(queue)
            real = dead_letter(bench.router, queue, rules, message, step.via, 0)[1]
            assert queued_directly_after(path.steps, index - 1) == names_of(real)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(topologies(ALL_KINDS + BY_CHANCE), firsts, keys, headers)
def test_where_chance_decides_it_names_every_possibility(bench, exchange, key, headers):
    path = path_of(bench, exchange, key, headers)
    for _ in range(10):
        at_once, later = really_routed(bench, exchange, key, headers)
        assert set(path.queues) <= at_once and set(path.delayed_queues) <= later
        assert at_once | later <= {*path.queues, *path.delayed_queues, *path.possible_queues}


def test_a_retry_loop_goes_round_but_a_loop_of_expiry_drops_the_message():
    bench = Workbench()

    def dying_into(queue):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}

    bench.queue("work", dying_into("wait"))
    bench.queue("wait", dying_into("work") | {"x-message-ttl": 5})
    bench.queue("spin", dying_into("spin") | {"x-message-ttl": 5})
    steps = path_of(bench, "", "work").steps
    assert [step.via for step in steps[::2]] == ["publish", "rejected", "expired"]
    assert (steps[-1].name, steps[-1].outcome) == ("work", "queued")
    assert path_of(bench, "", "spin").steps[-1].outcome == "cycle"


def test_a_wide_fanout_is_drawn_in_part_and_listed_whole():
    bench = Workbench()
    for number in range(STEPS_MAX + 5):
        bench.bind("amq.fanout", f"q{number}")
    path = path_of(bench, "amq.fanout")
    assert (len(path.steps), len(path.queues)) == (STEPS_MAX, STEPS_MAX + 5) and path.is_cut_short
