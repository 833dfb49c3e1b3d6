"""The causes that lie with a queue's own settings and messages."""

from collections.abc import Iterator
from typing import Final

from warrenmq.admin.why.evidence import Evidence
from warrenmq.admin.why.findings import Finding, counted, duration, listed
from warrenmq.core.catalog.changed_arguments import arguments_in_force
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Policy
from warrenmq.core.message.tables import decode_table
from warrenmq.core.queues.control import QueueCondition

# A deployment or a failover returns a message once or twice.
ROUNDS_MIN: Final = 5
_POLICIES_NAMED_MAX: Final = 3


def message_causes(settings: QueueSettings, condition: QueueCondition) -> Iterator[Finding]:
    if limit := _limit_reached(settings, condition):
        yield _length_limit(settings, limit)
    if condition.requeues >= ROUNDS_MIN:
        ends = f"The delivery limit ends that after {settings.delivery_limit}."
        yield Finding(
            "going_round",
            "warning",
            "A message is going round",
            f"A message that is {duration(condition.requeued_age_ms)} old has been requeued "
            f"{condition.requeues:,} times. Each time it goes out again ahead of newer ones.",
            "A consumer probably fails on it: see its log, and browse the queue to move or delete "
            "the message. "
            + (
                "Reject such messages without requeue, or use a quorum queue's delivery-limit."
                if settings.delivery_limit is None
                else ends
            ),
        )
    elif condition.deaths >= ROUNDS_MIN:
        yield Finding(
            "going_round",
            "warning",
            "A message is going round",
            f"The oldest message has been dead-lettered from this queue {condition.deaths:,} "
            "times, and has come back each time.",
            "Browse the queue to move or delete it. Have the consumer give up once the count in "
            "x-death is high.",
        )
    if condition.stuck_dead_letters:
        yield Finding(
            "dead_letters_stuck",
            "warning",
            "Dead letters cannot be sent on",
            f"The queue keeps {counted(condition.stuck_dead_letters, 'dead letter')} until "
            f"exchange '{settings.dead_letter_exchange}' leads to a queue that confirms.",
            "Bind a queue to that exchange. If there is one, ask why it is full or down.",
        )


def setting_causes(evidence: Evidence) -> Iterator[Finding]:
    settings = evidence.settings
    if evidence.lacks_dead_letter_exchange:
        fate = "stays in the queue" if settings.dead_letter_at_least_once else "is dropped"
        yield Finding(
            "no_dead_letter_exchange",
            "warning",
            "The dead-letter exchange does not exist",
            f"There is no exchange '{settings.dead_letter_exchange}', so a message that is "
            f"rejected, expires or overflows {fate}.",
            "Declare that exchange and bind a queue to it, or correct the name.",
        )
    policies = sorted(evidence.matching_policies, key=lambda each: (-each.priority, each.name))
    arguments = decode_table(arguments_in_force(evidence.queue))
    given = {*evidence.policy.definition, *(name.removeprefix("x-") for name in arguments)}
    idle = [(each, keys) for each in policies if (keys := _lost_keys(evidence, each, given))]
    for policy, keys in idle[:_POLICIES_NAMED_MAX]:
        yield _idle_policy(evidence, policy, keys)


def _limit_reached(settings: QueueSettings, condition: QueueCondition) -> str | None:
    status = condition.status
    # A stream is meant to stay at its size.
    if status.stream is not None:
        return None
    if status.consumers and not (status.ready or status.dead_letters):
        return None
    length = status.ready + (status.dead_letters if settings.dead_letter_at_least_once else 0)
    if settings.max_length is not None and length >= settings.max_length:
        return counted(settings.max_length, "message")
    # There is no room for one more of the usual size.
    usual_bytes = status.ready_bytes // max(1, status.ready)
    limit = settings.max_length_bytes
    if limit is not None and status.ready_bytes + max(1, usual_bytes) > limit:
        return counted(limit, "byte")
    return None


def _length_limit(settings: QueueSettings, limit: str) -> Finding:
    fate = "dropped" if settings.dead_letter_exchange is None else "dead-lettered"
    drops_head = settings.overflow == "drop-head"
    if drops_head:
        effect = f"For each new message the oldest is {fate}"
    elif settings.overflow == "reject-publish":
        effect = "New messages are refused, which only a publisher with confirms is told"
    else:
        effect = f"New messages are refused and {fate}"
    return Finding(
        "length_limit",
        "warning" if drops_head else "stopped",
        "The queue is at its length limit",
        f"The limit is {limit}. {effect} (overflow is {settings.overflow}).",
        "Consume faster, or raise max-length or max-length-bytes. Of an argument, a policy and an "
        "operator policy, the lowest counts.",
    )


def _lost_keys(evidence: Evidence, policy: Policy, given: set[str]) -> list[str]:
    """What the policy would set, and nothing else does. Overriding a value is no loss."""
    foreign = evidence.queue.kind.foreign_policy_keys
    keys = policy.definition.keys() - given - foreign
    # These qualify `ha-mode`, so they count only together with it.
    return sorted(key for key in keys if "ha-mode" in keys or not key.startswith("ha-"))


def _idle_policy(evidence: Evidence, policy: Policy, keys: list[str]) -> Finding:
    kind, noun = evidence.queue.kind, "Operator policy" if policy.operator else "Policy"
    loss = f"So the queue goes without its {listed(keys)}."
    if foreign := sorted(kind.foreign_policy_keys & policy.definition.keys()):
        return Finding(
            "policy_unfit",
            "warning",
            f"{noun} '{policy.name}' does not fit this type of queue",
            f"It matches, but a {kind.type} queue has no {listed(foreign)}, which rules out the "
            f"whole policy. {loss}",
            f"Give {kind.type} queues a policy of their own.",
        )
    winner = evidence.policy.operator_policy if policy.operator else evidence.policy.policy
    return Finding(
        "policy_displaced",
        "warning",
        f"{noun} '{policy.name}' is displaced by '{winner}'",
        f"Both match, but only one applies: the first by priority, and then by name. {loss}",
        f"If the queue should have both, add those keys to '{winner}'.",
    )
