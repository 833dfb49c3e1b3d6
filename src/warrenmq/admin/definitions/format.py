"""The definitions files of RabbitMQ 3.13 and 4.x. Fields that mean nothing here are passed over."""

from collections.abc import Iterator
from typing import Any, Final, Literal, get_args

from msgspec import (
    DecodeError,
    Raw,
    Struct,
    ValidationError,
    convert,
    defstruct,
    field,
    json,
    structs,
)

from warrenmq.admin.slices import in_slices
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.server.text_files import decode_text

# RabbitMQ writes some empty objects as `[]`, and older versions write tags as one string.
Object = dict[str, Any] | tuple[()] | None
Tags = list[str | int] | str | None


class UserEntry(Struct):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: Tags = None
    # From before there were tags.
    administrator: bool = False
    limits: Object = None


class VhostDetails(Struct, kw_only=True):
    description: str | tuple[()] | None = None
    tags: Tags = None
    default_queue_type: str | None = None
    protected_from_deletion: bool | None = None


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
    # WarrenMQ's own: the user whose rights its local URIs have.
    set_by: str = ""


class GlobalParameterEntry(Struct):
    name: str
    value: Any = None


class PolicyEntry(InVhost):
    name: str
    pattern: str
    definition: dict[str, Any]
    priority: int | float = 0
    apply_to: str = field(default="all", name="apply-to")


class QueueEntry(InVhost):
    name: str
    type: str | None = None
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = None
    # WarrenMQ's own: see `catalog.changed_arguments`.
    changed_arguments: Object = None
    former_arguments: Object = None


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
    routing_key: str | int = ""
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


# The same sections, with their entries still to be decoded.
_Sections = defstruct(
    "_Sections", [(name, list[Raw] | None, None) for name in Definitions.__struct_fields__]
)
_ENTRY_TYPES: Final = {
    section.name: get_args(section.type)[0] for section in structs.fields(Definitions)
}


def parse_definitions(content: bytes) -> Definitions:
    definitions = Definitions()
    for _ in _parse_into(definitions, content):
        pass
    return definitions


async def parse_definitions_in_slices(content: bytes) -> Definitions:
    """For a node that serves."""
    definitions = Definitions()
    async for _ in in_slices(_parse_into(definitions, content)):
        pass
    return definitions


def _parse_into(definitions: Definitions, content: bytes) -> Iterator[None]:
    try:
        text = decode_text(content).encode()
        yield
        names = json.decode(text, type=dict[str, Raw]).keys()
        yield
        sections = json.decode(text, type=_Sections)
        for name, kind in _ENTRY_TYPES.items():
            entries = getattr(definitions, name)
            for index, entry in enumerate(getattr(sections, name) or ()):
                if bytes(entry) != b"null":
                    entries.append(_decode_entry(kind, entry, f"$.{name}[{index}]"))
                yield
    except UnicodeError:
        raise PreconditionFailedError("the definitions are not UTF-8 or UTF-16 text") from None
    except (DecodeError, RecursionError) as error:
        raise PreconditionFailedError(f"the definitions cannot be read: {error}") from None
    if names and names.isdisjoint(Definitions.__struct_fields__):
        raise PreconditionFailedError("this is JSON, but has no users, vhosts, queues or the like")


def _decode_entry(kind: type[Struct], entry: Raw, path: str) -> Struct:
    """Tools write `null` for a field that they leave unset."""
    try:
        fields = json.decode(entry, type=dict[str, Any])
        given = {name: value for name, value in fields.items() if value is not None}
        return convert(given, kind, strict=False)
    except ValidationError as error:
        problem, _, inner_path = str(error).partition(" - at `$")
        raise ValidationError(f"{problem} - at `{path}{inner_path or '`'}") from None


def tags_of(tags: Tags | list[str]) -> tuple[str, ...]:
    return tuple(tags.replace(",", " ").split() if isinstance(tags, str) else map(str, tags or ()))
