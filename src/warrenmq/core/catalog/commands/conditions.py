"""Changes that are made only if a record is still as its editor saw it."""

from hashlib import blake2b
from typing import Final

from msgspec import Struct, msgpack

from warrenmq.core.catalog.draft import Command, Draft, decode_command
from warrenmq.core.catalog.errors import ConflictError
from warrenmq.core.catalog.state import Catalog

# Stands for every version, but not for absence.
ANY_VERSION: Final = "*"


class Subject(Struct, frozen=True):
    """A record, or one field of it, which need not exist."""

    # For errors, as in "user 'ada'".
    title: str
    identity: tuple[str | bool, ...]
    field: str = ""

    def version_in(self, catalog: Catalog) -> str | None:
        """A digest of the content, so it is the same on every node. None if there is none."""
        record = catalog.find(self.identity)
        content = getattr(record, self.field, None) if self.field else record
        if content is None:
            return None
        encoded = msgpack.encode(content, order="deterministic")
        return blake2b(encoded, digest_size=16).hexdigest()


class Condition(Struct, frozen=True):
    """The subject has one of the versions in `one_of`, if that is given, and none in `none_of`."""

    subject: Subject
    one_of: tuple[str, ...] | None = None
    none_of: tuple[str, ...] = ()

    def check(self, catalog: Catalog) -> None:
        version, title = self.subject.version_in(catalog), self.subject.title
        if version is None:
            if self.one_of is not None:
                raise ConflictError(f"{title} has been deleted since it was read")
        elif self.one_of is not None and {version, ANY_VERSION}.isdisjoint(self.one_of):
            raise ConflictError(f"{title} has been changed since it was read")
        elif not {version, ANY_VERSION}.isdisjoint(self.none_of):
            raise ConflictError(f"{title} exists already")


class Conditional(Command, frozen=True, tag="Conditional"):
    """An encoded command, which is run only if the condition holds. Needs feature level 2."""

    condition: Condition
    command: bytes

    def apply(self, draft: Draft) -> None:
        self.condition.check(draft.catalog)
        decode_command(self.command).apply(draft)
