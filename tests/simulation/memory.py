"""Promise 5, for memory: whatever its clients and peers do, each of a node's buffers is bounded."""

from collections import Counter

MIB = 1024 * 1024
# Each limit may be passed by the message that reaches it. No simulated one is larger than this.
MESSAGE_MAX_BYTES = 320_000
# The figures are those of docs/using/limits.md. A queue's window, and frames held behind a method:
_UNCONFIRMED_MAX_BYTES = 4 * MIB + MIB + 2 * MESSAGE_MAX_BYTES
_IN_FLIGHT_MAX_BYTES = MIB + MESSAGE_MAX_BYTES
# What a turn may gather for a socket before it has tried to write any of it.
_TURN_MAX_BYTES = 2 * MIB + MESSAGE_MAX_BYTES
_LAG_MAX_BYTES = 32 * MIB


def check_memory(world, connections):
    """Call between events, with the AMQP connections."""
    for node in world.nodes.values():
        if node.is_running:
            _check_node(world, node)
    for connection in connections:
        if connection.node.is_running and connection.socket.is_open:
            _check_connection(connection)


def _check_node(world, node):
    held = sum(log.messages.weight for log in node.storage.logs.values())
    assert held <= world.memory_bytes, f"the logs of {node.name} hold {held} bytes in memory"
    for other, unsent in world.network.unsent_bytes(node).items():
        most = _LAG_MAX_BYTES + _UNCONFIRMED_MAX_BYTES
        assert unsent <= most, f"the link from {node.name} to {other} holds {unsent} bytes"


def _check_connection(connection):
    name, socket = connection.node.name, connection.socket
    unconfirmed = Counter()
    for channel in connection.channels.values():
        for copies in channel.unconfirmed.values():
            # A fanout's message is unconfirmed until the last of its queues has it.
            if len(copies) == 1:
                unconfirmed[copies[0].home] += len(copies[0].body)
    most = max(unconfirmed.values(), default=0)
    if not socket.is_behind:
        assert most <= _UNCONFIRMED_MAX_BYTES, f"{name} took {most} unconfirmed bytes"
    else:
        unread = socket.unread_bytes + socket.connection.outbox.unsent.size
        windows = sum(channel.subscriptions for channel in connection.channels.values())
        most = socket.buffer_bytes + _TURN_MAX_BYTES + windows * _IN_FLIGHT_MAX_BYTES
        assert unread <= most, f"{name} holds {unread} unread bytes"
