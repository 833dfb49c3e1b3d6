"""Commands for limits, global parameters and the cluster's name."""

from typing import Any, Final

from msgspec.structs import replace

from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.commands.users import require_user
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import GlobalParameter, User, Vhost
from warrenmq.core.errors import NotFoundError, PreconditionFailedError

VHOST_LIMITS: Final = {"max-connections": "max_connections", "max-queues": "max_queues"}
USER_LIMITS: Final = {"max-connections": "max_connections", "max-channels": "max_channels"}
# As in RabbitMQ, any negative value lifts a limit, and is listed as it was given. Release 0.1.0
# would enforce one that is stored, so below level 2 it clears the limit instead.
NO_LIMIT: Final = -1


def limits_of(subject: Vhost | User) -> dict[str, int]:
    """The limits that are set, by their public names."""
    names = VHOST_LIMITS if isinstance(subject, Vhost) else USER_LIMITS
    values = {name: getattr(subject, field) for name, field in names.items()}
    return {name: value for name, value in values.items() if value is not None}


class SetVhostLimits(Command, frozen=True, tag="SetVhostLimits"):
    """Limits that are not named stay as they are."""

    vhost: str
    limits: dict[str, Any]
    # Those of them that are cleared. Their value is `NO_LIMIT`, which is how 0.1.0 clears one.
    cleared: tuple[str, ...] = ()

    def apply(self, draft: Draft) -> None:
        vhost = require_vhost(draft.catalog, self.vhost)
        draft.put(replace(vhost, **_fields(draft, self, VHOST_LIMITS)))


class SetUserLimits(Command, frozen=True, tag="SetUserLimits"):
    """Limits that are not named stay as they are."""

    user: str
    limits: dict[str, Any]
    cleared: tuple[str, ...] = ()

    def apply(self, draft: Draft) -> None:
        user = require_user(draft.catalog, self.user)
        draft.put(replace(user, **_fields(draft, self, USER_LIMITS)))


class SetGlobalParameter(Command, frozen=True, tag="SetGlobalParameter"):
    parameter: GlobalParameter

    def apply(self, draft: Draft) -> None:
        if not self.parameter.name:
            raise PreconditionFailedError("a global parameter needs a name")
        draft.put(self.parameter)


class ClearGlobalParameter(Command, frozen=True, tag="ClearGlobalParameter"):
    name: str

    def apply(self, draft: Draft) -> None:
        parameter = draft.catalog.global_parameters.get(self.name)
        if parameter is None:
            raise NotFoundError(f"Global parameter '{self.name}' does not exist")
        draft.delete(parameter)


class SetClusterName(Command, frozen=True, tag="SetClusterName"):
    name: str

    def apply(self, draft: Draft) -> None:
        if not 0 < len(self.name.encode()) <= 255:
            raise PreconditionFailedError("the cluster's name must be 1 to 255 bytes long")
        if draft.catalog.cluster is None:
            raise NotFoundError("there is no cluster yet")
        draft.put(replace(draft.catalog.cluster, name=self.name))


def _fields(
    draft: Draft, command: SetVhostLimits | SetUserLimits, names: dict[str, str]
) -> dict[str, Any]:
    fields = {}
    for name, value in command.limits.items():
        if name not in names:
            raise PreconditionFailedError(f"'{name}' is not a limit: use {' or '.join(names)}")
        if type(value) is not int:
            raise PreconditionFailedError(f"{name} must be an integer, not {value!r}")
        is_cleared = name in command.cleared or (value < 0 and draft.catalog.level < LEVEL_0_2)
        fields[names[name]] = None if is_cleared else value
    return fields
