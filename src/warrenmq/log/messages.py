"""One queue's unsettled messages by id, in memory or in its segments."""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp.message import Message
from warrenmq.log.log_records import PageImage
from warrenmq.log.page import LIVE, PAGE_BITS, PERSISTENT, SLOT_MASK, Page, page_from
from warrenmq.log.ranges import RangeBuilder
from warrenmq.log.segments import Segments

NO_ID: Final = 0
ANY_PRIORITY: Final = 255


@final
class MemoryBudget:
    """The weight of the messages that all of a node's queues hold in memory."""

    def __init__(self, limit: i64, on_exceeded: Callable[[], None]) -> None:
        self.limit = limit
        self.used: i64 = 0
        # The largest single addition beyond the limit, since this was last reset.
        self.largest: i64 = 0
        self.exceeded = False
        self._on_exceeded = on_exceeded

    def charge(self, weight: i64) -> None:
        self.used += weight
        if self.used > self.limit:
            self.largest = max(self.largest, weight)
            if not self.exceeded:
                self.exceeded = True
                self._on_exceeded()


@final
class Messages:
    def __init__(
        self,
        segments: Segments,
        budget: MemoryBudget,
        durable: bool,
        on_loss: Callable[[int], None],
    ) -> None:
        self.segments = segments
        self.count: i64 = 0
        self.weight: i64 = 0
        self._budget = budget
        self._durable = durable
        self._on_loss = on_loss
        self._pages: dict[int, Page] = {}
        self._numbers: list[int] = []
        self._nowhere = Page(-1)
        # The page last added to stays when it empties, or a quiet queue would make one a message.
        self._writing = self._nowhere
        self._reading = self._nowhere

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
        """Returns the union of the states that the slots had."""
        states: i64 = 0
        for index in range(0, len(ranges), 2):
            message_id: i64 = ranges[index]
            end: i64 = ranges[index + 1]
            while message_id < end:
                states |= self.remove(message_id)
                message_id += 1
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
            lost = page.load(self.segments, slot)
            self._charge(page.weight - before)
            self._lose(page, lost)
            return page.resident(slot)
        return message

    def find(self, first: i64, lowest: i64 = 0, highest: i64 = ANY_PRIORITY) -> i64:
        """The first id from `first` on whose priority is in the range, or NO_ID."""
        page = self._page_of(first)
        slot = page.find(first & SLOT_MASK, lowest, highest)
        if slot < 0:
            index = bisect_left(self._numbers, (first >> PAGE_BITS) + 1)
            while slot < 0:
                if index == len(self._numbers):
                    return NO_ID
                page = self._pages[self._numbers[index]]
                slot = page.find(0, lowest, highest)
                index += 1
        return (page.number << PAGE_BITS) + slot

    def held(self) -> list[int]:
        """Every id, as ascending ranges."""
        ids = RangeBuilder()
        for number in self._numbers:
            page = self._pages[number]
            for slot in range(i64(len(page.slots))):
                if page.slots[slot]:
                    ids.add((page.number << PAGE_BITS) + slot)
        return ids.take()

    def evict(self, weight: i64) -> None:
        """Free at least `weight`, or all. The newest go first, as they are needed last."""
        for number in reversed(self._numbers):
            page = self._pages[number]
            before = page.weight
            if before:
                page.evict(self.segments)
                self._charge(page.weight - before)
                weight -= before
                if weight <= 0:
                    return

    def images(self) -> list[PageImage]:
        """Move the persistent messages on to segments, and describe every page."""
        images: list[PageImage] = []
        for number in self._numbers:
            page = self._pages[number]
            page.save(self.segments, PERSISTENT)
            images.append(page.image())
        return images

    def restore(self, images: list[PageImage], sizes: dict[str, int]) -> None:
        """`sizes` are the files that exist: blocks beyond them are lost."""
        for image in images:
            page = page_from(image)
            if not page.count:
                continue
            self._pages[page.number] = page
            self._numbers.append(page.number)
            self.count += page.count
            for block in image.blocks:
                self.segments.adopt(block.segment)
                if sizes.get(self.segments.name(block.segment), 0) < block.offset + block.length:
                    self._lose(page, page.forget(block))

    def release(self) -> None:
        """Give back the memory of a queue that is gone."""
        self._charge(-self.weight)
        self._pages = {}
        self._numbers = []
        self._writing = self._reading = self._nowhere
        self.count = 0

    def _page_of(self, message_id: i64) -> Page:
        number = message_id >> PAGE_BITS
        if self._reading.number != number:
            if self._writing.number == number:
                return self._writing
            self._reading = self._pages.get(number, self._nowhere)
        return self._reading

    def _start_writing(self, number: i64) -> Page:
        if self._writing is not self._nowhere and not self._writing.count:
            self._drop(self._writing)
        page = self._pages.get(number)
        if page is None:
            page = self._pages[number] = Page(number)
            insort(self._numbers, number)
        self._writing = page
        return page

    def _drop(self, page: Page) -> None:
        del self._pages[page.number]
        del self._numbers[bisect_left(self._numbers, page.number)]
        self._reading = self._nowhere

    def _charge(self, weight: i64) -> None:
        self.weight += weight
        self._budget.charge(weight)

    def _lose(self, page: Page, slots: list[int]) -> None:
        for slot in slots:
            self.remove((page.number << PAGE_BITS) + slot)
        if slots:
            self._on_loss(len(slots))
