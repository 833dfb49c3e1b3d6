"""Nodes and settings that come from a folder of RabbitMQ's files, and from nothing else."""

from pathlib import Path

import amqp

from warrenmq.server.config.settings import Options, load_config


def write_files(folder: Path, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def installed(root: Path, files, **variables):
    """Puts the files in `root`/etc/rabbitmq, and returns the variables that lead a node there."""
    write_files(root / "etc/rabbitmq", files)
    return {"SYS_PREFIX": str(root), "XDG_DATA_HOME": str(root / "share"), **variables}


def settings_from(root, files, **variables):
    return load_config(Options(), installed(root, files, **variables))


def node_from(cluster, files, **variables):
    """A node that is yet to start, and looks for its files where RabbitMQ does."""
    environment = installed(cluster.folder, files, **variables)
    node = cluster.add_node(join=False, start=False, environment=environment)
    node.arguments.clear()
    return node


def logs_in(node, user, password, vhost="/"):
    try:
        with amqp.Connection(f"127.0.0.1:{node.port}", user, password, virtual_host=vhost):
            return True
    except amqp.AccessRefused:
        return False
