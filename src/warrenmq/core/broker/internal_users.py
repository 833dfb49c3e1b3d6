"""The internal authentication backend: the users and permissions in the catalog."""

from typing import final

from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Credentials, LoginCallback, Principal
from warrenmq.core.catalog.access import Access, Right
from warrenmq.core.catalog.records import User
from warrenmq.core.catalog.state import Catalog, Change


@final
class InternalUsers:
    """An `Authenticator` that answers at once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._access = Access(catalog)
        # One for each user, so that the user's connections share their cached routes.
        self._principals: dict[str, Principal] = {}
        catalog.watch(self._catalog_changed)

    def authenticate(self, credentials: Credentials, done: LoginCallback) -> None:
        name, password = credentials.name, credentials.password
        is_proved = password is None or self._access.authenticate(name, password) is not None
        principal = self.principal(name) if is_proved else None
        done(principal or LoginRefusedError(f"user '{name}' - invalid credentials"))

    def renew(self, principal: Principal, secret: bytes, done: LoginCallback) -> None:
        self.authenticate(Credentials(principal.name, secret, ""), done)

    def principal(self, name: str) -> Principal | None:
        """For a user who has been identified in another way."""
        user = self._catalog.users.get(name)
        if user is not None and name not in self._principals:
            self._principals[name] = Principal(name, user.tags, _UserRights(self._access, name))
        return self._principals.get(name)

    def owns(self, principal: Principal) -> bool:
        """Another backend's user may have the same name as one of these."""
        return self._principals.get(principal.name) is principal

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(old, User) and old.name in self._principals:
                self._principals[old.name].tags = new.tags if isinstance(new, User) else ()
                if new is None:
                    del self._principals[old.name]


@final
class _UserRights:
    """`Rights` that follow the catalog, so a change of permissions reaches open connections."""

    def __init__(self, access: Access, user: str, client_id: str = "") -> None:
        self._access = access
        self._user = user
        self._client_id = client_id

    def for_client(self, vhost: str, exchange: str, client_id: str) -> "_UserRights":
        if not self._access.names_client(self._user, vhost, exchange):
            return self
        return _UserRights(self._access, self._user, client_id)

    def may_enter(self, vhost: str) -> bool:
        return self._access.may_enter(self._user, vhost)

    def may_access(self, vhost: str, right: Right, kind: str, name: str) -> bool:
        return self._access.permits(self._user, vhost, right, name)

    def may_use_topic(self, vhost: str, right: Right, exchange: str, routing_key: bytes) -> bool:
        return self._access.permits_topic(
            self._user, vhost, right, exchange, routing_key, self._client_id
        )
