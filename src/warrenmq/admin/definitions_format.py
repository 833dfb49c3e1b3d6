"""The definitions files of RabbitMQ 3.13 and 4.x. Fields that mean nothing here are passed over."""

from typing import Any, Literal

from msgspec import DecodeError, Raw, Struct, field, json

from warrenmq.errors import PreconditionFailedError
from warrenmq.links.text_files import decode_text

# RabbitMQ writes some empty objects as `[]`, and older versions write tags as one string.
Object = dict[str, Any] | tuple[()] | None
Tags = list[str] | str | None


class UserEntry(Struct):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: Tags = None
    limits: Object = None


class VhostDetails(Struct, kw_only=True):
    description: str | None = None
    tags: Tags = None
    default_queue_type: str | None = None


class VhostEntry(VhostDetails):
    name: str
    metadata: VhostDetails | None = None


class InVhost(Struct, kw_only=True):
    # Absent from the export of a single vhost.
    vhost: str | None = None


class PermissionEntry(InVhost):
    user: str
    configure: str
    write: str
    read: str


class TopicPermissionEntry(InVhost):
    user: str
    exchange: str
    write: str
    read: str


class ParameterEntry(InVhost):
    component: str
    name: str
    value: Any


class GlobalParameterEntry(Struct):
    name: str
    value: Any


class PolicyEntry(InVhost):
    name: str
    pattern: str
    definition: dict[str, Any]
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")


class QueueEntry(InVhost):
    name: str
    type: str | None = None
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = None


class ExchangeEntry(InVhost):
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Object = None


class BindingEntry(InVhost):
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    routing_key: str = ""
    arguments: Object = None


class Definitions(Struct):
    users: list[UserEntry] = []
    vhosts: list[VhostEntry] = []
    permissions: list[PermissionEntry] = []
    topic_permissions: list[TopicPermissionEntry] = []
    global_parameters: list[GlobalParameterEntry] = []
    parameters: list[ParameterEntry] = []
    policies: list[PolicyEntry] = []
    exchanges: list[ExchangeEntry] = []
    queues: list[QueueEntry] = []
    bindings: list[BindingEntry] = []


def parse_definitions(content: bytes) -> Definitions:
    try:
        text = decode_text(content).encode()
        sections = json.decode(text, type=dict[str, Raw]).keys()
        definitions = json.decode(text, type=Definitions, strict=False)
    except UnicodeError:
        raise PreconditionFailedError("the definitions are not UTF-8 or UTF-16 text") from None
    except (DecodeError, RecursionError) as error:
        raise PreconditionFailedError(f"the definitions cannot be read: {error}") from None
    if sections and sections.isdisjoint(Definitions.__struct_fields__):
        raise PreconditionFailedError("this is JSON, but has no users, vhosts, queues or the like")
    return definitions


def tags_of(tags: Tags) -> tuple[str, ...]:
    return tuple(tags.replace(",", " ").split() if isinstance(tags, str) else tags or ())
