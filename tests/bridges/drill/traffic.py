"""Numbered, confirmed messages along one path, from clients that outlast their brokers."""

import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count, cycle

from benchmarks.client import publish_frames
from benchmarks.probes import PERSISTENT
from warrenmq.client import requests
from warrenmq.client.blocking import BlockingConnection
from warrenmq.client.errors import ClientError
from warrenmq.client.url import BrokerUrl
from warrenmq.protocols.amqp091.codec import frames, methods

BATCH = 100
# A client that hears nothing for this long tries the next node.
_SILENCE_S = 3
_RETRY_S = 0.2
# Sent until one arrives, since an exchange drops what comes before its link is bound to it.
_SCOUT = 0


class NumberedTraffic:
    def __init__(self, path, rate):
        self.confirmed = set()
        self.arrivals = Counter()
        self.is_publishing = True
        self.fails_over = path.fails_over
        self._path = path
        self._pause_s = BATCH / rate
        self._numbers = count(_SCOUT + 1)
        self._is_open = self._is_over = False
        self._threads = [
            threading.Thread(target=self._keep, args=pair, daemon=True)
            for pair in ((self._publish, path.source), (self._consume, path.target))
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_over = True
        for thread in self._threads:
            thread.join()

    def newest_confirmed(self):
        return max(self.confirmed.copy(), default=0)

    def newest_arrived(self):
        return max(list(self.arrivals), default=0)

    def missing(self):
        return self.confirmed.copy().difference(list(self.arrivals))

    def repeats(self):
        return sum(list(self.arrivals.values())) - len(self.arrivals)

    def stop_publishing(self):
        self.is_publishing = False
        self._threads[0].join()

    def _keep(self, work, side):
        for port in cycle(side.ports):
            if self._is_over:
                return
            with suppress(ClientError):
                connection = BlockingConnection(BrokerUrl(port=port), "drill", _SILENCE_S)
                try:
                    work(connection)
                    return
                finally:
                    connection.abort()
            time.sleep(_RETRY_S)

    def _publish(self, connection):
        path, tags = self._path, count(1)
        connection.call(requests.select_confirms())
        while self.is_publishing and not self._is_over:
            numbers = [next(self._numbers) for _ in range(BATCH)] if self._is_open else [_SCOUT]
            waiting = {next(tags): number for number in numbers}
            for number in numbers:
                body = number.to_bytes(8)
                connection.out.write(publish_frames(path.queue, PERSISTENT, body, path.exchange))
            while waiting:
                self._take_answer(connection, waiting)
            time.sleep(self._pause_s)

    def _take_answer(self, connection, waiting):
        if connection.await_frame() != frames.METHOD:
            return
        answer = connection.arguments()
        if answer.method not in (methods.BASIC_ACK, methods.BASIC_NACK):
            connection.handle_unexpected()
            return
        tag, is_multiple = answer.long_long(), answer.flag()
        for each in [each for each in waiting if each == tag or (is_multiple and each < tag)]:
            number = waiting.pop(each)
            if answer.method == methods.BASIC_ACK and number != _SCOUT:
                self.confirmed.add(number)

    def _consume(self, connection):
        connection.call(requests.limit_prefetch(5 * BATCH))
        connection.call(requests.consume(self._path.queue, no_ack=False))
        tags = count(1)
        while not self._is_over:
            kind = connection.await_frame()
            if kind == frames.BODY:
                self._is_open = True
                if (number := int.from_bytes(connection.payload())) != _SCOUT:
                    self.arrivals[number] += 1
                connection.send(requests.ack(next(tags), False))
            elif kind == frames.METHOD and connection.method() != methods.BASIC_DELIVER:
                connection.handle_unexpected()
