import threading

from warrenmq.server.disk import read_ahead
from warrenmq.server.disk.read_ahead import WAITING_HINTS_MAX, ReadAhead


def test_hints_for_a_disk_that_hangs_neither_wait_nor_pile_up(tmp_path, monkeypatch):
    answers, given = threading.Event(), []

    def advise(_descriptor, offset, *_):
        answers.wait()
        given.append(offset)

    monkeypatch.setattr(read_ahead, "_advise", advise)
    (tmp_path / "file").touch()
    hints = ReadAhead()
    for offset in range(10 * WAITING_HINTS_MAX):
        hints.hint(str(tmp_path / "file"), [(offset, 1)])
    answers.set()
    hints.stop()
    assert given == list(range(WAITING_HINTS_MAX))
