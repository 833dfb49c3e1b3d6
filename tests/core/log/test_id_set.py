from hypothesis import given, settings
from hypothesis import strategies as st

from warrenmq.core.log.id_set import GROUP_BITS, IdSet
from warrenmq.core.log.ranges import ids_in

BORDER = 1 << GROUP_BITS
STARTS = st.integers(BORDER - 15, BORDER + 15)
CHANGES = st.lists(st.tuples(st.booleans(), STARTS, st.integers(1, 8)), max_size=25)


@settings(derandomize=True, deadline=None)
@given(CHANGES)
def test_it_holds_what_a_plain_set_would(changes):
    ids, plain = IdSet(), set()
    for adds, start, count in changes:
        (ids.add if adds else ids.discard)(start, start + count)
        (plain.update if adds else plain.difference_update)(range(start, start + count))
        assert ids_in(ids.ranges()) == sorted(plain)
        assert ids.ranges() == sorted(set(ids.ranges()))
    for each in range(BORDER - 20, BORDER + 30):
        assert ids.has(each) == (each in plain)
        assert plain.issuperset(range(each, ids.end_of(each)))
