"""JavaScript clients, installed once into the checkout."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import unavailable

TOOLS = Path(__file__).parents[2] / ".tools"
NPM_TIMEOUT_S = 90


def environment_with(package, version):
    """The environment in which a script run by `node` can require that package."""
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable("the JavaScript client needs node and npm on PATH")
    folder = TOOLS / f"{package.replace('/', '-')}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    # Several test workers may ask at once.
    with open(folder / "installed", "a") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        if os.fstat(stamp.fileno()).st_size == 0:
            _install(f"{package}@{version}", folder)
            stamp.write(f"{version}\n")
    return os.environ | {"NODE_PATH": str(folder / "node_modules")}


def _install(package, folder):
    options = ["--no-save", "--no-audit", "--no-fund", "--ignore-scripts", "--fetch-retries=0"]
    command = ["npm", "install", "--prefix", folder, *options, package]
    result = subprocess.run(command, capture_output=True, text=True, timeout=NPM_TIMEOUT_S)
    if result.returncode != 0:
        unavailable(f"npm could not install {package}: {result.stderr.strip()}")
