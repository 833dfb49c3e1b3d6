"""The supervisor, in a process of its own, with cores that only follow a script."""

import subprocess
import sys

PRELUDE = """
import os, signal, sys, time
from pathlib import Path
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.cores import supervisor
from warrenmq.server.cores.board import CoreStage, MachinePhase
from warrenmq.server.cores.machine import open_machine
from warrenmq.server.errors import NodeError

supervisor.HANG_PATIENCE_S = 0.2

def say(*words):
    print(*words, flush=True)

def run_core(number):
    board, slot = machine.board, machine.board.slots[number]
    if number == 1:
        board.phase = MachinePhase.OPEN
    script(number, slot)

{script}

config = load_config(Options(config_file=Path("rabbitmq.conf"), cores=2), {{}})
with open_machine("rabbit@here", Path("."), config) as machine:
    try:
        supervisor.CoreSupervisor(machine, run_core, False).run()
    except NodeError as error:
        sys.exit(str(error))
"""


def supervise(folder, script):
    (folder / "rabbitmq.conf").write_text("listeners.tcp = none")
    command = [sys.executable, "-c", PRELUDE.format(script=script)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


def test_a_core_that_hangs_is_killed_and_started_again(tmp_path):
    script = """
def script(number, slot):
    if number == 2 and slot.restarts:
        os.kill(os.getppid(), signal.SIGTERM)
    elif number == 2:
        slot.stage = CoreStage.LOADED
    time.sleep(60)
"""
    done = supervise(tmp_path, script)
    assert done.returncode == 0
    assert "core 2 has ended, and is started again: it hung for 0.2 s" in done.stderr


def test_a_first_core_that_keeps_failing_ends_the_machine(tmp_path):
    script = """
def script(number, slot):
    if number == 1:
        say("attempt")
        raise NodeError("the catalog is damaged")
    time.sleep(60)
"""
    done = supervise(tmp_path, script)
    assert (done.returncode, done.stdout) == (1, "attempt\n" * 5)
    assert done.stderr.endswith("\nthe catalog is damaged\n")
