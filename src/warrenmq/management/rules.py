"""Authorisation rules by user tag. A route cannot be declared without one."""

from dataclasses import dataclass
from typing import Final

from warrenmq.core.broker.principal import Principal
from warrenmq.core.catalog.state import Catalog
from warrenmq.management.errors import not_permitted


@dataclass(frozen=True)
class Rule:
    # The user needs one of these tags.
    tags: tuple[str, ...]
    refusal: str
    # These tags reach into every virtual host. Other users need permissions in it.
    everywhere: tuple[str, ...] = ("administrator",)

    def admits(self, user: Principal) -> bool:
        return any(tag in user.tags for tag in self.tags)

    def reaches(self, user: Principal, vhost: str) -> bool:
        """May raise `AnswerPending`, as may `enforce`."""
        return any(tag in user.tags for tag in self.everywhere) or user.rights.may_enter(vhost)

    def require(self, user: Principal) -> None:
        if not self.admits(user):
            raise not_permitted(self.refusal)

    def enforce(self, catalog: Catalog, user: Principal, vhost: str | None) -> None:
        self.require(user)
        if vhost is not None and vhost in catalog.vhosts and not self.reaches(user, vhost):
            raise not_permitted("User not authorised to access virtual host")


ADMINISTRATOR: Final = Rule(("administrator",), "Not administrator user")
MONITORING: Final = Rule(("administrator", "monitoring"), "Not monitor user")
POLICYMAKER: Final = Rule(("administrator", "policymaker"), "User not authorised to access object")
MANAGEMENT: Final = Rule(
    ("administrator", "monitoring", "policymaker", "management"), "Not management user"
)
# For connections and totals, which those who monitor see in every virtual host.
WATCHING: Final = Rule(MANAGEMENT.tags, MANAGEMENT.refusal, everywhere=MONITORING.tags)
