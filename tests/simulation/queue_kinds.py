"""The queues that a seed chooses from, by name."""

_ONE_ACTIVE = {"x-single-active-consumer": True}
_QUORUM = {"x-queue-type": "quorum"}
_REFUSING = {"x-max-length": 5, "x-overflow": "reject-publish"}

# Where each queue's dead letters go.
DEAD_LETTER_TARGETS = {"work": "dead", "limited": "exhausted"}


def _dead_lettering(name):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD_LETTER_TARGETS[name]}


ARGUMENTS = {
    "ordered": _ONE_ACTIVE,
    "work": {"x-max-priority": 2, **_dead_lettering("work")},
    "bounded": _REFUSING,
    "quorum": {**_QUORUM, **_ONE_ACTIVE},
    "limited": {**_QUORUM, "x-delivery-limit": 2, **_dead_lettering("limited")},
    "partitioned": {"x-partitions": 3},
    "keyed": {"x-partitions": 3, **_ONE_ACTIVE},
    # It is fed through the delayed exchange, and refuses some of what is due.
    "later": _REFUSING,
    "expiring": {"x-expires": 1_500},
    "auto-delete": {},
}
# One consumer at a time, and no priorities.
ORDERED = {"ordered", "quorum", "keyed"}
# They delete themselves, and clients declare them again.
SHORT_LIVED = {"expiring", "auto-delete"}


def declare_options(name):
    return {"auto_delete": name == "auto-delete", "arguments": ARGUMENTS.get(name)}
