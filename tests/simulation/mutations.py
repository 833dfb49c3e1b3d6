"""Breaks each rule on purpose, in a copy of the source, to show that seeds notice."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SEEDS = 2_000

# What is broken: the file, what it says, and what it says instead.
MUTATIONS = {
    "1: commit without the mirrors": (
        "core/replication/leader.py",
        "held_by_all = min(held_by_all, self._held_by(node))",
        "pass",
    ),
    "1: a mirror answers before its fsync": (
        "core/replication/mirror.py",
        "self._wal_index = log.wal.last_index",
        "pass",
    ),
    "1: deliver what is not committed": (
        "core/queues/backlog.py",
        "self.visible_id = self._log.committed_id",
        "self.visible_id = self._log.last_id",
    ),
    "2: stop waiting for a member whose link is down": (
        "core/replication/roles.py",
        "return 0 if sender is None else sender.held_position",
        "return 1 << 60 if sender is None else sender.held_position",
    ),
    "3: shrink below the floor": (
        "core/members/placing.py",
        "if len(machines_among(rest)) < floor:",
        "if not rest:",
    ),
    "4: promote a mirror outside the set": (
        "core/replication/proposals.py",
        "if not candidates and self._context.catalog.settings_of(self._queue).promote_stale:",
        "if not candidates:",
    ),
    "4: promote without a new epoch": (
        "core/replication/proposals.py",
        "epoch = max(placement.epoch, self._log.epoch) + 1",
        "epoch = placement.epoch",
    ),
    "5: keep what the leader does not have": (
        "core/log/queue_log.py",
        "removed = messages.remove_ranges(subtract(messages.held(), batch.keep))",
        "pass",
    ),
    "5: fetch nothing that is missing": (
        "core/replication/mirror_sender.py",
        "self._missing = subtract(missing, uncommitted)[::-1]",
        "self._missing = []",
    ),
    "6: admit a newcomer that is not filled": (
        "core/replication/mirror_sender.py",
        "return not self._missing and self._refills_held == self._refills_sent",
        "return True",
    ),
    "6: stop waiting for a proposed newcomer": (
        "core/replication/roles.py",
        "self._joining[node] = self.placement.version",
        "del self._joining[node]; self._list_awaited()",
    ),
    "7: no preference for a member that kept running": (
        "core/replication/succession.py",
        "    if running:\n        return running\n",
        "",
    ),
    "7: a damaged member leads like any other": (
        "core/log/storage.py",
        "log.damaged |= recovery.found_damage",
        "pass",
    ),
    "8: with no member up, any mirror leads": (
        "core/replication/succession.py",
        "        return up\n",
        "        return up or [node for node in placement.mirrors if peers.is_up(node)]\n",
    ),
    "forwarding: repeats are not recognised": (
        "core/forwarding/leader/queue_leader.py",
        "if sequence <= known.sequence:",
        "if False:",
    ),
    "deletion: an unknown outcome is treated as failure": (
        "core/forwarding/leader/lifetime.py",
        "if isinstance(error, OutcomeUnknownError):",
        "if False:",
    ),
    "reclaiming: a new leader ignores what nodes hold": (
        "core/forwarding/leader/sessions.py",
        "yield from reclaiming.inherit_held(rules, log, session.deliveries, reclaim.held)",
        "pass",
    ),
    "reclaiming: settlements are not repeated": (
        "core/forwarding/proxy/claim.py",
        "self._uncommitted.append(settlement)",
        "pass",
    ),
    "reclaiming: a repeated requeue counts again": (
        "core/forwarding/leader/sessions.py",
        "session.last_settlement = recipient.requeued_through",
        "pass",
    ),
    "reclaiming: consumers keep the order in which they come back": (
        "core/forwarding/leader/sessions.py",
        "self._rules.consumers.restore_order()",
        "pass",
    ),
    "reclaiming: what a lost node held is not marked": (
        "core/forwarding/leader/sessions.py",
        "self._rules.doubt_all_under_the_marks()",
        "pass",
    ),
    "reclaiming: what a broken link dropped counts as seen": (
        "core/queues/reclaiming.py",
        "rules.settle_taken(message_id, body_bytes, RELEASE)",
        "rules.settle_taken(message_id, body_bytes, REQUEUE)",
    ),
    "disk: a hung leader stays": (
        "core/replication/disk_watch.py",
        "self._announce(True)",
        "pass",
    ),
    "clients: a closed channel acknowledges what it holds": (
        "protocols/amqp091/channel/channel.py",
        "unacked.take_through(0), REQUEUE)",
        "unacked.take_through(0), 0)",
    ),
    "streams: commit without the mirrors": (
        "core/replication/streams/leader.py",
        "held_by_all = min(held_by_all, self._held_by(node))",
        "pass",
    ),
    "streams: a mirror reports before its fsync": (
        "core/replication/streams/mirror.py",
        "self._send(Held(log.synced, 0))",
        "self._send(Held(log.end, 0))",
    ),
    "streams: a mirror keeps what its leader lacks": (
        "core/streams/state.py",
        "return min(shared[-1], their_end) if shared else 0",
        "return min(our_end, their_end)",
    ),
    "streams: a mirror's readers see what is not committed": (
        "core/replication/streams/mirror.py",
        "min(last.committed, self._log.synced)",
        "self._log.synced",
    ),
    "streams: a node's batch is taken twice": (
        "core/forwarding/streams/leader.py",
        "if boot == session.boot and write.sequence <= last:",
        "if False:",
    ),
    "streams: a snapshot forgets the named publishers": (
        "core/streams/state.py",
        "Tracked(self.batches, self.sequences,",
        "Tracked(self.batches, {},",
    ),
    "memory: a publisher is read however much is unconfirmed": (
        "core/broker/intake.py",
        "self._throttle.hold(CONGESTED)",
        "pass",
    ),
    "memory: a client is sent more however much is unread": (
        "protocols/amqp091/connection/connection.py",
        "self.outbox.set_stalled(stalled)",
        "pass",
    ),
    "memory: messages are never moved out of memory": (
        "core/log/eviction.py",
        "while self._excess() > 0 and messages.evict_some():",
        "while False:",
    ),
}


def first_failure(file, right, wrong):
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(ROOT / "src/warrenmq", Path(folder, "warrenmq"))
        source = (package / file).read_text()
        (package / file).write_text(source.replace(right, wrong))
        options = [f"--seeds={SEEDS}", "--failures=1", *(["--streams"] * ("/streams/" in file))]
        result = subprocess.run(
            [sys.executable, "-m", "tests.simulation", *options],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": folder},
            capture_output=True,
            text=True,
        )
    line = result.stdout.partition("\n")[0]
    return line if line.startswith("seed ") else None


def main(prefix=""):
    unnoticed = 0
    for name, mutation in MUTATIONS.items():
        if name.startswith(prefix):
            failure = first_failure(*mutation)
            unnoticed += failure is None
            print(f"{name}\n    {failure or f'NOT NOTICED in {SEEDS} seeds'}", flush=True)
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
