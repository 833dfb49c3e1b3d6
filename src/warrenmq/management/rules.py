"""Authorisation rules by user tag. A route cannot be declared without one."""

from dataclasses import dataclass
from typing import Final

from warrenmq.core.catalog.records import User
from warrenmq.core.catalog.state import Catalog
from warrenmq.management.errors import not_permitted


@dataclass(frozen=True)
class Rule:
    # The user needs one of these tags.
    tags: tuple[str, ...]
    refusal: str
    # These tags reach into every virtual host. Other users need permissions in it.
    everywhere: tuple[str, ...] = ("administrator",)

    def admits(self, user: User) -> bool:
        return any(tag in user.tags for tag in self.tags)

    def reaches(self, catalog: Catalog, user: User, vhost: str) -> bool:
        has_permissions = (vhost, user.name) in catalog.permissions
        return has_permissions or any(tag in user.tags for tag in self.everywhere)

    def enforce(self, catalog: Catalog, user: User, vhost: str | None) -> None:
        if not self.admits(user):
            raise not_permitted(self.refusal)
        if vhost is not None and vhost in catalog.vhosts and not self.reaches(catalog, user, vhost):
            raise not_permitted("User not authorised to access virtual host")


ADMINISTRATOR: Final = Rule(("administrator",), "Not administrator user")
MONITORING: Final = Rule(("administrator", "monitoring"), "Not monitor user")
POLICYMAKER: Final = Rule(("administrator", "policymaker"), "User not authorised to access object")
MANAGEMENT: Final = Rule(
    ("administrator", "monitoring", "policymaker", "management"), "Not management user"
)
# For connections and totals, which those who monitor see in every virtual host.
WATCHING: Final = Rule(MANAGEMENT.tags, MANAGEMENT.refusal, everywhere=MONITORING.tags)
