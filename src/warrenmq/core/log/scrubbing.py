"""Slowly reads back all that is in segments, so that damage is found while a copy is intact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Final, final

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.bodies.store import BodyStore, frames_of
from warrenmq.core.log.folder import Folder
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.records import Block
from warrenmq.core.log.segments import SegmentFile
from warrenmq.core.runtime import Runtime

# About 1 MiB a second, or 80 GiB a day, in at most 50 reads a second.
BYTES_PER_MS: Final = 1024
PAUSE_MIN_MS: Final = 20
FIRST_PASS_AFTER_MS: Final = 10_000
BETWEEN_PASSES_MS: Final = 60_000
_SKIPS_PER_STEP: Final = 1_024


@final
@dataclass(eq=False)
class _Check:
    """A frame to read, and what to do if it is damaged."""

    file: SegmentFile
    offset: int
    length: int
    on_damage: Callable[[], None]


@final
class Scrubber:
    def __init__(
        self, runtime: Runtime, folder: Folder, logs: dict[int, QueueLog], store: BodyStore
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._logs = logs
        self._store = store
        self._checks: Iterator[_Check | None] = self._one_pass()
        self.is_closed = False

    def start(self) -> None:
        self._runtime.call_later(FIRST_PASS_AFTER_MS, self._next)

    def _next(self) -> None:
        if self.is_closed:
            return
        for check in self._checks:
            if check is None:
                self._runtime.call_later(PAUSE_MIN_MS, self._next)
            else:
                done = partial(self._verify, check)
                self._folder.read_later(check.file.name, check.offset, check.length, done)
            return
        self._checks = self._one_pass()
        self._runtime.call_later(BETWEEN_PASSES_MS, self._next)

    def _verify(self, check: _Check, data: bytes) -> None:
        if not self.is_closed:
            self._runtime.call_later(max(PAUSE_MIN_MS, check.length // BYTES_PER_MS), self._next)
            if check.file.payload_of(check.offset, data) is None:
                check.on_damage()

    def _one_pass(self) -> Iterator[_Check | None]:
        """None stands for a pause."""
        for position, log in enumerate(list(self._logs.values()), 1):
            messages = log.messages
            for page in messages.pages():
                for block in list(page.blocks):
                    if _is_in_use(messages, page, block):
                        on_damage = partial(_give_up_block, messages, page, block)
                        file = messages.disk.file_of(block)
                        yield _Check(file, block.offset, block.length, on_damage)
            if position % _SKIPS_PER_STEP == 0:
                yield None
        for body in list(self._store.stored.values()):
            home = body.file
            if home is not None and self._store.is_synced(body):
                start: int = body.offset
                for offset, length in frames_of(body):
                    if _is_stored_at(body, home, start):
                        on_damage = partial(self._give_up_body, body, home, start, offset)
                        yield _Check(home, offset, length, on_damage)

    def _give_up_body(self, body: Body, file: SegmentFile, start: int, offset: int) -> None:
        if _is_stored_at(body, file, start):
            self._store.segments.report_damage(file, offset)
            self._store.give_up(body)


def _is_stored_at(body: Body, file: SegmentFile, start: int) -> bool:
    """It may have been freed or moved during a pause."""
    return body.file is file and body.offset == start


def _is_in_use(messages: MessageIndex, page: Page, block: Block) -> bool:
    return messages.has_page(page) and block in page.blocks and page.live_bytes(block) > 0


def _give_up_block(messages: MessageIndex, page: Page, block: Block) -> None:
    if _is_in_use(messages, page, block):
        messages.disk.segments_of(block).report_damage(messages.disk.file_of(block), block.offset)
        messages.lose(page, page.forget(block))
