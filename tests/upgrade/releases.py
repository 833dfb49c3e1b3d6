"""The two releases that an upgrade goes between, and how a node is made to run one."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.operating import run_ctl_in_process
from warrenmq import __version__

# Move these on with each release.
LAST_VERSION = "0.1.0"
LAST_COMMIT = "3717eb1"

CHECKOUT = Path(__file__).parents[2]
CACHE = CHECKOUT / ".tools" / f"release-{LAST_VERSION}"


@dataclass(frozen=True)
class Release:
    version: str
    python: str
    # Empty for an installed release, which must not import the checkout.
    pythonpath: str = ""

    def install_on(self, node):
        """It takes effect at the node's next start."""
        node.python = self.python
        node.environment["PYTHONPATH"] = self.pythonpath

    def run_ctl(self, node, *arguments):
        """Run this release's `warrenctl` against a node of any."""
        if self is THIS:
            return run_ctl_in_process(node, *arguments)
        return subprocess.run(
            [self.python, "-m", "warrenmq.cli.ctl", "-n", node.name, *arguments],
            env=node.environment | {"PYTHONPATH": self.pythonpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def ctl(self, node, *arguments):
        result = self.run_ctl(node, "--formatter", "json", *arguments)
        assert result.returncode == 0, (self.version, node.name, arguments, result.stderr)
        return json.loads(result.stdout)


THIS = Release(__version__, sys.executable, os.environ.get("PYTHONPATH", ""))


def last_release(venv=None):
    """From a virtual environment that has it, or built once from the history."""
    return Release(LAST_VERSION, str((venv or _built()).absolute() / "bin" / "python"))


def _built():
    source, venv, stamp = CACHE / "source", CACHE / "venv", CACHE / f"built-{LAST_COMMIT}"
    if stamp.exists():
        return venv
    archive = subprocess.run(["git", "archive", LAST_COMMIT], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        sys.exit(f"The history lacks commit {LAST_COMMIT}: fetch all of it, or use --release.")
    print(f"==> Building {LAST_VERSION} in {CACHE}, which takes a few minutes", flush=True)
    shutil.rmtree(CACHE, ignore_errors=True)
    source.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    environment = os.environ | {"PYTHONPATH": ""}
    subprocess.run([sys.executable, "-m", "venv", venv], env=environment, check=True)
    install = ["-m", "pip", "--quiet", "--disable-pip-version-check", "install", source]
    subprocess.run([venv / "bin" / "python", *install], env=environment, check=True)
    stamp.touch()
    return venv
