"""The parameters `federation-upstream` and `federation-upstream-set`, and what policies pick."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Annotated, Any, Final, Literal, TypeVar

from msgspec import Meta, Struct, ValidationError, convert, json
from msgspec.structs import replace

from warrenmq.bridges.rights import OPERATOR
from warrenmq.bridges.uris import BridgeUri, parse_uris
from warrenmq.core.catalog.arguments import EXPIRY_MAX_MS
from warrenmq.core.catalog.patterns import compile_pattern
from warrenmq.core.catalog.records import Parameter
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.message import NAME_MAX_BYTES

UPSTREAM: Final = "federation-upstream"
UPSTREAM_SET: Final = "federation-upstream-set"
# The set that has every upstream of the vhost.
_ALL: Final = "all"
# Each entry makes a link, with a connection, for everything that the policy matches.
SET_ENTRIES_MAX: Final = 1_000


class UpstreamOptions(
    Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True
):
    """The keys that an upstream has, and that an entry of a set may override."""

    # Upstream. Empty for the name that it has here.
    exchange: str = ""
    queue: str = ""
    consumer_tag: str = ""
    prefetch_count: Annotated[int, Meta(ge=0, le=65_535)] = 1_000
    reconnect_delay: Annotated[float, Meta(ge=0, le=86_400)] = 5
    ack_mode: Literal["on-confirm", "on-publish", "no-ack"] = "on-confirm"
    trust_user_id: bool = False
    # A binding carries it in 16 bits.
    max_hops: Annotated[int, Meta(ge=0, le=32_767)] = 1
    # These four are about the queue that an exchange's link declares upstream.
    expires: Annotated[int, Meta(ge=1, le=EXPIRY_MAX_MS)] | None = None
    message_ttl: Annotated[int, Meta(ge=0, le=EXPIRY_MAX_MS)] | None = None
    queue_type: Literal["classic", "quorum"] = "classic"
    resource_cleanup_mode: Literal["default", "never"] = "default"
    # These three change nothing here.
    bind_nowait: bool = False
    channel_use_mode: Literal["multiple", "single"] = "multiple"
    ha_policy: str = ""

    def __post_init__(self) -> None:
        names = {"exchange": self.exchange, "queue": self.queue, "consumer-tag": self.consumer_tag}
        for key, name in names.items():
            if len(name.encode()) > NAME_MAX_BYTES:
                raise ValueError(f"{key} is longer than {NAME_MAX_BYTES} bytes")


class _UpstreamValue(UpstreamOptions, frozen=True, kw_only=True):
    uri: str | list[str]


class _SetEntry(UpstreamOptions, frozen=True, kw_only=True):
    upstream: str


_Value = TypeVar("_Value")


class Upstream(Struct, frozen=True):
    """Where one link takes its messages from, and how."""

    name: str
    uris: tuple[BridgeUri, ...]
    # Who set it, and so whose rights a local URI has.
    user: str
    options: UpstreamOptions
    # Who set the set that names another exchange or queue for it.
    redirected_by: str = OPERATOR


class SetMember(Struct, frozen=True):
    """One entry of a set."""

    upstream: str
    # By the names of the fields of `UpstreamOptions`.
    overrides: dict[str, Any]
    user: str

    def applied_to(self, upstream: Upstream) -> Upstream:
        options = replace(upstream.options, **self.overrides)
        is_redirected = not self.overrides.keys().isdisjoint(("exchange", "queue"))
        return replace(
            upstream, options=options, redirected_by=self.user if is_redirected else OPERATOR
        )


def read_upstream(parameter: Parameter) -> Upstream:
    value = json.decode(parameter.json)
    uris = parse_uris(_converted(parameter, value, _UpstreamValue).uri, parameter.vhost)
    del value["uri"]
    return Upstream(parameter.name, uris, parameter.user, convert(value, UpstreamOptions))


def read_set(parameter: Parameter) -> list[SetMember]:
    value = json.decode(parameter.json)
    entries = _converted(parameter, value, list[_SetEntry])
    if len(entries) > SET_ENTRIES_MAX:
        raise _invalid(parameter, f"it has more than {SET_ENTRIES_MAX} entries")
    if parameter.name == _ALL:
        raise _invalid(parameter, "that name always stands for every upstream")
    fields = [[key.replace("-", "_") for key in given if key != "upstream"] for given in value]
    return [
        SetMember(entry.upstream, {key: getattr(entry, key) for key in overridden}, parameter.user)
        for entry, overridden in zip(entries, fields, strict=True)
    ]


class VhostUpstreams:
    """One vhost's upstreams and sets."""

    def __init__(self) -> None:
        self._upstreams: dict[str, Upstream] = {}
        self._sets: dict[str, list[SetMember]] = {}

    def is_empty(self) -> bool:
        return not (self._upstreams or self._sets)

    def add(self, parameter: Parameter) -> None:
        if parameter.component == UPSTREAM:
            self._upstreams[parameter.name] = read_upstream(parameter)
        else:
            self._sets[parameter.name] = read_set(parameter)

    def remove(self, parameter: Parameter) -> None:
        table = self._upstreams if parameter.component == UPSTREAM else self._sets
        table.pop(parameter.name, None)

    def named_by(self, policy: dict[str, Any]) -> list[Upstream]:
        """A name that stands for nothing is passed over, as it may be defined later."""
        upstreams = self._upstreams
        if (name := policy.get(UPSTREAM)) is not None:
            return [upstreams[name]] if name in upstreams else []
        if (text := policy.get("federation-upstream-pattern")) is not None:
            pattern = compile_pattern(text)
            return [upstream for upstream in upstreams.values() if pattern.matches(upstream.name)]
        if policy.get(UPSTREAM_SET) == _ALL:
            return list(upstreams.values())
        if UPSTREAM_SET not in policy:
            return []
        return [
            member.applied_to(upstreams[member.upstream])
            for member in self._sets.get(policy[UPSTREAM_SET], ())
            if member.upstream in upstreams
        ]


def _converted(parameter: Parameter, value: Any, shape: type[_Value]) -> _Value:
    try:
        return convert(value, shape)
    except ValidationError as error:
        raise _invalid(parameter, str(error)) from None


def _invalid(parameter: Parameter, problem: str) -> PreconditionFailedError:
    return PreconditionFailedError(
        f"Validation failed\n\n{parameter.component} '{parameter.name}': {problem}"
    )
