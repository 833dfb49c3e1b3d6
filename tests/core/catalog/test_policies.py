import pytest

from tests.support.catalogs import Workbench
from warrenmq.core.catalog.commands.policies import ClearPolicy
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Owner
from warrenmq.core.errors import PreconditionFailedError


@pytest.fixture
def bench():
    return Workbench()


def settings(bench, arguments=None, name="q", **flags):
    return bench.catalog.settings_of(bench.queue(name, arguments, **flags))


def test_settings_follow_the_best_policy_as_policies_come_and_go(bench):
    assert settings(bench) == QueueSettings()
    bench.policy("low", {"max-length": 1, "expires": 9})
    bench.policy("high", {"max-length": 2}, priority=1)
    bench.policy("elsewhere", {"max-length": 3}, pattern="^other", priority=2)
    bench.policy("exchanges", {"max-length": 4}, apply_to="exchanges", priority=2)
    assert settings(bench) == QueueSettings(max_length=2, policy="high")
    bench.run(ClearPolicy("/", "high"))
    assert settings(bench) == QueueSettings(max_length=1, expires_ms=9, policy="low")


def test_the_lowest_limit_wins_and_otherwise_the_argument(bench):
    bench.policy(
        "p", {"max-length": 5, "message-ttl": 5, "expires": 9, "dead-letter-exchange": "p"}
    )
    bench.policy("o", {"max-length": 9, "expires": 5}, operator=True)
    found = settings(bench, {"x-max-length": 7, "x-message-ttl": 0, "x-dead-letter-exchange": ""})
    assert (found.max_length, found.message_ttl_ms, found.expires_ms) == (5, 0, 5)
    assert (found.dead_letter_exchange, found.operator_policy) == ("", "o")


def test_the_stronger_mirroring_of_user_and_operator_wins(bench):
    bench.policy("o", {"ha-mode": "exactly", "ha-params": 2}, operator=True)
    for definition, expected in [
        ({"ha-mode": "nodes", "ha-params": ["a@host"]}, ("exactly", 2)),
        ({"ha-mode": "exactly", "ha-params": 3}, ("exactly", 3)),
        ({"ha-mode": "all"}, ("all", 0)),
    ]:
        bench.policy("p", definition)
        assert (settings(bench).ha_mode, settings(bench).ha_count) == expected


def test_exclusive_and_quorum_queues_ignore_mirroring_policies(bench):
    bench.policy("ha", {"ha-mode": "all", "max-length": 1}, priority=1)
    bench.policy("limit", {"delivery-limit": 4})
    exclusive = settings(bench, owner=Owner("a@host", 1, 1))
    assert (exclusive.ha_mode, exclusive.max_length) == ("", 1)
    assert settings(bench, {"x-queue-type": "quorum"}, "qq", durable=True) == QueueSettings(
        ha_mode="exactly", ha_count=3, delivery_limit=4, policy="limit"
    )


@pytest.mark.parametrize("value", [-1, "3", True])
def test_an_unchecked_argument_that_is_no_count_sets_no_limit(bench, value):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": value, "x-consumer-timeout": value}
    found = settings(bench, arguments, durable=True)
    assert (found.delivery_limit, found.consumer_timeout_ms) == (None, None)


def test_the_nodes_own_locator_is_the_last_resort(bench):
    bench.catalog.default_locator = "random"
    assert settings(bench).locator == "random"
    bench.policy("p", {"queue-master-locator": "min-masters"})
    assert settings(bench).locator == "balanced"


@pytest.mark.parametrize(
    ("definition", "options", "problem"),
    [
        ({}, {}, "no policy provided"),
        ({"nope": 1}, {}, '"nope".* not recognised'),
        ({"dead-letter-exchange": "x"}, {"operator": True}, "not recognised"),
        ({"max-length": -5}, {}, "-5 is not a valid maximum length"),
        ({"max-length": True}, {}, "true is not a valid"),
        ({"overflow": ["drop-head"]}, {}, "not a valid overflow"),
        ({"ha-params": 2}, {}, "ha-mode must be specified"),
        ({"ha-mode": "all", "ha-params": 2}, {}, "does not take parameters"),
        ({"ha-mode": "exactly"}, {}, "takes an integer"),
        ({"ha-mode": "nodes", "ha-params": [1]}, {}, "list of node names"),
        ({"ha-mode": "exactly", "ha-params": 2, "ha-min-in-sync": 3}, {}, "more than the 2"),
        ({"expires": 1}, {"apply_to": "things"}, "apply-to 'things'"),
        ({"expires": 1}, {"pattern": "("}, "not a valid regular expression"),
        ({"expires": 1}, {"pattern": "[[:alpha:]]"}, "POSIX"),
    ],
)
def test_an_invalid_policy_is_refused(bench, definition, options, problem):
    with pytest.raises(PreconditionFailedError, match=problem):
        bench.policy("p", definition, **options)
    assert not bench.catalog.policies


@pytest.mark.parametrize(
    ("definition", "operator"),
    [
        ({"delivery-limit": -1}, False),
        ({"delivery-limit": -1}, True),
        ({"queue-master-locator": "balanced"}, False),
        ({"queue-master-locator": "random"}, True),
        ({"stream-filter-size-bytes": 32}, False),
    ],
)
def test_the_values_of_rabbitmq_4_wait_until_no_older_node_must_read_them(definition, operator):
    bench = Workbench()
    with pytest.raises(PreconditionFailedError, match="every node upgraded"):
        bench.policy("p", definition, operator=operator)
    bench.raise_level()
    bench.policy("p", definition, operator=operator)
    settings = bench.catalog.settings_of(bench.queue("q"))
    assert settings.locator == definition.get("queue-master-locator", "client-local")
    assert bool(settings.policy or settings.operator_policy) == (
        "queue-master-locator" in definition
    )


@pytest.mark.parametrize(
    ("argument", "user", "operator", "limit"),
    [(-1, -1, -1, None), (-1, -1, 5, 5), (-1, 0, -1, 0), (7, -1, -1, 7), (9, 3, 4, 3)],
)
def test_a_negative_delivery_limit_lifts_no_other(argument, user, operator, limit):
    bench = Workbench()
    bench.raise_level()
    bench.policy("p", {"delivery-limit": user})
    bench.policy("p", {"delivery-limit": operator}, operator=True)
    queue = bench.queue("q", {"x-queue-type": "quorum", "x-delivery-limit": argument}, durable=True)
    assert bench.catalog.settings_of(queue).delivery_limit == limit
