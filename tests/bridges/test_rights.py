"""A local URI has the rights of the user who set it, and no more."""

import pytest

from tests.support.messaging import unique


@pytest.fixture
def maker(here):
    """A policymaker who may use `here` alone."""
    return here.api.add_user(unique("maker"), ["policymaker"], here.vhost)


def grant(site, user, configure=".*", write=".*", read=".*"):
    path = f"permissions/{site.vhost}/{user.auth[0]}"
    site.api.put(path, configure=configure, write=write, read=read)


@pytest.mark.parametrize(
    ("login", "refusal"),
    [
        ("", "may not connect to vhost"),
        ("guest@", "without that user's password"),
        ("guest:wrong@", "is refused"),
        # It may log in from this machine only, and a policymaker need not be there.
        ("guest:guest@", "is refused"),
    ],
)
@pytest.mark.parametrize("protocol", ["amqp091", "local"])
def test_a_policymaker_cannot_read_another_vhost(here, there, maker, login, refusal, protocol):
    host = "127.0.0.1" if protocol == "local" else ""
    source = {"src_uri": f"amqp://{login}{host}/{there.vhost}", "src_protocol": protocol}
    reply = here.try_shovel(api=maker, **source, src_queue="secrets", dest_queue="in")
    assert (reply.status_code, refusal in reply.text) == (400, True)
    assert here.shovels() == []


def test_a_uri_with_a_password_acts_as_its_user(here, there, maker):
    other = there.api.add_user(unique("other"), [], there.vhost)
    there.declare("out", b"one")
    uri = f"amqp://{other.auth[0]}:secret@/{there.vhost}"
    here.set_shovel(api=maker, src_uri=uri, src_queue="out", dest_queue="in")
    here.await_depth("in", 1)


def test_a_running_shovel_follows_its_users_rights(here, there, maker):
    grant(there, maker)
    here.set_shovel(api=maker, src_uri=there.uri(), src_queue="out", dest_queue="in")
    here.await_shovel()
    grant(there, maker, read="^$")
    here.await_reason("read access to queue 'out'")
    there.fill("out", b"one")
    grant(here, maker, write="^$")
    grant(there, maker)
    here.await_reason("write access to exchange 'amq.default'")
    there.await_depth("out", 1)
    assert here.depth("in") == 0

    grant(here, maker)
    here.await_depth("in", 1)
    here.api.call("DELETE", f"users/{maker.auth[0]}")
    here.await_reason("who defined this bridge, does not exist")


def test_an_export_and_an_import_keep_whose_it_is(here, there, maker):
    grant(there, maker, read="^$")
    there.declare("secrets", b"one")
    here.set_shovel(api=maker, src_uri=there.uri(), src_queue="secrets", dest_queue="in")
    exported = here.api.get(f"definitions/{here.vhost}")
    here.clear_shovel()
    here.api.call("POST", f"definitions/{here.vhost}", exported)
    assert exported["parameters"][0].pop("set_by") == maker.auth[0]
    here.api.call("POST", f"definitions/{here.vhost}", exported)

    assert here.api.get(f"parameters/shovel/{here.vhost}/s")["set_by"] == maker.auth[0]
    here.await_reason("read access to queue 'secrets'")
    assert there.depth("secrets") == 1


def test_a_policymaker_sees_only_its_own_passwords_and_vhosts(here, there, maker):
    for site, name, api in ((here, "admins", None), (here, "own", maker), (there, "other", None)):
        site.set_shovel(name, api, dest_uri=there.uri("remote"), src_queue="out", dest_queue="in")
    uris = {row["name"]: row["value"]["dest-uri"] for row in maker.get("parameters/shovel")}
    assert {name: "guest" in uri for name, uri in uris.items()} == {"admins": False, "own": True}
    here.await_shovel(lambda row: row["name"] == "own")
    assert [row["name"] for row in maker.get("shovels")] == ["admins", "own"]
    assert maker.send("DELETE", f"shovels/vhost/{there.vhost}/other").status_code == 401


def test_who_only_monitors_may_look_and_not_touch(here):
    here.set_shovel(src_queue="out", dest_queue="in")
    here.await_shovel()
    monitor = here.api.add_user(unique("monitor"), ["monitoring"])
    plain = here.api.add_user(unique("plain"), ["management"], here.vhost)
    assert [row["name"] for row in monitor.get(f"shovels/{here.vhost}")] == ["s"]
    assert plain.send("GET", "shovels").status_code == 401
    for user in (monitor, plain):
        assert here.try_shovel(api=user, src_queue="out").status_code == 401
        assert user.send("DELETE", f"shovels/vhost/{here.vhost}/s/restart").status_code == 401
