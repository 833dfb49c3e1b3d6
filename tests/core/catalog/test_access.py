from random import Random

import pytest

from tests.support.client_bench import Bench
from warrenmq.core.catalog.access import Access
from warrenmq.core.catalog.commands.users import (
    AddUser,
    ChangePassword,
    ClearTopicPermissions,
    DeleteUser,
    SetPermission,
    SetTopicPermission,
)
from warrenmq.core.catalog.commands.vhosts import AddVhost, DeleteVhost
from warrenmq.core.catalog.passwords import hash_password, password_matches
from warrenmq.core.catalog.records import Permission, TopicPermission, User, Vhost
from warrenmq.core.errors import AccessRefusedError, AlreadyExistsError, PreconditionFailedError


@pytest.fixture
def node():
    return Bench()


@pytest.fixture
def bench(node):
    return node.workbench


@pytest.fixture
def session(node):
    return node.session()


@pytest.fixture
def access(bench):
    return Access(bench.catalog)


def test_a_hash_made_by_rabbitmq_is_understood():
    user = User("u", "zhD0sDj992iQIr7FZX+laY9KX7/TYdIb1hq+BSI+k9fNDi7H")
    assert password_matches(user, b"secret")
    assert not password_matches(user, b"Secret")


def test_a_user_without_a_password_cannot_log_in(bench, access):
    assert access.authenticate("guest", b"guest").name == "guest"
    bench.run(ChangePassword("guest", ""))
    assert access.authenticate("guest", b"guest") is None
    assert access.authenticate("guest", b"") is None


@pytest.mark.parametrize("bad_hash", ["not base64!", "c2hvcnQ=", "é"])
def test_a_hash_that_could_never_match_is_refused(bench, bad_hash):
    with pytest.raises(PreconditionFailedError, match="password hash"):
        bench.run(ChangePassword("guest", bad_hash))


def test_adding_a_user_can_be_resent_but_not_done_twice(bench):
    random = Random(0)
    command = AddUser(User("u", hash_password(b"p", random)))
    bench.run(command, command)
    with pytest.raises(AlreadyExistsError):
        bench.run(AddUser(User("u", hash_password(b"p", random))))


def test_a_remembered_grant_ends_with_the_permission(bench, access, session):
    session.check("read", "queue", "q")
    generation = access.generation
    bench.run(SetPermission(Permission("/", "guest", "", r"^amq\.default$", "rder")))
    assert access.generation > generation
    session.check("write", "exchange", "")
    session.check("read", "queue", "orders")
    for right in ("configure", "write", "read"):
        with pytest.raises(AccessRefusedError) as refusal:
            session.check(right, "queue", "q")
        expected = f"{right} access to queue 'q' in vhost '/' refused for user 'guest'"
        assert str(refusal.value) == expected


def test_topic_permissions_expand_variables_and_bind_only_topic_exchanges(bench, session):
    for exchange in ("amq.topic", "amq.direct"):
        grant = TopicPermission("/", "guest", exchange, r"^{username}\.", "")
        bench.run(SetTopicPermission(grant))
    session.check_topic("write", "amq.topic", b"guest.news")
    session.check_topic("write", "amq.direct", b"other.news")
    with pytest.raises(AccessRefusedError, match=r"write access to topic 'other\.news'"):
        session.check_topic("write", "amq.topic", b"other.news")
    bench.run(ClearTopicPermissions("/", "guest", "amq.topic"))
    session.check_topic("write", "amq.topic", b"other.news")
    assert len(bench.catalog.topic_permissions) == 1


def test_a_user_that_is_added_again_has_no_permissions(bench, access):
    bench.run(SetTopicPermission(TopicPermission("/", "guest", "amq.topic", "", "")))
    bench.run(DeleteUser("guest"), AddUser(User("guest", "")))
    assert not access.may_enter("guest", "/")
    assert not bench.catalog.topic_permissions


def test_a_deleted_vhost_takes_all_it_holds_and_nothing_else(bench):
    bench.queue("q")
    before = list(bench.catalog.records())
    bench.run(AddVhost(Vhost("v")), SetPermission(Permission("v", "guest", "", "", "")))
    bench.queue("q", vhost="v")
    bench.run(DeleteVhost("v"))
    assert list(bench.catalog.records()) == before
