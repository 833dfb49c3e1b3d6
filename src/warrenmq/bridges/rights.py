"""Whose rights a local end has: those of the user who defined its bridge, as they are now."""

# Interpreted: it is not on a message's path.

import asyncio
from typing import Final

from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import RefusedError
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.operator import operator_principal
from warrenmq.core.broker.principal import Credentials, Principal
from warrenmq.core.catalog.actors import INTERNAL

# In place of a user's name: whoever runs warrenctl, or imports definitions.
OPERATOR: Final = ""


async def principal_for(
    broker: Broker, users: InternalUsers, uri: BridgeUri, owner: str
) -> Principal:
    """A URI may name another user, but only the operator's may leave out that user's password."""
    if owner != OPERATOR and owner not in broker.catalog.users:
        raise RefusedError(f"user '{owner}', who defined this bridge, does not exist")
    if uri.user and uri.password is not None:
        credentials = Credentials(uri.user, uri.password.encode(), "")
        return await _log_in(broker, credentials, is_loopback=owner == OPERATOR)
    name = uri.user or owner
    if name == OPERATOR:
        return operator_principal(INTERNAL.user)
    if owner not in (OPERATOR, name):
        raise RefusedError(f"user '{owner}' may not act as '{name}' without that user's password")
    principal = users.principal(name)
    if principal is None:
        raise RefusedError(f"user '{name}' does not exist")
    return principal


async def _log_in(broker: Broker, credentials: Credentials, is_loopback: bool) -> Principal:
    answer: asyncio.Future[Principal | LoginRefusedError]
    answer = asyncio.get_running_loop().create_future()
    broker.log_in(
        credentials, is_loopback, lambda it: None if answer.done() else answer.set_result(it)
    )
    principal = await answer
    if isinstance(principal, LoginRefusedError):
        raise RefusedError(f"the login of user '{credentials.name}' is refused")
    return principal
