"""Reads a node's audit lines."""

import json
import re

from tests.support.messaging import eventually

LINE = re.compile(r"^\S+ \S+ \[\w+\] audit: (\S+) (.*)$", re.MULTILINE)


def audit_lines(node, key=None, **wanted):
    """Each line's details, with its `key`."""
    lines = [{"key": name, **json.loads(text)} for name, text in LINE.findall(node.log())]
    return [line for line in lines if key in (None, line["key"]) and wanted.items() <= line.items()]


def await_line(node, key, **wanted):
    """The one such line."""
    (line,) = eventually(lambda: audit_lines(node, key, **wanted), f"{key} with {wanted}")
    return line
