"""The command that changes a live queue's arguments."""

from warrenmq.core.catalog.changed_arguments import with_changes
from warrenmq.core.catalog.checks import require_open_vhost, require_queue
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError


class ChangeQueueArguments(Command, frozen=True, tag="ChangeQueueArguments"):
    """Needs feature level 2."""

    vhost: str
    name: str
    # A field table, in which a void takes an argument away.
    changes: bytes
    # Whether earlier changes are undone first.
    reset: bool = False
    # For an import: the queue's `former_arguments`.
    former: bytes = b""

    def apply(self, draft: Draft) -> None:
        draft.put(self.changed_queue(draft.catalog))

    def changed_queue(self, catalog: Catalog) -> Queue:
        if catalog.level < LEVEL_0_2:
            raise PreconditionFailedError(f"changing a queue's arguments needs {NEEDS_UPGRADE}")
        require_open_vhost(catalog, self.vhost)
        queue = require_queue(catalog, self.vhost, self.name)
        return with_changes(queue, self.changes, self.reset, self.former)
