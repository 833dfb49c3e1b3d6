"""A preview as an operator reads it: totals, sentences, and the first of its effects."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Final

from msgspec import Struct

from warrenmq.admin.previews.effects import Effect
from warrenmq.admin.slices import in_slices
from warrenmq.admin.why.findings import counted

# The totals and the sentences cover them all.
EFFECTS_SHOWN: Final = 100
_POLICIES_NAMED: Final = 10

# Each test of a queue's effect, with what is said of those that pass it.
_WARNINGS: Final[tuple[tuple[Callable[[Effect], bool], str], ...]] = (
    (Effect.ends_mirroring, "{} would no longer be mirrored."),
    (lambda effect: effect.is_full, "{} would be full, and refuse publishes."),
    (
        lambda effect: effect.tightens("expires"),
        "{} would be deleted, with any messages, once unused for as long as 'expires' says.",
    ),
    (
        lambda effect: effect.dead_letters_unrouted,
        "{} would dead-letter to an exchange that does not exist, or has no binding.",
    ),
    (lambda effect: effect.is_down, "{} did not answer, so more messages may go than is said."),
)


class Preview(Struct):
    # What would be lost, or is probably not meant.
    warnings: list[str] = []
    notes: list[str] = []
    queues_changed: int = 0
    exchanges_changed: int = 0
    messages_dropped: int = 0
    messages_dead_lettered: int = 0
    effects: list[Effect] = []


def subjects(kinds: Counter[str]) -> str:
    """As in "2 queues and 1 exchange"."""
    return " and ".join(counted(kinds[kind], kind) for kind in ("queue", "exchange") if kinds[kind])


async def preview_of(effects: list[Effect]) -> Preview:
    totals = _EffectTotals()
    async for effect in in_slices(effects):
        totals.add(effect)
    return Preview(
        warnings=totals.warnings(),
        notes=totals.notes(),
        queues_changed=totals.kinds["queue"],
        exchanges_changed=totals.kinds["exchange"],
        messages_dropped=totals.messages["dropped"],
        messages_dead_lettered=totals.messages["dead-lettered"],
        effects=effects[:EFFECTS_SHOWN],
    )


class _EffectTotals:
    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        # By what would become of them, and how many queues they are in.
        self.messages: Counter[str] = Counter()
        self._holders: Counter[str] = Counter()
        self._is_estimate = False
        self._warned: Counter[str] = Counter()
        # By the title of the policy that goes, and the name of the one that comes.
        self._displaced: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._losing_copies = self._gaining_copies = self._shorter_lived = 0
        self._machines: set[str] = set()

    def add(self, effect: Effect) -> None:
        self.kinds[effect.kind] += 1
        for fate, count in (("dropped", effect.dropped), ("dead-lettered", effect.dead_lettered)):
            self.messages[fate] += count
            self._holders[fate] += count > 0
        self._is_estimate |= effect.is_estimate
        self._warned.update(text for applies, text in _WARNINGS if applies(effect))
        pairs = (("Policy", effect.policy), ("Operator policy", effect.operator_policy))
        for title, (before, after) in pairs:
            if before and after and before != after:
                self._displaced[f"{title} '{before}'", after][effect.kind] += 1
        self._losing_copies += bool(effect.copies_removed)
        self._gaining_copies += bool(effect.copies_added)
        self._machines.update(effect.copies_removed)
        self._shorter_lived += effect.tightens("message-ttl")

    def warnings(self) -> list[str]:
        about = "About " if self._is_estimate else ""
        lines = [
            f"{about}{counted(count, 'message')} in {counted(self._holders[fate], 'queue')} "
            f"would be {fate} at once."
            for fate, count in self.messages.items()
            if count
        ]
        displaced = sorted(self._displaced.items(), key=lambda item: -item[1].total())
        lines += [
            f"{title} would give way to '{successor}' on {subjects(kinds)}."
            for (title, successor), kinds in displaced[:_POLICIES_NAMED]
        ]
        if len(displaced) > _POLICIES_NAMED:
            lines.append(f"So would {counted(len(displaced) - _POLICIES_NAMED, 'other policy')}.")
        lines += [text.format(counted(count, "queue")) for text, count in self._warned.items()]
        if self._losing_copies:
            machines = ", ".join(sorted(self._machines))
            lines.append(
                f"{counted(self._losing_copies, 'queue')} would lose copies on {machines}."
            )
        return lines

    def notes(self) -> list[str]:
        lines = [f"It would change {subjects(self.kinds) or 'no queue or exchange that exists'}."]
        if letters := self.messages["dead-lettered"]:
            lines.append(
                f"A queue at its limit that gets those dead letters would lose up to {letters:,} "
                "more, which are not counted here."
            )
        if self._gaining_copies:
            lines.append(f"{counted(self._gaining_copies, 'queue')} would get new mirrors.")
        if self._shorter_lived:
            lines.append(
                "The TTL drops nothing that is queued now: it holds for messages that arrive later."
            )
        return lines
