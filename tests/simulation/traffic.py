"""What one seed's clients publish, and where they may do it."""

from tests.simulation.queue_kinds import ARGUMENTS, DEAD_LETTER_TARGETS
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE

# Large enough to be stored and sent once for all the queues that it goes to.
SHARED_BYTES = 10 * 1024
LARGE_BYTES = 300_000


class Traffic:
    def __init__(self, world, random, client_nodes=None):
        """Clients use any node, unless `client_nodes` names some."""
        self._world = world
        self._random = random
        self._client_nodes = client_nodes
        self._transient_share = random.choice([0, 0.3, 0.9])
        self._large_share = random.choice([0] * 9 + [0.1])
        self._burst_share = random.choice([0] * 5 + [0.04])
        self.fanout_share = random.choice([0, 0, 0, 0.25])
        count = random.choice([2, 2, 3] if self.fanout_share else [1, 1, 2])
        # Those that are published to, and with them those that only get dead letters.
        self.targets = random.sample(sorted(ARGUMENTS), count)
        dead = [DEAD_LETTER_TARGETS[name] for name in self.targets if name in DEAD_LETTER_TARGETS]
        self.queues = self.targets + dead

    def node(self):
        """One that takes clients now, or None."""
        names = self._client_nodes or self._world.nodes
        serving = [node for node in self._world.serving() if node.name in names]
        return self._random.choice(serving) if serving else None

    def batch_size(self):
        """A burst takes delivery past the mark that the log has for it."""
        if self._random.random() < self._burst_share and not self._large_share:
            return 70
        return self._random.choice([1, 1, 3])

    def fans_out(self):
        return self._random.random() < self.fanout_share

    def shared_message(self):
        return {
            "persistent": self._random.random() >= self._transient_share,
            "padding": SHARED_BYTES * self._random.randint(1, 3),
        }

    def message_for(self, queue):
        random = self._random
        return {
            "persistent": random.random() >= self._transient_share,
            "priority": random.randint(0, 3),
            "padding": LARGE_BYTES if random.random() < self._large_share else 0,
            "key": random.choice([None, "k", "l", "m", "n"]) if queue == "keyed" else None,
            "delay_ms": random.choice([1, 30, 2_000, 9_000]) if queue == "later" else 0,
        }

    def outcome_for(self, *queues):
        """One that suits deliveries from all these queues."""
        outcomes = [ACK, ACK, REQUEUE, ACK]
        if all(queue in DEAD_LETTER_TARGETS for queue in queues):
            outcomes[-1] = REJECT
        return self._random.choice(outcomes + [REQUEUE] * 4 * ("limited" in queues))
