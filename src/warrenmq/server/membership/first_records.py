"""The default user, vhost and permissions of a new cluster."""

from random import SystemRandom

from msgspec.structs import replace

from warrenmq.core.catalog.commands.vhosts import seed_records
from warrenmq.core.catalog.records import Permission, Record, User
from warrenmq.server.config.settings import Config


def first_records(config: Config) -> list[Record]:
    # As in RabbitMQ, a definitions file takes the place of the default user and vhost.
    if config.definitions is not None:
        return []
    user, password, vhost, tags, permissions = config.seed
    records = []
    for record in seed_records(user, password, vhost, SystemRandom()):
        if isinstance(record, User):
            record = replace(record, tags=tags)
        elif isinstance(record, Permission):
            record = Permission(vhost, user, *permissions)
        records.append(record)
    return records
