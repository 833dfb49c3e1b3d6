"""The index of one queue's unsettled messages."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.bodies.store import HUGE_BYTES
from warrenmq.core.log.memory import MemoryBudget
from warrenmq.core.log.messages.blocks import Blocks
from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.messages.read_ahead import PAGES_MAX, blocks_ahead, is_due_at
from warrenmq.core.log.messages.slots import (
    LIVE,
    PAGE_BITS,
    PAGE_SLOTS,
    PERSISTENT,
    SLOT_MASK,
    live_runs,
    union_of,
)
from warrenmq.core.log.records import PageImage
from warrenmq.core.message.message import Message

NO_ID: Final = 0
ANY_PRIORITY: Final = 255

# A search for a priority skips 64 pages at a time where none of them has it.
_GROUP_BITS: Final = 6
# What one call of `evict_some` writes, unless a single message is larger.
_EVICTION_STEP_BYTES: Final = 1024 * 1024


@final
class MessageIndex:
    """Finds messages by id or by priority, and reads them from segments when needed."""

    def __init__(
        self, disk: Blocks, budget: MemoryBudget, durable: bool, on_loss: Callable[[int], None]
    ) -> None:
        self.disk = disk
        self.count: i64 = 0
        self.weight: i64 = 0
        self._budget = budget
        self._durable = durable
        self._on_loss = on_loss
        self._pages: dict[int, Page] = {}
        self._numbers: list[int] = []
        # For the groups of pages that a search has been through, the priorities that may be left.
        self._group_bits: dict[int, int] = {}
        self._no_page = Page(-1, disk)
        # The page last added to stays when it empties, or a quiet queue would make one a message.
        self._writing = self._no_page
        self._reading = self._no_page

    def add(self, message_id: i64, message: Message) -> None:
        """Adding an id that is held already changes nothing."""
        page = self._writing
        if page.number != message_id >> PAGE_BITS:
            page = self._start_writing(message_id >> PAGE_BITS)
        slot = message_id & SLOT_MASK
        if not page.state(slot):
            persistent = self._durable and message.persistent
            page.add(slot, message, LIVE | PERSISTENT if persistent else LIVE)
            self.count += 1
            self._charge(message.weight)

    def remove(self, message_id: i64) -> i64:
        """Returns the state that the slot had: 0 if the id was not held."""
        page = self._page_of(message_id)
        state = page.state(message_id & SLOT_MASK)
        if state:
            before = page.weight
            page.remove(message_id & SLOT_MASK)
            self.count -= 1
            self._charge(page.weight - before)
            if not page.count and page is not self._writing:
                self._drop(page)
        return state

    def remove_ranges(self, ranges: list[int]) -> i64:
        """Returns the union of the states that the slots had. Whole pages go at once."""
        states: i64 = 0
        for index in range(0, len(ranges), 2):
            message_id: i64 = ranges[index]
            end: i64 = ranges[index + 1]
            while message_id < end:
                if message_id & SLOT_MASK or end - message_id < PAGE_SLOTS:
                    states |= self.remove(message_id)
                    message_id += 1
                else:
                    states |= self._remove_pages(message_id >> PAGE_BITS, end >> PAGE_BITS)
                    message_id = end - (end & SLOT_MASK)
        return states

    def state(self, message_id: i64) -> i64:
        return self._page_of(message_id).state(message_id & SLOT_MASK)

    def priority(self, message_id: i64) -> i64:
        return self._page_of(message_id).priority(message_id & SLOT_MASK)

    def get(self, message_id: i64) -> Message | None:
        """None if the id is not held, or turns out to be damaged on disk."""
        page = self._page_of(message_id)
        slot = message_id & SLOT_MASK
        message = page.resident(slot)
        if message is None and page.state(slot):
            before = page.weight
            lost = page.load(slot)
            self._charge(page.weight - before)
            if is_due_at(page, slot):
                self._read_ahead(page, slot)
            self.lose(page, lost)
            return page.resident(slot)
        return message

    def peek(self, message_id: i64) -> Message | None:
        """For its properties: it may lack its body, and nothing is brought into memory."""
        page = self._page_of(message_id)
        return page.resident(message_id & SLOT_MASK) or page.peek(message_id & SLOT_MASK)

    def resident(self, message_id: i64) -> Message | None:
        return self._page_of(message_id).resident(message_id & SLOT_MASK)

    def peek_block(self, message_id: i64) -> dict[int, Message]:
        """As `peek`, for a message on disk and those that are stored with it, by id."""
        page = self._page_of(message_id)
        slot = message_id & SLOT_MASK
        if is_due_at(page, slot):
            self._read_ahead(page, slot)
        return page.peek_block(slot)

    def stored_body(self, message_id: i64) -> Body | None:
        """The body, if the message is in a block without it."""
        return self._page_of(message_id).body(message_id & SLOT_MASK)

    def is_readable(self, message_id: i64) -> bool:
        """Whether `get` would be quick. If not, a huge body is being read: ask again next turn."""
        body = self._page_of(message_id).body(message_id & SLOT_MASK)
        return body is None or self.disk.store.load_soon(body)

    def get_if_readable(self, message_id: i64) -> Message | None:
        message = self._page_of(message_id).resident(message_id & SLOT_MASK)
        if message is None and self.is_readable(message_id):
            return self.get(message_id)
        return message

    def huge_size(self, message_id: i64) -> i64:
        """The size of the message's body if that is huge, and otherwise 0. This reads nothing."""
        body = self._page_of(message_id).body(message_id & SLOT_MASK)
        return 0 if body is None or body.size < HUGE_BYTES else body.size

    def expires_at_ms(self, message_id: i64) -> i64:
        """0 for never, or if the id is not held. This reads no huge body."""
        page = self._page_of(message_id)
        slot = message_id & SLOT_MASK
        message = page.resident(slot)
        if message is None:
            body = page.body(slot)
            if body is not None and body.size >= HUGE_BYTES:
                message = page.peek(slot)
            message = message or self.get(message_id)
        return 0 if message is None else message.expires_at_ms

    def find(self, first: i64, lowest: i64 = 0, highest: i64 = ANY_PRIORITY) -> i64:
        """The first id from `first` on whose priority is in the range, or NO_ID."""
        page = self._page_of(first)
        slot = page.find(first & SLOT_MASK, lowest, highest)
        if slot >= 0:
            return (page.number << PAGE_BITS) + slot
        index: i64 = bisect_left(self._numbers, (first >> PAGE_BITS) + 1)
        if lowest or highest < ANY_PRIORITY:
            index = self._next_page_with(index, lowest, highest)
        while index < len(self._numbers):
            page = self._pages[self._numbers[index]]
            slot = page.find(0, lowest, highest)
            if slot >= 0:
                return (page.number << PAGE_BITS) + slot
            index += 1
        return NO_ID

    def held(self) -> list[int]:
        """Every id, as ascending ranges."""
        ranges: list[int] = []
        whole = [(0, PAGE_SLOTS)]
        for number in self._numbers:
            page = self._pages[number]
            first = number << PAGE_BITS
            runs = whole if page.count == PAGE_SLOTS else live_runs(page.slots.getvalue())
            for start, end in runs:
                if ranges and ranges[-1] == first + start:
                    ranges[-1] = first + end
                else:
                    ranges += [first + start, first + end]
        return ranges

    def pages(self) -> Iterator[Page]:
        """Those that exist now, except for any that are dropped before their turn."""
        for number in list(self._numbers):
            page = self._pages.get(number)
            if page is not None:
                yield page

    def page_of(self, message_id: i64) -> Page:
        """An empty one if no id near it is held."""
        return self._page_of(message_id)

    def has_page(self, page: Page) -> bool:
        return self._pages.get(page.number) is page

    def evict_some(self) -> bool:
        """False if nothing could be freed. The newest go first, as they are needed last."""
        for number in reversed(self._numbers):
            page = self._pages[number]
            before = page.weight
            if before:
                evicted = page.evict(_EVICTION_STEP_BYTES)
                self._charge(page.weight - before)
                return evicted
        return False

    def restore(self, images: list[PageImage], sizes: dict[str, int]) -> None:
        """`sizes` are the files that exist: blocks beyond them are lost."""
        for image in images:
            page = Page(image.number, self.disk)
            lost = page.restore(image)
            if not page.count:
                continue
            self._pages[page.number] = page
            self._numbers.append(page.number)
            self.count += page.count
            self.lose(page, lost)
            for block in image.blocks:
                file = self.disk.segments_of(block).adopt(block.segment, sizes)
                if file.size < block.offset + block.length:
                    self.lose(page, page.forget(block))

    def lose(self, page: Page, slots: list[int]) -> None:
        """These messages are damaged on disk."""
        for slot in slots:
            self.remove((page.number << PAGE_BITS) + slot)
        if slots:
            self._on_loss(len(slots))

    def release(self) -> list[Page]:
        """Empty a queue that is gone. The caller passes each page to `discard`, in its own time."""
        pages = list(self._pages.values())
        self._pages = {}
        self._numbers = []
        self._writing = self._reading = self._no_page
        self.count = 0
        return pages

    def discard(self, page: Page) -> None:
        weight = page.weight
        page.clear()
        self._charge(-weight)

    def _read_ahead(self, page: Page, slot: i64) -> None:
        start = bisect_left(self._numbers, page.number)
        pages = [self._pages[number] for number in self._numbers[start : start + PAGES_MAX]]
        self.disk.read_ahead(blocks_ahead(pages, slot))

    def _next_page_with(self, index: i64, lowest: int, highest: int) -> i64:
        """From `index` on in `_numbers`, the first page with a priority in the range."""
        numbers = self._numbers
        if index == len(numbers):
            return index
        wanted = (2 << highest) - (1 << lowest)
        while index < len(numbers):
            group = numbers[index] >> _GROUP_BITS
            end: i64 = bisect_left(numbers, (group + 1) << _GROUP_BITS, index)
            if self._group_bits.get(group, wanted) & wanted:
                is_whole = index == 0 or numbers[index - 1] >> _GROUP_BITS != group
                found = 0
                while index < end:
                    bits = self._pages[numbers[index]].priority_bits()
                    if bits & wanted:
                        return index
                    found |= bits
                    index += 1
                if is_whole and group != self._writing.number >> _GROUP_BITS:
                    self._group_bits[group] = found
            index = end
        return index

    def _page_of(self, message_id: i64) -> Page:
        number = message_id >> PAGE_BITS
        if self._reading.number != number:
            if self._writing.number == number:
                return self._writing
            self._reading = self._pages.get(number, self._no_page)
        return self._reading

    def _start_writing(self, number: i64) -> Page:
        if self._writing is not self._no_page and not self._writing.count:
            self._drop(self._writing)
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = Page(number, self.disk)
            insort(self._numbers, number)
        self._writing = page
        self._group_bits.pop(number >> _GROUP_BITS, None)
        return page

    def _drop(self, page: Page) -> None:
        del self._pages[page.number]
        del self._numbers[bisect_left(self._numbers, page.number)]
        self._group_bits.pop(page.number >> _GROUP_BITS, None)
        self._reading = self._no_page

    def _remove_pages(self, first: i64, end: i64) -> i64:
        low, high = bisect_left(self._numbers, first), bisect_left(self._numbers, end)
        states: i64 = 0
        for number in self._numbers[low:high]:
            page = self._pages.pop(number)
            states |= union_of(page.slots.getvalue())
            self.count -= page.count
            self.discard(page)
            self._group_bits.pop(number >> _GROUP_BITS, None)
            if page is self._writing:
                self._writing = self._no_page
        del self._numbers[low:high]
        self._reading = self._no_page
        return states

    def _charge(self, weight: i64) -> None:
        self.weight += weight
        self._budget.charge(weight)
