"""The ports that follow from a node's AMQP port. Cheap to import, for those who start nodes."""

from typing import Final

ETCD_PORT_OFFSET: Final = 100
PORT_MAX: Final = 65_535
# `warrenmq cluster` numbers its nodes in it, from 1, so that their plugins' ports differ.
NODE_NUMBER_VARIABLE: Final = "WARRENMQ_LOCAL_NODE_NUMBER"


def management_port_for(amqp_port: int) -> int:
    return _offset(amqp_port, 10_000, PORT_MAX)


def prometheus_port_for(amqp_port: int) -> int:
    return _offset(amqp_port, 10_020, PORT_MAX)


def cluster_port_for(amqp_port: int) -> int:
    return _offset(amqp_port, 20_000, PORT_MAX - ETCD_PORT_OFFSET)


def _offset(port: int, offset: int, highest: int) -> int:
    return port + offset if port + offset <= highest else port - offset
