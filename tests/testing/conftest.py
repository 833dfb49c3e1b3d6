from contextlib import suppress

import psutil
import pytest

from tests.testing.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
