"""Topics and filters, and the routing keys that stand for them, as in RabbitMQ."""

import re
from typing import Final, final

from warrenmq.core.message.message import NAME_MAX_BYTES, join_address, split_address
from warrenmq.protocols.mqtt.codec.reasons import TOPIC_NAME_INVALID, MqttError, malformed
from warrenmq.protocols.mqtt.codec.wire import is_text

SHARE_PREFIX: Final = b"$share/"

# Clients choose the topics, so all that is remembered about them is dropped at this many.
_REMEMBERED_MAX: Final = 65_536
_TO_KEY: Final = bytes.maketrans(b"/+", b".*")
# A subscriber must not be sent a topic with a wildcard, or a null character.
_TO_TOPIC: Final = bytes.maketrans(b".+#\0", b"/___")
_SPARKPLUG_TOPIC: Final = re.compile(rb"(sp[AB]v\d+)\.(\d+/)")
_SPARKPLUG_KEY: Final = re.compile(rb"(sp[AB]v\d+)___(\d+/)")


@final
class PublishedTopic:
    """A topic name that has been checked."""

    def __init__(self, name: bytes, address: bytes, is_restorable: bool) -> None:
        self.name = name
        self.address = address
        # Whether the routing key alone gives the name back. A dot in the name would not.
        self.is_restorable = is_restorable


@final
class TopicNames:
    def __init__(self, exchange: str, is_sparkplug: bool) -> None:
        self.exchange = exchange.encode()
        self._is_sparkplug = is_sparkplug
        self._published: dict[bytes, PublishedTopic] = {}
        self._by_address: dict[bytes, bytes] = {}

    def published(self, name: bytes) -> PublishedTopic:
        topic = self._published.get(name)
        if topic is None:
            key = self.key_of(name)
            _check_name(name, key)
            if len(self._published) >= _REMEMBERED_MAX:
                self._published.clear()
            address = join_address(self.exchange, key)
            topic = self._published[name] = PublishedTopic(name, address, self.name_of(key) == name)
        return topic

    def name_at(self, address: bytes) -> bytes:
        name = self._by_address.get(address)
        if name is None:
            if len(self._by_address) >= _REMEMBERED_MAX:
                self._by_address.clear()
            name = self._by_address[address] = self.name_of(split_address(address)[1])
        return name

    def key_of(self, name: bytes) -> bytes:
        """For a filter too."""
        if self._is_sparkplug and _SPARKPLUG_TOPIC.match(name):
            name = name.replace(b".", b"___", 1)
        return name.translate(_TO_KEY)

    def name_of(self, key: bytes) -> bytes:
        """Always a valid name, whatever another protocol's client has chosen for a key."""
        name = key.translate(_TO_TOPIC).decode("utf-8", "replace").encode()
        if self._is_sparkplug and _SPARKPLUG_KEY.match(name):
            name = name.replace(b"___", b".", 1)
        return name or b"/"


def is_valid_filter(text: bytes) -> bool:
    levels = text.split(b"/")
    for level in levels:
        if len(level) > 1 and (b"+" in level or b"#" in level):
            return False
    return len(text) != 0 and b"#" not in levels[:-1]


def _check_name(name: bytes, key: bytes) -> None:
    if not is_text(name):
        raise malformed("a topic is not UTF-8, or has a null character")
    if len(key) > NAME_MAX_BYTES:
        problem = f"may be {NAME_MAX_BYTES} bytes at most"
    elif not name or b"+" in name or b"#" in name:
        problem = "may not be empty, or have a wildcard"
    elif name.startswith(SHARE_PREFIX):
        problem = "may not begin with $share/"
    else:
        return
    raise MqttError(TOPIC_NAME_INVALID, f"a topic {problem}")
