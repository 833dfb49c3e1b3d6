"""The cluster's own users, as one link of a chain."""

from typing import cast

from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.principal import Credentials, Principal, rights_of_client
from warrenmq.core.catalog.access import Right
from warrenmq.server.auth.backend import Account, Backend, DeniedError, Question


class InternalBackend(Backend):
    def __init__(self, users: InternalUsers) -> None:
        self._users = users

    async def authenticate(self, name: str, password: bytes | None) -> Account:
        outcomes: list[object] = []
        self._users.authenticate(Credentials(name, password, ""), outcomes.append)
        if not isinstance(outcomes[0], Principal):
            raise DeniedError("invalid credentials")
        return InternalAccount(outcomes[0])

    async def authorize(self, name: str, password: bytes | None) -> Account:
        return await self.authenticate(name, None)


class InternalAccount(Account):
    def __init__(self, principal: Principal) -> None:
        super().__init__(principal.name, principal.tags)
        self.principal = principal

    def decide(self, question: Question) -> bool:
        kind, vhost, name, _, routing_key, _, client_id = question
        rights, right = self.principal.rights, cast(Right, question.right)
        if kind == "vhost":
            return rights.may_enter(vhost)
        if kind == "topic":
            key = routing_key.encode(errors="surrogateescape")
            if client_id:
                rights = rights_of_client(rights, vhost, name, client_id)
            return rights.may_use_topic(vhost, right, name, key)
        return rights.may_access(vhost, right, kind, name)
