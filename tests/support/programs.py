"""Programs that some tests need, and that not every machine has."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name, make_target):
    return shutil.which(name) or unavailable(f"this test needs {name}: run `make {make_target}`")
