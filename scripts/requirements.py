"""Print what the package needs to build and run, or with the extra that is named.

The Makefile installs these by themselves, because `pip install .[test]` would compile again.
"""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
project = settings["project"]
needs = project["optional-dependencies"] | {
    "build": settings["build-system"]["requires"] + project["dependencies"]
}
print(*needs[sys.argv[1]], sep="\n")
