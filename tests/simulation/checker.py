"""The promises, checked at every confirm, delivery and change of a placement."""

from collections import defaultdict

from tests.simulation.repeats import Repeats
from tests.simulation.uses import Uses
from warrenmq.core.catalog.machines import machine_of, machines_among
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.forwarding.proxy.consuming import ACK
from warrenmq.core.members.placing import LOST
from warrenmq.core.replication.succession import DAMAGED, RUNNING_GRACE_MS


def has_one_copy_per_machine(placement):
    return len(machines_among([placement.leader, *placement.mirrors])) == 1 + len(placement.mirrors)


class Checker:
    def __init__(self, world):
        self._world = world
        self.repeats = Repeats(world)
        self.uses = Uses(world)
        # By label, each queue's copy.
        self.sent = {}
        # By queue, the messages that were confirmed or delivered and are not yet settled, each
        # with the id of the queue or partition that has it.
        self.owed = defaultdict(dict)
        self.deliveries = 0
        self.promotions = 0
        # Queues with one consumer at a time and no priorities.
        self.ordered = set()
        # The smallest that any in-sync set may become.
        self.floor = 1
        # Nodes whose disks were harmed on purpose.
        self.harmed = set()
        # Whether the policy lets a stale mirror lead.
        self.loss_is_chosen = False
        # Whether the faults are such that promise 6 holds in full: clients see only pauses.
        self.is_exact = False
        # Transient messages from before a restarted replica had to lead.
        self._forgettable = set()
        self._refused = set()
        self._settled = set()
        self._acked = set()
        self._rejected = set()
        self._highest_seen = defaultdict(int)
        world.catalog.watch(self._catalog_changed)

    def published(self, sent):
        self.sent.setdefault(sent.label, []).append(sent)

    def answered(self, sent, unavailable):
        if sent.accepted:
            self._owe(sent.queue, sent, sent.home)
        elif not unavailable and sent not in self._forgettable:
            was_seen = self.repeats.was_seen(sent.queue, sent)
            assert not was_seen, f"{sent.label} was delivered and refused"
            self._refused.add(sent)

    def delivered(self, queue, body, redelivered, consumer=None, delivery_count=0):
        self.deliveries += 1
        sent = self._sent_with(queue, body)
        assert sent is not None, f"{body[:40]} was never published to {queue}"
        assert sent not in self._refused, f"{sent.label} was refused and delivered"
        assert self._world.time.now >= sent.due_ms, f"{sent.label} came early"
        if queue != sent.queue:
            self._dead_lettered(sent)
        is_first = not self.repeats.was_seen(queue, sent)
        self.repeats.delivered(queue, sent, consumer, redelivered, delivery_count)
        if self.is_exact and consumer is not None and self._has_one_active_consumer(queue):
            if consumer.use is not None and not consumer.use.has_had_deliveries:
                self.repeats.catch_up(queue)
            self.uses.check_turn(consumer.use)
        home = sent.home
        if sent.due_ms or queue != sent.queue:
            home = self._world.placement(queue).queue_id
        if queue in self.ordered and is_first and self.repeats.is_all_seen(queue):
            # A key must always find the same partition, so it counts in place of that.
            key = (queue, sent.publisher, sent.key or home)
            overtaken = sent.number < self._highest_seen[key] and sent not in self._forgettable
            assert not overtaken, f"{sent.label} was overtaken"
            self._highest_seen[key] = max(self._highest_seen[key], sent.number)
        self._owe(queue, sent, home)

    def settled(self, queue, body, outcome):
        sent = self._sent_with(queue, body)
        if self.repeats.settled(queue, sent, outcome):
            self._release(queue, sent, self._acked if outcome == ACK else self._rejected)

    def cancelled(self, consumer):
        """By its node."""
        use = consumer.use
        self.uses.ended(use)
        if self.is_exact and use is not None:
            is_deleted = use.queue.id not in self._world.catalog.queues_by_id
            assert is_deleted, f"a consumer of {use.queue.name} was cancelled"

    def unanswered(self):
        return [s for s in self._copies() if s.accepted is None and s.publisher.awaits_answers]

    def lost(self):
        """Meaningful once the queues are drained."""
        owed = [sent for messages in self.owed.values() for sent in messages]
        missing = [*owed, *(self._rejected - self._acked)]
        return sorted(sent.label for sent in missing if not self._may_be_lost(sent))

    def _may_be_lost(self, sent):
        queues = (sent.queue, self._target_of(sent.queue))
        return sent in self._forgettable or any(map(self.repeats.may_lose_unseen, queues))

    def _sent_with(self, queue, body):
        copies = self.sent.get(body[: body.find(b">") + 1])
        if not copies or copies[0].body != body:
            return None
        fitting = [sent for sent in copies if sent.queue == queue]
        return (fitting or [s for s in copies if self._target_of(s.queue) == queue] or copies)[0]

    def _copies(self):
        return [sent for copies in self.sent.values() for sent in copies]

    def _settings_of(self, queue_name):
        queue = self._world.catalog.queues.get(("/", queue_name))
        return queue and self._world.catalog.settings_of(queue)

    def _target_of(self, queue_name):
        """The queue that its dead letters go to."""
        settings = self._settings_of(queue_name)
        return settings and (settings.dead_letter_routing_key or b"").decode()

    def _has_one_active_consumer(self, queue_name):
        queue = self._world.catalog.queues.get(("/", queue_name))
        is_whole = queue is not None and not queue.partitions
        return is_whole and self._settings_of(queue_name).single_active_consumer

    def _may_die_unseen(self, queue_name):
        """What was on its way to a node that is lost counts against a delivery limit too."""
        repeats = self.repeats
        return repeats.limit_of(queue_name) is not None and not repeats.is_exact(queue_name)

    def _dead_lettered(self, sent):
        if sent not in self._rejected:
            self.repeats.catch_up(sent.queue)
        if sent not in self._rejected:
            assert self._may_die_unseen(sent.queue), f"{sent.label} is in the wrong queue"
            self._release(sent.queue, sent, self._rejected)

    def _release(self, queue, sent, fate):
        self._settled.add((queue, sent))
        self.owed[queue].pop(sent, None)
        fate.add(sent)

    def _owe(self, queue, sent, home):
        """A delayed message may be delivered, and so have moved, before its confirm arrives."""
        if home not in self._world.catalog.placements:
            return
        is_news = sent not in self.owed[queue] or home != sent.home
        if (queue, sent) not in self._settled and is_news and self.owed[queue].get(sent) != home:
            self.owed[queue][sent] = home
            self._check_on_disk(home, [sent], self._world.catalog.placements[home].in_sync)

    def _owed_by(self, home):
        return [sent for owed in self.owed.values() for sent, at in owed.items() if at == home]

    def _check_on_disk(self, home, messages, members):
        """A deposed leader that confirms or delivers on its own fails here too."""
        part = self._world.catalog.queues_by_id[home]
        queue = title_of(part)
        if part.delays:
            messages = [sent for sent in messages if sent.due_ms > self._world.time.now]
        if not part.durable or self._may_die_unseen(part.name):
            return
        if self.repeats.may_lose_unseen(part.name):
            return
        for name in members:
            if name not in self.harmed:
                disk = self._world.nodes[name].disk
                for sent in messages:
                    is_stored = sent.persistent or part.delays
                    held = not is_stored or disk.holds_durably(sent.label)
                    assert held, f"{sent.label} of {queue} is not on the disk of in-sync {name}"

    def _catalog_changed(self, changes):
        for old, new in changes:
            if isinstance(new, Placement):
                self._placement_changed(old, new)
            elif isinstance(old, Queue) and new is None:
                before = (was for was, _ in changes if isinstance(was, Placement))
                self._queue_deleted(old, next(was for was in before if was.queue_id == old.id))

    def _queue_deleted(self, queue, placement):
        self.uses.queue_deleted(queue, placement)
        if self.uses.judges_deletions:
            self.owed.pop(queue.name, None)

    def _placement_changed(self, old, new):
        queue = self._world.catalog.queues_by_id[new.queue_id].name
        smallest = self.floor if old is None else min(self.floor, len(machines_among(old.in_sync)))
        machines = len(machines_among(new.in_sync))
        assert machines >= smallest, f"the in-sync set of {queue} is below its floor"
        assert old is not None or has_one_copy_per_machine(new), f"{queue} starts with two on one"
        if old is not None and self.floor > 1 and len(self._zones(self._world.catalog.members)) > 2:
            fewest = min(2, len(self._zones(old.in_sync)))
            assert len(self._zones(new.in_sync)) >= fewest, f"{queue} is in sync in one zone only"
        if old is None or self.loss_is_chosen:
            return
        joining = [name for name in new.in_sync if name not in old.in_sync]
        self._check_on_disk(new.queue_id, self._owed_by(new.queue_id), joining)
        if new.epoch == old.epoch:
            assert new.leader in (old.leader, ""), f"{queue} has two leaders in one epoch"
            allowed = (old.in_sync.get(new.leader), DAMAGED, LOST)
            assert new.in_sync.get(new.leader, DAMAGED) in allowed, (
                f"the leader of {queue} restarted and kept its epoch"
            )
            return
        self.promotions += 1
        assert new.leader in old.in_sync, f"a stale mirror took over {queue}"
        if new.in_sync[new.leader] != old.in_sync[new.leader]:
            self._restarted_member_leads(queue, old, new)

    def _zones(self, names):
        return {self._world.catalog.members[machine_of(name)].zone for name in names}

    def _restarted_member_leads(self, queue, old, new):
        nodes = self._world.nodes
        leader = nodes[new.leader]
        # A member that could not be reached when the queue was declared has 0 for its boot.
        if leader.peers.boot == new.in_sync[new.leader] and old.in_sync[new.leader]:
            for name, boot in old.in_sync.items():
                if nodes[name].alive and nodes[name].peers.boot == boot and name != new.leader:
                    apart_ms = self._world.network.apart_ms(leader, nodes[name])
                    assert apart_ms > RUNNING_GRACE_MS // 2, (
                        f"restarted {new.leader} took over {queue} although {name} kept running"
                    )
        self._forgettable.update(
            sent
            for sent in self._copies()
            if not sent.persistent and queue in (sent.queue, self._target_of(sent.queue))
        )
