"""CONNECT, heart-beats, the syntax of frames, and each way in which a connection ends."""

import pytest

from tests.support.brokers import VHOST
from tests.support.http_api import eventually, quoted
from tests.support.messaging import await_depth, await_message, drain, unique
from tests.support.stomp_wire import frame

MIB = 2**20


@pytest.mark.parametrize(
    ("accepted", "version"), [(None, "1.0"), ("1.0,1.1", "1.1"), ("1.2,9.9,1.0", "1.2")]
)
def test_the_highest_common_version_is_chosen(log_in, accepted, version):
    headers = log_in(accept_version=accepted).connected.headers
    assert (headers["version"], headers["heart-beat"]) == (version, "0,0")
    assert headers["session"].startswith("session-")
    assert headers["server"].endswith("/4.2.5")


def test_no_common_version(dial):
    refusal = dial().log_in(accept_version="2.0")
    assert refusal.error == ("Version mismatch", "Supported versions are 1.0,1.1,1.2\n")
    assert refusal.headers["version"] == "1.0,1.1,1.2"


def test_a_bare_stomp_frame_is_the_default_user_in_the_default_vhost(dial, broker, name):
    client = dial()
    client.write("STOMP")
    assert client.read().command == "CONNECTED"
    client.send(f"/queue/{name}", b"one")
    assert broker.api.payloads("%2F", name) == ["one"]


def test_refused_logins(dial):
    assert dial().log_in(passcode="wrong").error == (
        "Bad CONNECT",
        "Access refused for user 'guest'",
    )
    assert dial().log_in(host="nowhere").error == (
        "Bad CONNECT",
        "Virtual host 'nowhere' access denied",
    )
    assert dial().refused("SEND", destination="/queue/a") == (
        "Illegal command",
        "You must log in using CONNECT first",
    )


def test_a_vhosts_limit_on_connections_holds(dial, broker):
    vhost = unique("limited")
    broker.api.put(f"vhosts/{vhost}")
    broker.api.put(f"permissions/{vhost}/guest", configure=".*", write=".*", read=".*")
    broker.api.put(f"vhost-limits/{vhost}/max-connections", value=0)
    assert dial().log_in(host=vhost).error == (
        "Bad CONNECT",
        f"Virtual host '{vhost}' access denied",
    )


def test_tls(dial, broker, destination):
    client = dial(broker.ports.stomp_tls, broker.authority.client_context()).open(host=VHOST)
    client.subscribe(destination).send(destination, b"x" * 100_000)
    assert client.message().body == b"x" * 100_000


def test_a_certificate_names_the_user(dial, broker, new_user, destination, channel, queue):
    user = new_user()["login"]
    tls = broker.authority.client_context(broker.authority.issue(user))
    client = dial(broker.ports.stomp_tls, tls).open(host=VHOST, login=None, passcode=None)
    client.send(destination, b"signed", user_id=user)
    assert await_message(channel, queue).properties.user_id == user


def test_heartbeats_are_in_whole_seconds_and_are_sent(log_in):
    client = log_in(heart_beat="61500,10")
    assert client.connected.headers["heart-beat"] == "1000,61000"
    # The first may be the one that follows CONNECTED.
    assert [client.socket.recv(1) for _ in range(2)] == [b"\n", b"\n"]


def test_line_ends_noise_escapes_and_repeated_headers(client, destination):
    client.subscribe(destination)
    sent = f"\n\r\n\0SEND\r\ndestination:{destination}\r\n".encode()
    sent += b"a\\cb:x\\ny\\\\n:\\r\r\ntwice:1\ntwice:2\nspace: kept \n\r\nbody\0\n"
    for at in range(0, len(sent), 3):
        client.socket.sendall(sent[at : at + 3])
    message = client.message()
    assert message.body == b"body"
    assert message.headers.items() >= {"a:b": "x\ny\\n:\r", "twice": "1", "space": " kept "}.items()


def test_version_1_0_allows_spaces_before_a_value(log_in, destination):
    client = log_in(accept_version=None, login=" guest").subscribe(f" {destination}")
    client.send(f"  {destination}", b"one", note=" spaced")
    assert client.message().headers["note"] == "spaced"


@pytest.mark.parametrize("body", [b"", b"a\0b\n\n\0", b"\xff" * (3 * MIB)], ids=len)
def test_content_length_lets_a_body_hold_anything(client, destination, body):
    client.subscribe(destination).send(destination, body, content_length=len(body))
    message = client.message()
    assert message.body == body
    assert message.headers.get("content-length") == (str(len(body)) if body else None)


@pytest.mark.parametrize(
    "wrong",
    [
        b"SEND\nno colon\n\n\0",
        b"SEND\nbad:\\t\n\n\0",
        b"SEND\nbad:a\rb\n\n\0",
        b"SEND\ndestination:/topic/a\ncontent-length:1\n\nlonger\0",
        b"SEND\ndestination:/topic/a\ncontent-length:many\n\n\0",
    ],
)
def test_a_malformed_frame_ends_only_its_connection(log_in, wrong):
    bystander, client = log_in(), log_in()
    client.socket.sendall(wrong)
    assert client.is_closed()
    bystander.round_trip()


def test_an_oversized_frame_ends_only_its_connection(log_in, destination, channel, queue):
    bystander, client = log_in(), log_in()
    oversized = frame("SEND", b"x" * (4 * MIB), destination=destination)
    try:
        client.socket.sendall(oversized)
    except ConnectionError:
        pass
    else:
        assert client.is_closed()
    bystander.send(destination, b"small")
    assert drain(channel, queue) == [b"small"]


def test_an_unknown_command_is_refused_and_the_connection_goes_on(client):
    assert client.refused("SHOUT") == ("Bad command", 'Could not interpret command "SHOUT"\n')
    client.round_trip()


def test_the_receipt_of_disconnect_follows_all_that_was_sent(client, name, channel):
    for number in range(100):
        client.write("SEND", b"%d" % number, destination=f"/queue/{name}", persistent="true")
    client.disconnect()
    await_depth(channel, name, 100)


def test_what_a_client_sends_before_it_closes_its_socket_is_published(
    client, destination, channel, queue
):
    client.write("SEND", b"last", destination=destination)
    client.socket.shutdown(1)
    assert await_message(channel, queue).body == b"last"


def test_the_api_lists_a_connection_and_closes_it(log_in, broker, new_user, destination):
    user = new_user()
    client = log_in(**user).subscribe(destination, id="mine", ack="client", prefetch_count=7)

    def mine(path, user_of):
        rows = broker.api.get(path)
        return [row for row in rows if user_of(row).get("user") == user["login"]]

    (connection,) = eventually(lambda: mine("connections", lambda row: row))
    assert (connection["protocol"], connection["vhost"]) == ("STOMP 1.2", VHOST)
    (consumer,) = eventually(lambda: mine("consumers", lambda row: row["channel_details"]))
    assert (consumer["consumer_tag"], consumer["prefetch_count"]) == ("T_mine", 7)
    broker.api.call("DELETE", f"connections/{quoted(connection['name'])}")
    assert client.is_closed()


def test_deleting_a_user_closes_its_connection(log_in, broker, new_user):
    user = new_user()
    client = log_in(**user)
    eventually(lambda: broker.api.get(f"connections/username/{user['login']}"))
    broker.api.call("DELETE", f"users/{user['login']}")
    assert client.is_closed()
