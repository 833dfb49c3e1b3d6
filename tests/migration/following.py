"""Runs `warrenmq migrate --follow`, and reads what it says."""

import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.migration.migrating import migrating
from tests.support.http_api import Api
from tests.support.messaging import eventually
from warrenmq.migration.live.topology import LOCK_QUEUE

SAFE = "It is safe to finish"


class Following:
    def __init__(self, process, log):
        self.process = process
        self._log = log
        self._kept = None

    @property
    def output(self):
        return self._log.read_text() if self._kept is None else self._kept

    def keep_output(self):
        self._kept = self.output

    @property
    def status(self):
        """The last that it printed."""
        return self.output.rpartition(" Carried ")[2]

    def await_text(self, text, timeout_s=60, in_status=False):
        def has_said():
            has_ended = self.process.poll() is not None
            is_said = text in (self.status if in_status else self.output)
            assert is_said or not has_ended, self.output
            return is_said

        try:
            eventually(has_said, repr(text), timeout_s)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output}") from None

    def interrupt(self, status):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == status, self.output

    def finish(self, status=0):
        self.await_text(SAFE, in_status=True)
        self.interrupt(status)


def live_options(source, target, vhost):
    return [
        *("--from", source.url, "--from-management", source.management_url),
        *("--to", target.url, "--to-management", target.management_url),
        *("--vhost", vhost, "--follow"),
    ]


@contextmanager
def following(source, target, vhost, *options):
    with (
        tempfile.NamedTemporaryFile() as log,
        migrating(*live_options(source, target, vhost), *options, output=log) as process,
    ):
        run = Following(process, Path(log.name))
        run.await_text("Following vhost")
        yield run
        run.keep_output()
    for node in filter(lambda node: node.running, (source, target)):
        eventually(lambda node=node: LOCK_QUEUE not in queues_on(node, vhost), "the lock to go")


def queues_on(node, vhost):
    return {each["name"] for each in Api(node).get(f"queues/{vhost}?disable_stats=true")}


def await_binding(node, vhost, exchange, count=1):
    path = f"exchanges/{vhost}/{exchange}/bindings/source"

    def is_bound():
        reply = Api(node).send("GET", path)
        return reply.ok and len(reply.json()) == count

    eventually(is_bound, f"{count} bindings from {exchange}")
