"""Compiles the message path with mypyc. Everything else about the package is in pyproject.toml.

The package is left interpreted only where C cannot be compiled at all, and in editable installs.
Any other failure to compile is a bug, and fails the build.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("src/warrenmq")
COMPILED_FOLDERS = ("core", "protocols", "client", "bridges", "perf")
# A line that starts so keeps its module interpreted, or in an `__init__.py` its whole package.
INTERPRETED_MARK = "\n# Interpreted: "
# pip runs this file for these too, and translating to C each time would double the wait.
COMMANDS_THAT_NEED_NO_C = {"egg_info", "dist_info", "sdist", "editable_wheel"}
C_BUNDLES = 16


def compiled_modules(folder):
    if INTERPRETED_MARK in (folder / "__init__.py").read_text("utf-8"):
        return
    for path in sorted(folder.glob("*.py")):
        if path.stem != "__init__" and INTERPRETED_MARK not in path.read_text("utf-8"):
            yield str(path)
    for path in sorted(folder.glob("*/__init__.py")):
        yield from compiled_modules(path.parent)


def can_compile(scratch, *options):
    """Whether there is a C compiler with Python's headers, that compiles and links so."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    probe = scratch / "probe.c"
    probe.write_text("#include <Python.h>\n")
    command = [*compiler, *options, "-I", sysconfig.get_path("include"), "-shared", probe.name]
    try:
        return subprocess.run(command, cwd=scratch, capture_output=True).returncode == 0
    except OSError:
        return False


def extensions(scratch):
    if COMMANDS_THAT_NEED_NO_C.intersection(sys.argv):
        return []
    if not can_compile(scratch):
        print("No C compiler with Python's headers: WarrenMQ will be interpreted.", file=sys.stderr)
        return []
    from mypyc.build import mypycify

    mypy_options = ["--config-file=", "--follow-imports=silent", f"--cache-dir={scratch}/mypy"]
    sources = [path for name in COMPILED_FOLDERS for path in compiled_modules(SOURCE / name)]
    modules = mypycify(
        [*mypy_options, *sources],
        multi_file=True,
        opt_level="2",
        debug_level="0",
        group_name="warrenmq_core",
        target_dir=str(scratch / "c"),
    )
    # Calls between our own functions are then direct, and can be inlined from file to file.
    options = ["-fvisibility=hidden", "-fno-plt"]
    if can_compile(scratch, "-flto=auto"):
        options.append("-flto=auto")
    # The other extensions only import their module from this one.
    library = modules[0]
    library.sources = bundled(library.sources, scratch / "c")
    library.extra_compile_args = [*library.extra_compile_args, *options]
    library.extra_link_args = [*library.extra_link_args, *options, "-O2"]
    return modules


def bundled(sources, folder):
    """Each module's C file includes a header of them all, which takes longer than most modules."""
    modules = [source for source in sources if Path(source).name.startswith("__native_")]
    bundles = [folder / f"bundle_{number}.c" for number in range(C_BUNDLES)]
    for number, bundle in enumerate(bundles):
        names = [Path(source).name for source in modules[number::C_BUNDLES]]
        bundle.write_text("".join(f'#include "{name}"\n' for name in names))
    return [*map(str, bundles), *(source for source in sources if source not in modules)]


class BuildInParallel(build_ext):
    """Nearly all the C is in one extension, whose files setuptools would compile one by one."""

    def build_extensions(self):
        compile_serially = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_in_parallel(sources, **options):
                jobs = [pool.submit(compile_serially, [source], **options) for source in sources]
                return [output for job in jobs for output in job.result()]

            self.compiler.compile = compile_in_parallel
            self.parallel = os.cpu_count()
            super().build_extensions()


# A folder that is new each time, so that nothing stale from an earlier build gets into a wheel.
with tempfile.TemporaryDirectory(prefix="warrenmq-build-") as folder:
    setup(
        ext_modules=extensions(Path(folder)),
        cmdclass={"build_ext": BuildInParallel},
        options={"build": {"build_base": f"{folder}/build"}},
        # Otherwise a compiler error is lost among a thousand lines of progress.
        verbose=0,
    )
