"""Searching for a class's name finds one class."""

import ast
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src/warrenmq"


def protocol_of(path):
    return path.parts[1] if path.parts[0] == "protocols" else None


def test_no_two_classes_share_a_name_except_across_protocols():
    homes = defaultdict(list)
    for path in sorted(SOURCE.rglob("*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.relative_to(SOURCE))
    shared = {
        name: list(map(str, paths))
        for name, paths in homes.items()
        if len(paths) > 1 and len({protocol_of(path) for path in paths} - {None}) < len(paths)
    }
    assert len(homes) > 100
    assert shared == {}
