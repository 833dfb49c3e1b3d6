"""The tests of a live migration, and of what a source leaves unsaid, on the real one."""

import pytest

from tests.migration.following import following
from tests.migration.migrating import INCOMPLETE, between, fill, migrate
from tests.migration.test_following import *  # noqa: F403
from tests.migration.test_kept_meaning import (
    check_quorum_queues_of_version_4,
    declare_quorum_queues,
    hold,
)
from tests.migration.test_links import *  # noqa: F403
from tests.support.messaging import numbered
from tests.support.metadata import channel_on


def test_messages_that_clients_hold_are_counted(source, target, vhost, old):
    cases = [(kind, how) for kind in ("classic", "quorum") for how in ("consumer", "get")]
    for kind, how in cases:
        fill(old, f"{kind}-{how}", numbered(30), {"x-queue-type": kind})
        hold(old, f"{kind}-{how}", 30, how)

    output = migrate(*between(source, target), "--vhost", vhost, status=INCOMPLETE)

    left = output.split("Left on the source:")[1]
    assert all(f"30 messages in queue '{kind}-{how}'" in left for kind, how in cases)


@pytest.mark.parametrize("is_live", [False, True])
def test_quorum_queues_keep_their_defaults(source, target, vhost, new, is_live):
    with channel_on(source, vhost) as old:
        declare_quorum_queues(source, vhost, old)
    if is_live:
        with following(source, target, vhost) as run:
            run.finish()
    else:
        migrate(*between(source, target), "--vhost", vhost)
    if source.version.startswith("4"):
        check_quorum_queues_of_version_4(new)
    else:
        assert new.basic_get("plain")[2] == b"1"
