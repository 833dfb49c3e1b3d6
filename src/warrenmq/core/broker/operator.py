"""Whoever runs warrenctl, as the user of a `VhostSession`."""

# Interpreted: it is on no message's path.

from warrenmq.core.broker.principal import Principal
from warrenmq.core.catalog.access import Right


class _AllRights:
    def may_enter(self, vhost: str) -> bool:
        return True

    def may_access(self, vhost: str, right: Right, kind: str, name: str) -> bool:
        return True

    def may_use_topic(self, vhost: str, right: Right, exchange: str, routing_key: bytes) -> bool:
        return True


def operator_principal(name: str) -> Principal:
    return Principal(name, ("impersonator",), _AllRights())
