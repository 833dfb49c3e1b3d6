"""The actions behind `warrenctl backup` and `restore`."""

from typing import Final

# By name, so that a node imports them only when one is called.
ACTION_PATHS: Final = (
    f"{__name__}.saving:plan_backup",
    f"{__name__}.saving:take_snapshots",
    f"{__name__}.saving:renew_snapshots",
    f"{__name__}.saving:read_snapshot",
    f"{__name__}.restoring:inspect_restore",
    f"{__name__}.restoring:prepare_restore",
    f"{__name__}.restoring:stage_body",
    f"{__name__}.restoring:restore_messages",
    f"{__name__}.streams:read_stream",
    f"{__name__}.streams:restore_chunks",
)
