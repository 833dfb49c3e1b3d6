import pytest

from warrenmq.admin.conditions import only_if, with_pending_condition
from warrenmq.core.catalog.commands.conditions import Condition, Subject
from warrenmq.core.catalog.commands.users import PutUser
from warrenmq.core.catalog.draft import Draft, Transaction, decode_command, encode_command
from warrenmq.core.catalog.errors import ConflictError
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2
from warrenmq.core.catalog.records import FeatureLevel, User
from warrenmq.core.catalog.state import Catalog

ADA = Subject("user 'ada'", ("user", "ada"))


def catalog_with(*records):
    catalog = Catalog()
    catalog.apply(Transaction(1, [User("ada", ""), *records], []))
    return catalog


def edit(catalog, version, tag):
    with only_if(Condition(ADA, (version,))):
        return with_pending_condition(catalog, PutUser("ada", (tag,), None))


def test_of_two_edits_in_one_transaction_the_second_conflicts():
    catalog = catalog_with(FeatureLevel(LEVEL_0_2))
    sent = [encode_command(edit(catalog, ADA.version_in(catalog), tag)) for tag in "ab"]
    draft = Draft(catalog)
    first, second = (draft.run(decode_command(each)) for each in sent)
    assert first is None and isinstance(second, ConflictError)
    assert draft.finish().puts == [User("ada", "", tags=("a",))]


def test_during_an_upgrade_the_condition_is_checked_here_and_not_sent():
    catalog = catalog_with()
    assert catalog.level == LEVEL_0_1
    assert edit(catalog, ADA.version_in(catalog), "a") == PutUser("ada", ("a",), None)
    with pytest.raises(ConflictError):
        edit(catalog, "older", "a")
