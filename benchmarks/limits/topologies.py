"""Cases about the catalog: patterns, policies and bindings."""

from typing import Final

from benchmarks.client import call_all, connect
from benchmarks.limits.trial import Case, Trial, expect
from warrenmq.client.requests import declare_queue

_BINDINGS_PER_IMPORT: Final = 5000


def _policy_of(trial: Trial, queue: str) -> object:
    return trial.http("GET", f"queues/%2F/{queue}").get("policy") or None


def _runaway_pattern(trial: Trial) -> None:
    other, matching = "billing.invoice_created.notification_service.retry", "billing.dlq"
    call_all(trial.port, [declare_queue(other), declare_queue(matching)])
    with trial.watched(), trial.timed("Answered in"):
        trial.set_policy("dlq", r"^(\w+\.?)+\.dlq$", {"max-length": 1000})
    trial.crash_and_restart()
    expect("the policies", [_policy_of(trial, name) for name in (other, matching)], [None, "dlq"])


def _one_more_policy(trial: Trial, policies: int, queues: int) -> None:
    """Queue n has policy n, as far as they go. The new one takes over all of them but the first."""
    existing = [
        {"vhost": "/", "name": f"p{n}", "pattern": rf"^app{n}\.", "definition": {"max-length": 9}}
        for n in range(policies)
    ]
    names = [f"app{n % policies}.queue{n}" for n in range(max(2, queues))]
    call_all(trial.port, [declare_queue(name) for name in names])
    trial.http("POST", "definitions", {"policies": existing})
    with trial.watched(), trial.timed("Answered in"):
        trial.set_policy("new", r"^app\d+\.queue[1-9]", {"max-length": 1000}, priority=1)
    got = [_policy_of(trial, name) for name in (names[0], names[1], names[-1])]
    expect("the policies", got, ["p0", "new", "new"])


def _many_policies(trial: Trial) -> None:
    _one_more_policy(trial, trial.scaled(520), trial.scaled(520))


def _policies_and_queues(trial: Trial) -> None:
    _one_more_policy(trial, 100, trial.scaled(20_000))


def _delete_vhost(trial: Trial) -> None:
    queues = [f"queue{n}" for n in range(10)]
    trial.http("PUT", "vhosts/doomed", {})
    trial.http(
        "PUT", "permissions/doomed/guest", dict.fromkeys(("configure", "write", "read"), ".*")
    )
    for queue in queues:
        trial.http("PUT", f"queues/doomed/{queue}", {"durable": True})
    bindings = [
        {
            "vhost": "doomed",
            "source": "amq.topic",
            "destination": queues[n % len(queues)],
            "destination_type": "queue",
            "routing_key": f"tenant{n}.orders.*.shipped",
            "arguments": {},
        }
        for n in range(trial.scaled(70_000))
    ]
    for start in range(0, len(bindings), _BINDINGS_PER_IMPORT):
        share = bindings[start : start + _BINDINGS_PER_IMPORT]
        trial.http("POST", "definitions", {"bindings": share})
    with trial.watched(), trial.timed("Answered in"):
        trial.http("DELETE", "vhosts/doomed")
    # An entry too large for etcd shows only when its members start again.
    trial.crash_and_restart()
    with connect(trial.port) as connection:
        connection.call(declare_queue("afterwards"))
    expect("the vhosts", [vhost["name"] for vhost in trial.http("GET", "vhosts")], ["/"])
    trial.http("PUT", "vhosts/doomed", {})
    expect("the bindings", trial.http("GET", "bindings/doomed"), [])


CASES: Final = (
    Case("pattern", "A policy whose pattern backtracks", _runaway_pattern, limit_seconds=30),
    Case("policies", "`set_policy` with 520 policies", _many_policies),
    Case("policy-queues", "`set_policy` with 100 policies, 20,000 queues", _policies_and_queues),
    Case("vhost", "Deleting a vhost with 70,000 bindings", _delete_vhost, nodes=3),
)
