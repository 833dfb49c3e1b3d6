"""Commands that change users and their permissions."""

from msgspec.structs import replace

from warrenmq.core.catalog.checks import require_open_vhost, with_checked_patterns
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.errors import NoSuchUserError
from warrenmq.core.catalog.passwords import DEFAULT_ALGORITHM, check_hash
from warrenmq.core.catalog.records import Permission, TopicPermission, User
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import AlreadyExistsError, PreconditionFailedError


def require_user(catalog: Catalog, name: str) -> User:
    user = catalog.users.get(name)
    if user is None:
        raise NoSuchUserError(f'User "{name}" does not exist')
    return user


class AddUser(Command, frozen=True, tag="AddUser"):
    user: User

    def apply(self, draft: Draft) -> None:
        if not self.user.name:
            raise PreconditionFailedError("a user's name cannot be empty")
        check_hash(self.user.password_hash, self.user.hashing_algorithm)
        current = draft.catalog.users.get(self.user.name)
        # The salt is random, so an equal hash means that this very command was sent again.
        if current is not None and not (current == self.user and current.password_hash):
            raise AlreadyExistsError(f'User "{self.user.name}" already exists')
        draft.put(self.user)


class PutUser(Command, frozen=True, tag="PutUser"):
    """Add a user, or update one. Without a hash, the password stays as it is."""

    name: str
    tags: tuple[str, ...]
    password_hash: str | None
    hashing_algorithm: str = DEFAULT_ALGORITHM

    def apply(self, draft: Draft) -> None:
        if self.name not in draft.catalog.users:
            AddUser(User(self.name, "")).apply(draft)
        SetUserTags(self.name, self.tags).apply(draft)
        if self.password_hash is not None:
            ChangePassword(self.name, self.password_hash, self.hashing_algorithm).apply(draft)


class DeleteUser(Command, frozen=True, tag="DeleteUser"):
    name: str

    def apply(self, draft: Draft) -> None:
        for grant in self._grants(draft.catalog):
            draft.require_room()
            draft.delete(grant)
        if user := draft.catalog.users.get(self.name):
            draft.delete(user)

    def dependents(self, catalog: Catalog) -> int:
        return len(self._grants(catalog))

    def _grants(self, catalog: Catalog) -> list[Permission | TopicPermission]:
        """Topic permissions only restrict, so they go after the others."""
        tables = (catalog.permissions.values(), catalog.topic_permissions.values())
        return [grant for grants in tables for grant in grants if grant.user == self.name]


class ChangePassword(Command, frozen=True, tag="ChangePassword"):
    """An empty hash leaves the user without a password."""

    name: str
    password_hash: str
    hashing_algorithm: str = DEFAULT_ALGORITHM

    def apply(self, draft: Draft) -> None:
        user = require_user(draft.catalog, self.name)
        check_hash(self.password_hash, self.hashing_algorithm)
        draft.put(
            replace(
                user, password_hash=self.password_hash, hashing_algorithm=self.hashing_algorithm
            )
        )


class SetUserTags(Command, frozen=True, tag="SetUserTags"):
    name: str
    tags: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        draft.put(replace(require_user(draft.catalog, self.name), tags=self.tags))


class SetPermission(Command, frozen=True, tag="SetPermission"):
    permission: Permission

    def apply(self, draft: Draft) -> None:
        permission = self.permission
        _require_both(draft.catalog, permission.vhost, permission.user)
        draft.put(with_checked_patterns(draft.catalog, permission))


class ClearPermission(Command, frozen=True, tag="ClearPermission"):
    vhost: str
    user: str

    def apply(self, draft: Draft) -> None:
        _require_both(draft.catalog, self.vhost, self.user)
        if permission := draft.catalog.permissions.get((self.vhost, self.user)):
            draft.delete(permission)


class SetTopicPermission(Command, frozen=True, tag="SetTopicPermission"):
    permission: TopicPermission

    def apply(self, draft: Draft) -> None:
        _require_both(draft.catalog, self.permission.vhost, self.permission.user)
        draft.put(with_checked_patterns(draft.catalog, self.permission))


class ClearTopicPermissions(Command, frozen=True, tag="ClearTopicPermissions"):
    vhost: str
    user: str
    # None for every exchange.
    exchange: str | None = None

    def apply(self, draft: Draft) -> None:
        _require_both(draft.catalog, self.vhost, self.user)
        for grant in self._grants(draft.catalog):
            draft.require_room()
            draft.delete(grant)

    def dependents(self, catalog: Catalog) -> int:
        return len(self._grants(catalog))

    def _grants(self, catalog: Catalog) -> list[TopicPermission]:
        return [
            grant
            for (vhost, user, exchange), grant in catalog.topic_permissions.items()
            if user == self.user and vhost == self.vhost and self.exchange in (None, exchange)
        ]


def _require_both(catalog: Catalog, vhost: str, user: str) -> None:
    require_user(catalog, user)
    require_open_vhost(catalog, vhost)
