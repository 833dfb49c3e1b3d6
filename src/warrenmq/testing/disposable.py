"""Clusters that leave nothing behind."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from warrenmq.testing.interface import NoEtcdWarning
from warrenmq.testing.logs import log_tails
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.sandbox import sandbox

# Fewer disc nodes keep their catalog in SQLite.
_SIZE_THAT_NEEDS_ETCD: Final = 3


@contextmanager
def disposable_cluster(
    kinds: int | Sequence[str], config: str = "", plugins: Sequence[str] = ()
) -> Iterator[LocalCluster]:
    """An exception on its way out is given the nodes' logs, since their files are about to go."""
    with sandbox() as (folder, process_group):
        cluster = LocalCluster(folder, kinds, config, process_group, plugins)
        # A node that is killed as it starts may have temporary files of its own.
        cluster.environment["TMPDIR"] = str(folder)
        try:
            cluster.start()
            yield cluster
        except Exception as error:
            for title, text in log_tails(cluster):
                error.add_note(f"\n{title}:\n{text}")
            raise
        finally:
            cluster.discard()


def kinds_for(size: int) -> list[str]:
    """Disc nodes, as far as this machine allows."""
    if size < 1:
        raise ValueError(f"a cluster needs at least one node, not {size}")
    if size < _SIZE_THAT_NEEDS_ETCD:
        return ["disc"] * size
    # These take longer to import than all else here, and a lone node does without them.
    from warrenmq.server.stores.etcd.program import find_etcd

    if find_etcd():
        return ["disc"] * size
    from warrenmq.core.members.commands import INSTALL_ETCD

    warnings.warn(
        f"etcd was not found, so this WarrenMQ cluster is one disc node (the first) and {size - 1} "
        "RAM nodes. While the disc node is down there is no failover, and nothing new can be "
        f"declared. For a cluster that survives the loss of any node, {INSTALL_ETCD}.",
        NoEtcdWarning,
        stacklevel=2,
    )
    return ["disc"] + ["ram"] * (size - 1)
