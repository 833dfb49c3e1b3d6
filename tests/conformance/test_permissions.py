import pytest
from pika.exceptions import ProbableAccessDeniedError, ProbableAuthenticationError

from tests.support.brokers import VHOST
from tests.support.messaging import (
    Consumer,
    channel_error,
    connection_error,
    drain,
    get,
    listen,
    publish,
    unique,
)

# A name grants the rights whose letters it starts with: "cw-1" may be configured and written.
BY_NAME = ("^c", "^c?w", "^c?w?r")


def refused(right, kind, name, user):
    return channel_error(
        403,
        f"ACCESS_REFUSED - {right} access to {kind} '{name}' in vhost '{VHOST}' "
        f"refused for user '{user}'",
    )


def add_user(broker, *permissions):
    name = unique("user")
    broker.ctl("add_user", name, "secret")
    broker.ctl("set_permissions", "-p", VHOST, name, *permissions)
    return name


@pytest.fixture(scope="module")
def limited(broker):
    name = add_user(broker, *BY_NAME)
    yield name
    broker.ctl("delete_user", name)


@pytest.fixture
def user(broker):
    name = add_user(broker, ".*", ".*", ".*")
    yield name
    broker.ctl("delete_user", name)


@pytest.mark.parametrize(
    ("operation", "right"),
    [
        pytest.param(lambda c, q: c.queue_declare(q, durable=True), "configure", id="declare"),
        pytest.param(lambda c, q: c.queue_delete(q), "configure", id="delete"),
        pytest.param(lambda c, q: c.queue_purge(q), "read", id="purge"),
        pytest.param(get, "read", id="get"),
        pytest.param(Consumer, "read", id="consume"),
        pytest.param(lambda c, q: c.queue_bind(q, "r-source"), "write", id="bind"),
        pytest.param(lambda c, q: c.queue_unbind(q, "r-source"), "write", id="unbind"),
    ],
)
def test_the_right_that_a_queue_operation_needs(
    connect, limited, new_exchange, new_queue, operation, right
):
    new_exchange(name="r-source")
    channel = connect(limited).channel()
    operation(channel, new_queue(name=unique(right[0])))
    forbidden = new_queue(name=unique("cwr".replace(right[0], "")))
    with refused(right, "queue", forbidden, limited):
        operation(channel, forbidden)


@pytest.mark.parametrize(
    ("operation", "right"),
    [
        pytest.param(lambda c, x: c.exchange_declare(x), "configure", id="declare"),
        pytest.param(lambda c, x: c.exchange_delete(x), "configure", id="delete"),
        pytest.param(lambda c, x: publish(c, "", b"", exchange=x), "write", id="publish"),
        pytest.param(lambda c, x: c.queue_bind("w-queue", x), "read", id="bind queue"),
        pytest.param(lambda c, x: c.queue_unbind("w-queue", x), "read", id="unbind queue"),
        pytest.param(lambda c, x: c.exchange_bind("w-target", x), "read", id="bind from"),
        pytest.param(lambda c, x: c.exchange_bind(x, "r-source"), "write", id="bind to"),
        pytest.param(lambda c, x: c.exchange_unbind("w-target", x), "read", id="unbind from"),
        pytest.param(lambda c, x: c.exchange_unbind(x, "r-source"), "write", id="unbind to"),
    ],
)
def test_the_right_that_an_exchange_operation_needs(
    connect, limited, new_exchange, new_queue, operation, right
):
    new_queue(name="w-queue")
    new_exchange(name="w-target")
    new_exchange(name="r-source")
    channel = connect(limited).channel()
    channel.confirm_delivery()
    operation(channel, new_exchange(name=unique(right[0])))
    forbidden = new_exchange(name=unique("cwr".replace(right[0], "")))
    with refused(right, "exchange", forbidden, limited):
        operation(channel, forbidden)


def test_a_passive_declare_needs_no_right(connect, limited, new_exchange, queue):
    channel = connect(limited).channel()
    channel.exchange_declare(new_exchange(), passive=True)
    assert channel.queue_declare(queue, passive=True).method.queue == queue


