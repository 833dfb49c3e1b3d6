"""The audit log: one line for each change and each refused login."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Final

from warrenmq.core.catalog.actors import Actor

log: Final = logging.getLogger("warrenmq.audit")

LOGIN_REFUSED: Final = "user.authentication.failure"
# Longer than any name. A client may send a user name as long as a frame.
VALUE_MAX_CHARACTERS: Final = 512
# Of what clients can cause without end, each address gets so many lines in a window. The rest are
# counted. Addresses beyond the last share one allowance, so a flood costs 1,000 lines a second.
WINDOW_MS: Final = 10_000
LINES_PER_ADDRESS: Final = 100
ADDRESSES_MAX: Final = 100

_OTHER_ADDRESSES: Final = "others"
# A JSON Web Token begins with the encoding of `{"`.
_TOKEN: Final = re.compile(r"eyJ[\w.-]{40,}")


def without_tokens(text: str) -> str:
    """Many APIs take a token as the user's name, so clients try that here too."""
    return _TOKEN.sub("(a token)", text)


def audit(key: str, actor: Actor, fields: Mapping[str, object], level: int = logging.INFO) -> None:
    """The details are one JSON object, so users' text can forge neither a line nor a field."""
    if not log.isEnabledFor(level):
        return
    origin = {"via": actor.via, "from": actor.host, "connection": actor.connection}
    details: dict[str, object] = {"by": _bounded(actor.user)}
    details |= {name: value for name, value in origin.items() if value}
    # Clients put what they like into tables of arguments.
    details |= {name: _bounded(v) for name, v in fields.items() if not isinstance(v, bytes)}
    text = json.dumps(details, ensure_ascii=False, default=str)
    log.log(level, "audit: %s %s", key, text if text.isprintable() else _in_ascii(details))


class LimitedAudit:
    """Writes audit lines of one kind up to an allowance, and then a count of those left out."""

    def __init__(
        self, call_later: Callable[[int, Callable[[], None]], object], kind: str, level: int
    ) -> None:
        self._call_later = call_later
        self._kind = kind
        self._level = level
        # In this window, by address.
        self._seen: Counter[str] = Counter()

    def write(self, key: str, actor: Actor, fields: Mapping[str, object]) -> None:
        if not log.isEnabledFor(self._level):
            return
        if not self._seen:
            self._call_later(WINDOW_MS, self.end_window)
        has_room = actor.host in self._seen or len(self._seen) < ADDRESSES_MAX
        address = actor.host if has_room else _OTHER_ADDRESSES
        self._seen[address] += 1
        if self._seen[address] <= LINES_PER_ADDRESS:
            audit(key, actor, fields, self._level)

    def end_window(self) -> None:
        seen, self._seen = self._seen, Counter()
        for address, count in seen.items():
            if count > LINES_PER_ADDRESS:
                details = {"kind": self._kind, "from": address, "count": count - LINES_PER_ADDRESS}
                log.log(self._level, "audit: lines.skipped %s", _in_ascii(details))


def _bounded(value: object) -> object:
    text = _in_ascii(value) if isinstance(value, dict | list | tuple) else value
    if isinstance(text, str) and len(text) > VALUE_MAX_CHARACTERS:
        return f"{text[:VALUE_MAX_CHARACTERS]}..."
    return value


def _in_ascii(value: object) -> str:
    return json.dumps(value, default=str)
