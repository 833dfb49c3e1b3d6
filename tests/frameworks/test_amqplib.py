import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.messaging import unique
from tests.support.programs import unavailable

VERSION = "2.4.4"
NPM_TIMEOUT_S = 60


@pytest.fixture(scope="module")
def node_modules(pytestconfig):
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable("the JavaScript client needs node and npm on PATH")
    folder = pytestconfig.rootpath / ".tools" / f"amqplib-{VERSION}"
    if not (folder / "node_modules" / "amqplib").exists():
        options = ["--no-save", "--no-audit", "--no-fund", "--ignore-scripts", "--fetch-retries=0"]
        command = ["npm", "install", "--prefix", folder, *options, f"amqplib@{VERSION}"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=NPM_TIMEOUT_S)
        if result.returncode != 0:
            unavailable(f"npm could not install amqplib: {result.stderr.strip()}")
    return folder / "node_modules"


def test_a_javascript_work_queue(node_modules, broker):
    lengths = [*range(1, 200), 0, 100_000]
    script = Path(__file__).with_name("word_count.js")
    output = subprocess.check_output(
        ["node", script, broker.vhost_url, unique("words")],
        input="\n".join("word " * length for length in lengths),
        env=os.environ | {"NODE_PATH": str(node_modules)},
        text=True,
        timeout=60,
    )
    assert json.loads(output) == [length or "rejected" for length in lengths]
