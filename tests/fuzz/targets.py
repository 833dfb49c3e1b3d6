"""Each target runs one case. It fails by raising, or by logging a traceback."""

import logging
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import pika

from tests.fuzz.amqp import HEADERS, amqp
from tests.fuzz.amqp10 import amqp10, amqp10_filters, amqp10_messages
from tests.fuzz.damage import damaged, in_pieces
from tests.fuzz.mqtt import mqtt
from tests.fuzz.stomp import stomp, stomp_frames
from tests.fuzz.stream import stream
from tests.simulation.world import World
from warrenmq.core.framing import BULK, PayloadQueue, ProtocolError, Reassembler
from warrenmq.core.log.message_batch import MessageBatch, decode_message_batch
from warrenmq.core.message.message import Message
from warrenmq.core.message.scan import MalformedMessageError, PropertyScan
from warrenmq.core.message.tables import decode_table, join_table, split_table
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError
from warrenmq.server.links import messages

CONFIG = """\
# A comment.
listeners.tcp.default = 127.0.0.1:5673
listeners.tcp.six = ::1:5674
heartbeat = 30
max_message_size = 1048576
default_pass = 'pä#ss word'
auth_mechanisms.1 = PLAIN
loopback_users.first\\.last = true
vm_memory_high_watermark.relative = 0.6
disk_free_limit.absolute = 2GiB
cluster_formation.classic_config.nodes.1 = rabbit@localhost
management.tcp.port = 15673
log.console.level = info
"""


def headers(random):
    """The scan admits exactly the headers that the table decoder can read."""
    table = damaged(b"".join(pika.BasicProperties(headers=HEADERS).encode())[6:], random)
    try:
        PropertyScan().read(b"\x20\0" + len(table).to_bytes(4) + table)
    except MalformedMessageError:
        is_admitted = False
    else:
        is_admitted = True
    try:
        decode_table(table)
    except ValueError:
        assert not is_admitted
    else:
        assert is_admitted and join_table(split_table(table)) == table


def links(random):
    """A damaged stream gives messages or a protocol error."""
    identity = messages.Identity("cluster", "rabbit@host", "node")
    outbox, reassembler = PayloadQueue(), Reassembler(payload_max_bytes=1000)
    for message in (messages.Hello(1, identity, 7, identity), messages.Refusal("no", True)):
        outbox.add(random.randrange(8), messages.encode(message), BULK)
    with suppress(ProtocolError):
        for piece in in_pieces(damaged(outbox.take_batch(), random), random):
            for _, payload in reassembler.feed(piece):
                assert isinstance(messages.decode(payload), messages.Message)


def message_batches(random):
    """A damaged run of messages is refused, or holds no more than its bytes."""
    sent = [Message(b"\0\1k", b"\0\0", b"body", True, n, n - 1, b"history" * n) for n in range(3)]
    data = damaged(MessageBatch(sent).encoded(), random)
    with suppress(ValueError):
        assert sum(
            len(m.body) + len(m.history) for m in decode_message_batch(data).messages
        ) <= len(data)


def log(random):
    """A node starts on damaged files, and delivers only what was published, in order."""
    world = World("a", memory_bytes=2_000, wal_bytes=4_000)
    world.checker.harmed.add("a")
    world.declare("q")
    world.declare("other")
    world.fan_out_to("q", "other")
    publisher, published = world.publisher("a"), []
    for _ in range(random.randint(1, 6)):
        published += publisher.publish_confirmed("q", 10, padding=50)
        if random.random() < 0.5:
            published.append(publisher.fan_out(padding=5_000)[0].body)
            world.run(50)
    disk = world["a"].disk
    world.cut_power("a")
    name = random.choice(sorted(disk.files))
    disk.files[name] = bytearray(damaged(disk.files[name], random))
    disk.synced[name] = len(disk.files[name])
    world.start("a")
    world.run_until(lambda: world["a"].serving)
    consumer = world.consumer("a", "q")
    consumer.ack_from_now_on()
    world.run(1_000)
    # Finding damage requeues what is unacknowledged. The checker sees that repeats are marked.
    delivered = list(dict.fromkeys(consumer.bodies))
    assert delivered == [body for body in published if body in delivered]


def config(random):
    """A damaged file is read, or refused in one line that names it."""
    content = CONFIG.encode(random.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rabbitmq.conf")
        path.write_bytes(damaged(content, random))
        try:
            load_config(Options(config_file=path), {})
        except NodeError as error:
            assert str(path) in str(error) and "\n" not in str(error), error


TARGETS = {
    target.__name__: target
    for target in (
        *(amqp, amqp10, amqp10_messages, amqp10_filters, stream, mqtt, stomp, stomp_frames),
        *(headers, links, message_batches, log, config),
    )
}


class _Bugs(logging.Handler):
    """A connection catches its own bugs, and logs them with their traceback."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])


@contextmanager
def _logged_bugs_raised():
    logger, bugs = logging.getLogger("warrenmq"), _Bugs()
    logger.addHandler(bugs)
    try:
        yield
    finally:
        logger.removeHandler(bugs)
    if bugs.errors:
        raise bugs.errors[0]


def run_case(name, seed):
    with _logged_bugs_raised():
        TARGETS[name](Random(seed))
