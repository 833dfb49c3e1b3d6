"""Commands for the parameters that define bridges, and for where those run. From level 2 on."""

from typing import Final

from warrenmq.core.catalog.checks import require_open_vhost
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.records import BridgePlacement, Parameter, ShovelProgress
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.message.message import NAME_MAX_BYTES

SHOVEL: Final = "shovel"
# Every node reads a definition in one turn.
VALUE_MAX_BYTES: Final = 64 * 1024


class SetParameter(Command, frozen=True, tag="SetParameter"):
    parameter: Parameter

    def apply(self, draft: Draft) -> None:
        parameter = self.parameter
        require_open_vhost(draft.catalog, parameter.vhost)
        if not 0 < len(parameter.name.encode()) <= NAME_MAX_BYTES:
            raise PreconditionFailedError(
                f"a parameter's name must be 1 to {NAME_MAX_BYTES} bytes long"
            )
        if len(parameter.json) > VALUE_MAX_BYTES:
            raise PreconditionFailedError(
                f"a parameter's value may be {VALUE_MAX_BYTES} bytes at most"
            )
        draft.put(parameter)


class ClearParameter(Command, frozen=True, tag="ClearParameter"):
    vhost: str
    component: str
    name: str
    # Unless this is None, a parameter that has another value by now stays.
    json: bytes | None = None

    def apply(self, draft: Draft) -> None:
        parameter = draft.catalog.parameters.get(self.component, {}).get((self.vhost, self.name))
        if parameter is None:
            raise NotFoundError(f"no {self.component} '{self.name}' in vhost '{self.vhost}'")
        if self.json in (None, parameter.json):
            draft.delete(parameter)
            progress = draft.catalog.shovel_progress.get((self.vhost, self.name))
            if progress is not None and self.component == SHOVEL:
                draft.delete(progress)


class NoteProgress(Command, frozen=True, tag="NoteProgress"):
    """Does nothing if the shovel is gone, or a turn other than `follows` has come between."""

    progress: ShovelProgress
    follows: int

    def apply(self, draft: Draft) -> None:
        progress, catalog = self.progress, draft.catalog
        key = (progress.vhost, progress.name)
        old = catalog.shovel_progress.get(key)
        is_next = (0 if old is None else old.turn) in (self.follows, progress.turn)
        if is_next and key in catalog.parameters.get(SHOVEL, {}):
            require_open_vhost(catalog, progress.vhost)
            draft.put(progress)


class PlaceBridge(Command, frozen=True, tag="PlaceBridge"):
    """Does nothing unless the bridge is still on `old_node`. An empty name is no node."""

    kind: str
    vhost: str
    name: str
    old_node: str
    node: str

    def apply(self, draft: Draft) -> None:
        old = draft.catalog.bridge_placements.get((self.kind, self.vhost, self.name))
        if self.old_node != ("" if old is None else old.node):
            return
        if self.node:
            require_open_vhost(draft.catalog, self.vhost)
            draft.put(BridgePlacement(self.kind, self.vhost, self.name, self.node))
        elif old is not None:
            draft.delete(old)
