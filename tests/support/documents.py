"""Runs the examples in the docs, so that they cannot rot."""

import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def run_example(page, *arguments):
    """The lines that the page's one example prints."""
    (example,) = examples_in(page)
    command = [sys.executable, "-c", example, *arguments]
    return subprocess.check_output(command, text=True, timeout=60).splitlines()
