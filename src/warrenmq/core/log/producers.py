"""What a log remembers of publishers that come back through any node, as MQTT's do at QoS 2."""

from typing import Final

from warrenmq.core.log.records import ProducerSequence

# No node's name begins so.
ROAMING_PREFIX: Final = " "
# For each queue. The one that published longest ago is forgotten first, and could then be repeated.
ROAMING_KEPT: Final = 16_384
_ROAMING_MAX: Final = ROAMING_KEPT * 5 // 4


def forget_old_producers(sequences: dict[str, ProducerSequence]) -> None:
    if len(sequences) > _ROAMING_MAX:
        ages = [(each.boot, name) for name, each in sequences.items() if name[0] == ROAMING_PREFIX]
        for _, name in sorted(ages)[:-ROAMING_KEPT]:
            del sequences[name]
