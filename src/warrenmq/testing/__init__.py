"""Real nodes for anyone's tests. What is exported here is public, and the submodules are not.

Every pytest run imports this by way of the plugin, so the rest is imported only when it is used.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from warrenmq.server.errors import NodeError
from warrenmq.testing.interface import Node, NoEtcdWarning

__all__ = ["NoEtcdWarning", "Node", "NodeError", "temporary_cluster", "temporary_node"]


@contextmanager
def temporary_node(*, config: str = "", plugins: Sequence[str] = ()) -> Iterator[Node]:
    """A new node, of which nothing is left afterwards. `config` is the text of a rabbitmq.conf."""
    with temporary_cluster(1, config=config, plugins=plugins) as (node,):
        yield node


@contextmanager
def temporary_cluster(
    size: int = 3, *, config: str = "", plugins: Sequence[str] = ()
) -> Iterator[list[Node]]:
    """A new cluster of disc nodes, of which nothing is left afterwards.

    If it needs etcd and there is none, all but the first are RAM nodes, with a `NoEtcdWarning`.
    """
    from warrenmq.testing.disposable import disposable_cluster, kinds_for

    with disposable_cluster(kinds_for(size), config, plugins) as cluster:
        yield list(cluster)
