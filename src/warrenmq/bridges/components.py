"""The components of the parameters that define bridges, and the module that knows each."""

# Interpreted: it is not on a message's path.

from importlib import import_module
from typing import TYPE_CHECKING, Final, Protocol, cast

from warrenmq.core.catalog.records import Parameter

if TYPE_CHECKING:
    from warrenmq.bridges.service import BridgeService
    from warrenmq.bridges.uris import BridgeUri

# A module is imported only once its component is used.
COMPONENTS: Final = {
    "shovel": "warrenmq.bridges.shovels.provider",
    "federation-upstream": "warrenmq.bridges.federation.provider",
    "federation-upstream-set": "warrenmq.bridges.federation.provider",
}


class BridgeProvider(Protocol):
    def check(self, parameter: Parameter) -> "list[BridgeUri]":
        """Raises `PreconditionFailedError`, or returns the URIs that it names."""

    def provide(self, service: "BridgeService") -> None:
        """Tell `service` which bridges the catalog asks for, now and whenever that changes."""


def provider_of(component: str) -> BridgeProvider:
    return cast(BridgeProvider, import_module(COMPONENTS[component]))
