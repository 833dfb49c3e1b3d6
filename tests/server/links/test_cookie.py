import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from warrenmq.server.links import cookie
from warrenmq.server.links.cookie import COOKIE_VARIABLE, CookieError, find_cookie


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(COOKIE_VARIABLE, raising=False)
    monkeypatch.setattr(cookie, "_SYSTEM_COOKIE", tmp_path / "system")


def test_each_source_beats_those_after_it(monkeypatch, tmp_path):
    for name in (".erlang.cookie", "system"):
        (tmp_path / name).write_text(f"in {name}")
        assert find_cookie(None) == (f"in {name}".encode(), str(tmp_path / name))
    monkeypatch.setenv(COOKIE_VARIABLE, "in the variable")
    assert find_cookie(None) == (b"in the variable", COOKIE_VARIABLE)
    (tmp_path / "named").write_text("named")
    assert find_cookie(tmp_path / "named").secret == b"named"


def test_nodes_that_start_together_make_one_private_cookie(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        (made,) = set(threads.map(find_cookie, [None] * 8))
    (path,) = tmp_path.iterdir()
    assert path.read_bytes() == made.secret
    assert stat.S_IMODE(path.stat().st_mode) == 0o400
    assert made.secret.decode() not in repr(made)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["SECRET", "SECRET\n", "\r\n  SECRET \r\n\r\n"])
def test_the_editor_that_saved_it_does_not_matter(tmp_path, text, encoding):
    (tmp_path / "cookie").write_bytes(text.encode(encoding))
    assert find_cookie(tmp_path / "cookie").secret == b"SECRET"


def test_a_missing_or_empty_cookie_is_refused(tmp_path):
    with pytest.raises(CookieError, match="No such file"):
        find_cookie(tmp_path / "cookie")
    with pytest.raises(CookieError, match="No such file"):
        find_cookie(None, create=False)
    (tmp_path / "cookie").write_text(" \n")
    with pytest.raises(CookieError, match="is empty"):
        find_cookie(tmp_path / "cookie")
