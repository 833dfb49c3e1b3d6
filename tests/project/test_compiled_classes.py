"""What only fails in a compiled build, found without compiling."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src" / "warrenmq"
COMPILED_FOLDERS = ("core", "protocols", "client", "bridges", "perf")


def is_compiled(path):
    parts = path.relative_to(SOURCE).parts
    packages = [SOURCE.joinpath(*parts[:depth], "__init__.py") for depth in range(1, len(parts))]
    is_marked = any("\n# Interpreted: " in each.read_text() for each in [path, *packages])
    return parts[0] in COMPILED_FOLDERS and path.stem != "__init__" and not is_marked


def test_interpreted_classes_inherit_only_from_compiled_ones_that_allow_it():
    closed, bases = set(), set()
    for path in SOURCE.rglob("*.py"):
        tree = ast.parse(path.read_text())
        classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
        if is_compiled(path):
            module = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
            for each in classes:
                marks = " ".join(map(ast.unparse, [*each.decorator_list, *each.bases]))
                if "allow_interpreted_subclasses=True" not in marks and "Protocol" not in marks:
                    closed.add(f"{module}.{each.name}")
        else:
            imports = [each for each in tree.body if isinstance(each, ast.ImportFrom)]
            names = {it.name: f"{each.module}.{it.name}" for each in imports for it in each.names}
            bases |= {names.get(ast.unparse(base)) for each in classes for base in each.bases}
    assert closed
    assert closed & bases == set()
