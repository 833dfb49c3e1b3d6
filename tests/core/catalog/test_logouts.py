from warrenmq.core.catalog.commands.sessions import LOGOUTS_MAX, EndSession, is_ended
from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.state import Catalog


def log_out(catalog, user, session, now=0):
    draft = Draft(catalog)
    assert draft.run(EndSession(user, session, now)) is None
    catalog.apply(draft.finish())


def test_too_many_logouts_end_older_sessions_and_revive_none():
    catalog, sessions = Catalog(), range(10, 10 + 4 * LOGOUTS_MAX, 2)
    for session in sessions:
        log_out(catalog, "ada", session)
    assert len(catalog.logouts["ada"].sessions) == LOGOUTS_MAX
    assert all(is_ended(catalog, "ada", session) for session in sessions)
    assert not is_ended(catalog, "ada", sessions[-1] - 1) and not is_ended(catalog, "bob", 10)


def test_a_logout_is_forgotten_once_its_session_has_expired():
    catalog = Catalog()
    log_out(catalog, "ada", 10)
    log_out(catalog, "bob", 30)
    log_out(catalog, "eve", 40, now=20)
    assert set(catalog.logouts) == {"bob", "eve"}
