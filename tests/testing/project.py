"""Somebody else's project, with a home and a temporary folder in which leftovers would show."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def documented_examples():
    return re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/using/testing.md").read_text(), re.DOTALL
    )


class Project:
    def __init__(self, folder):
        self.folder, self.home, self.temp = (folder / name for name in ("project", "home", "temp"))
        for each in (self.folder, self.home, self.temp):
            each.mkdir()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "WARRENMQ_RUNTIME_DIR": str(self.temp / "runtime"),
        }

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def launch(self, *arguments):
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def launch_pytest(self, *arguments):
        # Slow to import, and of no use here.
        unused = ("anyio", "faststream", "hypothesispytest", "celery")
        options = [f"-pno:{plugin}" for plugin in unused]
        return self.launch(
            "-m", "pytest", f"--basetemp={self.folder / 'tmp'}", *options, *arguments
        )

    def python(self, *arguments):
        return self.launch(*arguments).communicate()[0]

    def pytest(self, *arguments):
        return self.launch_pytest(*arguments).communicate()[0]

    def processes(self):
        """All that were started from here, whoever their parent is by now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def leftovers(self):
        return [*self.processes(), *self.home.iterdir(), *self.temp.iterdir()]
