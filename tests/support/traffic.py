"""Confirmed load through one node and a consumer on another, running beside a test."""

import asyncio
import threading

import aio_pika

from tests.support.messaging import eventually

WINDOW = 50


class Traffic:
    """Any nack, lost connection or cancelled consumer fails the test."""

    def __init__(self, publish_on, consume_on, queue, keys=0):
        self.confirmed = 0
        # Each delivery's number, and whether it was marked as redelivered.
        self.received = []
        self._urls = (publish_on.url, consume_on.url)
        self._queue = queue
        self._keys = keys
        self._publishing = self._consuming = True
        self._published_all = False
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        try:
            self._publishing = False
            if failure is None:
                self._await(lambda: self._published_all, "the last confirms")
                self._await(lambda: len(self.firsts()) >= self.confirmed, "every confirmed message")
        finally:
            self._consuming = False
            self._thread.join(5)

    def await_progress(self, count=300):
        confirmed, received = self.confirmed + count, len(self.received) + count
        self._await(
            lambda: self.confirmed >= confirmed and len(self.received) >= received, "more traffic"
        )

    def firsts(self):
        return list(dict.fromkeys(number for number, _ in list(self.received)))

    def assert_nothing_lost(self):
        assert self.firsts() == list(range(self.confirmed))
        unflagged = [number for number, redelivered in self.received if not redelivered]
        assert len(unflagged) == len(set(unflagged))

    def _await(self, condition, what):
        eventually(lambda: self._error or condition(), what, 40)
        if self._error is not None:
            raise self._error

    def _run(self):
        try:
            asyncio.run(self._work())
        except Exception as error:
            self._error = error

    async def _work(self):
        async with (
            await aio_pika.connect(self._urls[0]) as sending,
            await aio_pika.connect(self._urls[1]) as receiving,
        ):
            consuming = await receiving.channel()
            await consuming.set_qos(prefetch_count=WINDOW)
            await (await consuming.get_queue(self._queue)).consume(self._receive)
            exchange = (await sending.channel()).default_exchange
            while self._publishing:
                numbers = range(self.confirmed, self.confirmed + WINDOW)
                messages = map(self._message, numbers)
                await asyncio.gather(*(exchange.publish(m, self._queue) for m in messages))
                self.confirmed += WINDOW
            self._published_all = True
            while self._consuming:
                await asyncio.sleep(0.01)

    def _message(self, number):
        headers = {"x-partition-key": number % self._keys} if self._keys else None
        return aio_pika.Message(b"%d" % number, delivery_mode=2, headers=headers)

    async def _receive(self, message):
        self.received.append((int(message.body), message.redelivered))
        await message.ack()
