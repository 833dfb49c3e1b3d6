"""Runs `warrenmq migrate`, and holds it at a chosen point."""

import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from msgspec import msgpack

from tests.support.messaging import PATIENCE_S, Consumer, depth, eventually, publish
from warrenmq.admin.migration.format import MigratedBatch

COMMAND = (sys.executable, "-m", "warrenmq", "migrate")
INCOMPLETE = 3
INTERRUPTED = 130


def between(source, *targets):
    """The options. A target is a node or a `Gate`."""
    options = ["--from", source.url, "--from-management", source.management_url]
    for target in targets:
        options += ["--to", target.management_url]
    return options


def migrate(*options, status=0):
    """All that it prints."""
    result = subprocess.run([*COMMAND, *options], capture_output=True, text=True, timeout=60)
    output = result.stdout + result.stderr
    assert result.returncode == status, output
    return output


@contextmanager
def migrating(*options, output=subprocess.PIPE, **settings):
    command = [*COMMAND, *options]
    with subprocess.Popen(command, stdout=output, stderr=output, text=True, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def fill(channel, queue, payloads, arguments=None, **properties):
    before = channel.queue_declare(queue, durable=True, arguments=arguments).method.message_count
    publish(channel, queue, *payloads, delivery_mode=2, **properties)
    eventually(lambda: depth(channel, queue) == before + len(payloads), f"{queue} to fill")


def take_all(channel, queue):
    count = depth(channel, queue)
    consumer = Consumer(channel, queue, auto_ack=True)
    deliveries = consumer.take(count)
    consumer.cancel()
    return deliveries


class Gate(ThreadingHTTPServer):
    """Relays to a node's API, but holds the first large batch of messages until it is opened.

    With `holds_reply`, the node has confirmed that batch by then. Without, it has not seen it.
    """

    LARGE = 100

    def __init__(self, node, holds_reply):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.node = node
        self.holds_reply = holds_reply
        self.management_url = f"http://127.0.0.1:{self.server_port}"
        self.held = []
        self.is_abandoned = False
        self._opened = threading.Event()

    def await_batch(self):
        """The bodies of its messages."""
        return eventually(lambda: self.held, "a batch at the gate")

    def hold(self, batch):
        if len(batch) >= self.LARGE and not self._opened.is_set():
            self.held = [message.body for message in batch]
            self._opened.wait(PATIENCE_S)

    def open(self):
        self._opened.set()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        gate = self.server
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_batch = "/migration/messages/" in self.path
        batch = msgpack.decode(content, type=MigratedBatch).messages if is_batch else []
        if not gate.holds_reply:
            gate.hold(batch)
        if gate.is_abandoned:
            return
        # When either end has died, the other sees its connection close.
        with suppress(OSError):
            reply = requests.request(
                self.command,
                gate.node.management_url + self.path,
                data=content,
                headers={"Authorization": self.headers["Authorization"]},
                timeout=60,
            )
            gate.hold(batch)
            self.send_response_only(reply.status_code)
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = relay  # noqa: N815


@contextmanager
def gate_before(node, holds_reply=False):
    with Gate(node, holds_reply) as gate:
        thread = threading.Thread(target=gate.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield gate
        finally:
            gate.is_abandoned = True
            gate.open()
            gate.shutdown()
            thread.join()