def test_the_default_exchange_is_called_amq_default(connect, limited, new_queue):
    channel = connect(limited).channel()
    channel.confirm_delivery()
    with refused("write", "exchange", "amq.default", limited):
        publish(channel, new_queue(name=unique("cwr")), b"")


def test_a_dead_letter_exchange_needs_the_rights_to_read_and_pass_on(connect, limited):
    connection, unreadable = connect(limited), unique("cw")
    connection.channel().queue_declare(unique("cr"), arguments={"x-dead-letter-exchange": "w"})
    with refused("read", "queue", unreadable, limited):
        connection.channel().queue_declare(unreadable, arguments={"x-dead-letter-exchange": "w"})
    with refused("write", "exchange", "r", limited):
        connection.channel().queue_declare(unique("cr"), arguments={"x-dead-letter-exchange": "r"})


def test_an_alternate_exchange_needs_the_rights_to_read_and_pass_on(connect, limited):
    connection, unreadable = connect(limited), unique("cw")
    connection.channel().exchange_declare(unique("cr"), arguments={"alternate-exchange": "w"})
    with refused("read", "exchange", unreadable, limited):
        connection.channel().exchange_declare(unreadable, arguments={"alternate-exchange": "w"})
    with refused("write", "exchange", "r", limited):
        connection.channel().exchange_declare(unique("cr"), arguments={"alternate-exchange": "r"})


def test_a_vhost_without_permissions_is_closed(connect, limited):
    with pytest.raises(ProbableAccessDeniedError) as raised:
        connect(limited, virtual_host="/")
    assert f"(530) \"NOT_ALLOWED - access to vhost '/' refused for user '{limited}'" in str(
        raised.value
    )


def test_a_change_of_permissions_reaches_open_connections(broker, connect, user, queue):
    connection = connect(user)
    get(connection.channel(), queue)
    broker.ctl("set_permissions", "-p", VHOST, user, "", ".*", "")
    with refused("read", "queue", queue, user):
        get(connection.channel(), queue)
    broker.ctl("clear_permissions", "-p", VHOST, user)
    with pytest.raises(ProbableAccessDeniedError):
        connect(user)


def test_a_new_password_spares_open_connections_and_deletion_does_not(broker, connect, user):
    connection = connect(user)
    broker.ctl("change_password", user, "sécret new")
    with pytest.raises(ProbableAuthenticationError):
        connect(user)
    elsewhere = connect(user, "sécret new", at_home=True)
    connection.channel()
    broker.ctl("delete_user", user)
    for doomed in (connection, elsewhere):
        with connection_error(320, f"CONNECTION_FORCED - user '{user}' is deleted"):
            listen(doomed)


def test_an_impersonator_may_set_any_user_id(broker, connect, user, queue):
    broker.ctl("set_user_tags", user, "impersonator")
    channel = connect(user).channel()
    publish(channel, queue, b"", user_id="someone")
    assert get(channel, queue).properties.user_id == "someone"


def test_topic_permissions(broker, connect, user, new_exchange, queue):
    guarded, unguarded = new_exchange("topic"), new_exchange("topic")
    broker.ctl("set_topic_permissions", "-p", VHOST, user, guarded, "^{username}[.]", "^user-")
    connection = connect(user)
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_bind(queue, guarded, f"{user}.#")
    channel.queue_bind(queue, unguarded, "#")
    publish(channel, f"{user}.news", b"own topic", exchange=guarded)
    publish(channel, "secret", b"no rule here", exchange=unguarded)
    assert drain(channel, queue) == [b"own topic", b"no rule here"]

    def topic_refused(right, key):
        return channel_error(
            403,
            f"ACCESS_REFUSED - {right} access to topic '{key}' in exchange '{guarded}' "
            f"in vhost '{VHOST}' refused for user '{user}'",
        )

    with topic_refused("write", "secret"):
        publish(channel, "secret", b"", exchange=guarded)
    with topic_refused("read", "#"):
        connection.channel().queue_bind(queue, guarded, "#")
    with topic_refused("read", "#"):
        connection.channel().exchange_bind(unguarded, guarded, "#")
    broker.ctl("clear_topic_permissions", "-p", VHOST, user, guarded)
    connection.channel().queue_bind(queue, guarded, "#")
