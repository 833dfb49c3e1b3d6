"""The command that records a logout from the web UI, so that every node refuses its cookie."""

from itertools import islice
from typing import Final

from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.records import Logouts
from warrenmq.core.catalog.state import Catalog

# For each user. One more ends every session that expires before the oldest of these.
LOGOUTS_MAX: Final = 100
# More than the one that a logout may add, and few enough to keep its transaction small.
_REMOVALS_MAX: Final = 32


class EndSession(Command, frozen=True, tag="EndSession"):
    """Needs feature level 2. A session's id is when it expires, on the same clock as `now`."""

    user: str
    session: int
    now: int

    def apply(self, draft: Draft) -> None:
        table = draft.catalog.logouts
        expired = (each for each in table.values() if each.sessions[-1] <= self.now)
        for each in list(islice(expired, _REMOVALS_MAX)):
            draft.delete(each)
        if not is_ended(draft.catalog, self.user, self.session):
            known = table.get(self.user, Logouts(self.user, ()))
            sessions = sorted({self.session, *(s for s in known.sessions if s > self.now)})
            through = max([known.through, *sessions[:-LOGOUTS_MAX]])
            draft.put(Logouts(self.user, tuple(sessions[-LOGOUTS_MAX:]), through))


def is_ended(catalog: Catalog, user: str, session: int) -> bool:
    known = catalog.logouts.get(user)
    return known is not None and (session <= known.through or session in known.sessions)
