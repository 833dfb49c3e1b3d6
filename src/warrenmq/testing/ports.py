"""Ports that no other test run on this machine will pick."""

import random
import socket
from contextlib import ExitStack
from typing import Final

from warrenmq.server.config.port_offsets import (
    ETCD_PORT_OFFSET,
    cluster_port_for,
    management_port_for,
)
from warrenmq.server.errors import NodeError
from warrenmq.server.process import LOOPBACK

# A node's ports all stay below those of outgoing connections, which could take a stopped node's.
# Every other hundred is left out, so that one node's etcd port is not another's cluster port.
_CANDIDATES: Final = tuple(port for port in range(10_000, 12_600) if port // 100 % 2 == 0)

_held_until_exit = ExitStack()


def reserve_port(holder: ExitStack, cores: int = 1) -> int:
    """A free port for a node, reserved until `holder` closes, whether the node runs or not.

    The reservation is a UDP socket on the same number: it is seen by every process, leaves the TCP
    port free, and cannot outlive its owner. Each further core takes the next number, for the sake
    of its cluster port.
    """
    for port in random.SystemRandom().sample(_CANDIDATES, len(_CANDIDATES)):
        if port % 100 + cores > 100:
            continue
        with ExitStack() as attempt:
            try:
                for number in range(port, port + cores):
                    reservation = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    reservation.bind((LOOPBACK, number))
                for each in _ports_of_node(port, cores):
                    with socket.socket() as probe:
                        # As a node does. Else each port would be lost for a minute after a test.
                        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                        probe.bind((LOOPBACK, each))
            except OSError:
                continue
            holder.push(attempt.pop_all())
            return port
    raise NodeError("no port is free for a test node")


def free_port() -> int:
    """A free port, reserved for as long as this process runs."""
    return reserve_port(_held_until_exit)


def _ports_of_node(amqp_port: int, cores: int) -> tuple[int, ...]:
    cluster_port = cluster_port_for(amqp_port)
    of_cores = range(cluster_port, cluster_port + cores)
    return amqp_port, management_port_for(amqp_port), *of_cores, cluster_port + ETCD_PORT_OFFSET
