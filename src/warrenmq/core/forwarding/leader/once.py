"""Takes in messages that their publisher has numbered, and passes over those taken in before."""

from warrenmq.core.forwarding.control import NumberedMessages
from warrenmq.core.log.producers import ROAMING_PREFIX, forget_old_producers
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.records import ProducerSequence
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import QueueRules


def admit_once(
    writer: LogWriter,
    rules: QueueRules,
    numbered: NumberedMessages,
    messages: list[Message],
    wall_ms: int,
) -> list[int]:
    """Returns the positions that were refused, as ranges. Those may be offered again."""
    name = ROAMING_PREFIX + numbered.producer
    known = writer.log.sequences.get(name)
    oldest = numbered.oldest if known is None else max(numbered.oldest, known.sequence)
    taken = set() if known is None else {n for n in known.taken if n >= oldest}
    fresh = [at for at, n in enumerate(numbered.numbers) if n >= oldest and n not in taken]
    if not fresh:
        return []
    refusals = set(ids_in(rules.admit([messages[at] for at in fresh], None, wall_ms, False)))
    refused: list[int] = []
    for index, at in enumerate(fresh):
        if index in refusals:
            refused += [at, at + 1]
        else:
            taken.add(numbered.numbers[at])
    writer.note_sequence(name, ProducerSequence(wall_ms, oldest, {}, tuple(sorted(taken))))
    forget_old_producers(writer.log.sequences)
    return refused
