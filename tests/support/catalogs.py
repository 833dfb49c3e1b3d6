"""A catalog that commits each command at once, with short ways to fill it."""

from itertools import count
from random import Random

from warrenmq.core.catalog.checks import with_queue_type
from warrenmq.core.catalog.commands.policies import SetPolicy
from warrenmq.core.catalog.commands.topology import Bind, DeclareExchange, DeclareQueue
from warrenmq.core.catalog.commands.vhosts import seed_records
from warrenmq.core.catalog.draft import Draft, decode_command, encode_command
from warrenmq.core.catalog.levels import TOP_LEVEL
from warrenmq.core.catalog.records import Binding, Exchange, FeatureLevel, Placement, Policy, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.message.properties import HEADERS, with_property
from warrenmq.core.message.tables import encode_table
from warrenmq.core.routing.router import Router

NO_PROPERTIES = b"\x00\x00"


def properties_with(headers):
    return with_property(NO_PROPERTIES, HEADERS, encode_table(headers))


def binding(source, destination, key="", arguments=None, to_queue=True):
    return Binding("/", source, destination, to_queue, key.encode(), encode_table(arguments or {}))


class Workbench:
    def __init__(self):
        self.catalog = Catalog()
        self.catalog.load(1, seed_records("guest", "guest", "/", Random(0)))
        self.router = Router(self.catalog, "a@host", Random(0))
        self._ids = count(1)

    def run(self, *commands):
        """Commit in one transaction, then raise the first refusal."""
        draft = Draft(self.catalog)
        errors = [draft.run(decode_command(encode_command(command))) for command in commands]
        if transaction := draft.finish():
            self.catalog.apply(transaction)
        for error in filter(None, errors):
            raise error

    def raise_level(self):
        draft = Draft(self.catalog)
        draft.put(FeatureLevel(TOP_LEVEL))
        self.catalog.apply(draft.finish())

    def declaration(self, name, arguments=None, vhost="/", **flags):
        queue = Queue(
            vhost, name, next(self._ids), arguments=encode_table(arguments or {}), **flags
        )
        placement = Placement(queue.id, 1, 1, "a@host", {"a@host": 1})
        return DeclareQueue(with_queue_type(self.catalog, queue), (placement,))

    def queue(self, name, arguments=None, vhost="/", **flags):
        self.run(self.declaration(name, arguments, vhost, **flags))
        return self.catalog.queues[vhost, name]

    def exchange(self, name, kind="direct", arguments=None, **flags):
        table = encode_table(arguments or {})
        self.run(DeclareExchange(Exchange("/", name, kind, arguments=table, **flags)))

    def bind(self, source, destination, key="", arguments=None, to_queue=True):
        """Declares the queue if need be."""
        if to_queue and ("/", destination) not in self.catalog.queues:
            self.queue(destination)
        made = binding(source, destination, key, arguments, to_queue)
        self.run(Bind(made))
        return made

    def policy(self, name, definition, pattern="", **options):
        self.run(SetPolicy(Policy("/", name, pattern, definition, **options)))

    def route(self, exchange, *keys, properties=NO_PROPERTIES):
        encoded = [key.encode() for key in keys or [""]]
        queues, self.by_key_alone, _ = self.router.resolve("/", exchange, encoded, properties)
        return sorted(queue.name for queue in queues)
