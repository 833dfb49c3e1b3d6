"""Records as RabbitMQ's JSON has them, both in definitions and in the HTTP API."""

from msgspec.structs import asdict

from warrenmq.admin.reach import Row
from warrenmq.admin.values import plain_table, readable
from warrenmq.core.catalog.commands.parameters import limits_of
from warrenmq.core.catalog.records import Binding, Exchange, Permission, TopicPermission, User


def describe_user(user: User) -> Row:
    return {
        "name": user.name,
        "password_hash": user.password_hash,
        "hashing_algorithm": user.hashing_algorithm,
        "tags": user.tags,
        "limits": limits_of(user),
    }


def describe_grant(grant: Permission | TopicPermission) -> Row:
    return {name: value for name, value in asdict(grant).items() if name != "as_pcre"}


def describe_exchange(exchange: Exchange) -> Row:
    return {
        "name": exchange.name,
        "vhost": exchange.vhost,
        "type": exchange.kind,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": plain_table(exchange.arguments),
    }


def describe_binding(binding: Binding) -> Row:
    return {
        "source": binding.source,
        "vhost": binding.vhost,
        "destination": binding.destination,
        "destination_type": "queue" if binding.to_queue else "exchange",
        "routing_key": readable(binding.routing_key),
        "arguments": plain_table(binding.arguments),
    }
