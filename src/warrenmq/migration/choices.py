"""What the user has asked of a migration, besides where the brokers are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MigrationChoices:
    # The only one to migrate, if one is chosen.
    vhost: str | None
    # A handover deletes a definition on the old side, so it is never done unasked.
    hands_over_links: bool
    # Even with the password that everybody knows.
    adds_guest: bool
