"""Previews tell what a change then does, and change nothing themselves."""

import json

from tests.support.http_api import eventually
from tests.support.messaging import await_depth, depth, publish


def fill(channel, queue, count, **arguments):
    channel.queue_declare(queue, durable=True, arguments=arguments)
    publish(channel, queue, *[b"0123456789"] * count)
    await_depth(channel, queue, count)


def preview_policy(api, vhost, definition, pattern="", section="policies", **terms):
    path = f"previews/{section}/{vhost}/new"
    return api.put(path, pattern=pattern, definition=definition, **terms)


def losses(preview):
    return {each["name"]: (each["dropped"], each["dead_lettered"]) for each in preview["effects"]}


def test_a_limit_drops_as_many_as_its_preview_said(api, vhost, channel):
    channel.queue_declare("dead")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    fill(channel, "q-plain", 10)
    fill(channel, "q-held", 10)
    fill(channel, "q-saved", 10, **to_dead)
    fill(channel, "q-lost", 10, **{"x-dead-letter-exchange": "amq.fanout"})
    fill(channel, "q-refusing", 10, **{"x-overflow": "reject-publish"})
    fill(channel, "q-quorum", 10, **{"x-queue-type": "quorum"})
    fill(channel, "q-parts", 0, **{"x-partitions": 2})
    publish(channel, "q-parts", *[b""] * 10, headers={"x-partition-key": "one"})
    await_depth(channel, "q-parts", 10)
    channel.basic_get("q-held")

    preview = preview_policy(api, vhost, {"max-length": 4}, "^q-")
    assert losses(preview) == {
        **dict.fromkeys(["q-plain", "q-lost", "q-quorum", "q-parts"], (6, 0)),
        "q-held": (5, 0),
        "q-saved": (0, 6),
        "q-refusing": (0, 0),
    }
    assert preview["warnings"] == [
        "29 messages in 5 queues would be dropped at once.",
        "6 messages in 1 queue would be dead-lettered at once.",
        "1 queue would be full, and refuse publishes.",
    ]
    before = {name: depth(channel, name) for name in losses(preview)}
    assert sum(before.values()) == 69 and api.get(f"policies/{vhost}") == []

    api.put(f"policies/{vhost}/new", pattern="^q-", definition={"max-length": 4})
    for name, gone in losses(preview).items():
        await_depth(channel, name, before[name] - sum(gone))
    await_depth(channel, "dead", 6)


def test_bytes_are_estimated_and_a_ttl_spares_what_is_queued(api, vhost, channel):
    fill(channel, "q", 10)
    preview = preview_policy(api, vhost, {"max-length-bytes": 35}, section="operator-policies")
    assert preview["warnings"] == ["About 7 messages in 1 queue would be dropped at once."]
    preview = preview_policy(api, vhost, {"message-ttl": 0})
    assert preview["messages_dropped"] == 0 and "drops nothing" in preview["notes"][-1]
    api.put(f"policies/{vhost}/new", pattern="", definition={"message-ttl": 0})
    assert len(api.take(vhost, "q")) == 10


def test_the_mirrors_that_would_go_are_named(api, vhost, channel, shared):
    api.put(f"policies/{vhost}/ha", pattern="^q", definition={"ha-mode": "all"}, priority=1)
    fill(channel, "q", 0)
    assert eventually(lambda: api.get(f"queues/{vhost}/q")["mirrors"]) == [shared[0].name]
    going = [
        "1 queue would no longer be mirrored.",
        f"1 queue would lose copies on {shared[0].name}.",
    ]
    assert api.call("DELETE", f"previews/policies/{vhost}/ha")["warnings"] == going
    displacing = preview_policy(api, vhost, {"max-length": 9}, "^q", priority=2)
    assert displacing["warnings"] == ["Policy 'ha' would give way to 'new' on 1 queue.", *going]
    outranked = preview_policy(api, vhost, {"max-length": 9}, "^q")
    assert "would not apply to 1 queue" in outranked["warnings"][0] and not outranked["effects"]
    assert "would lose copies" in api.node.ctl("clear_policy", "-p", vhost, "ha", "--preview")
    assert len(api.get(f"policies/{vhost}")) == 1


def test_a_dead_letter_exchange_that_leads_nowhere_is_warned_of(api, vhost, channel):
    fill(channel, "q", 0)
    channel.queue_bind("q", "amq.direct")
    warning = "1 queue would dead-letter to an exchange that does not exist, or has no binding."
    for name, expected in (("typo", [warning]), ("amq.fanout", [warning]), ("amq.direct", [])):
        assert preview_policy(api, vhost, {"dead-letter-exchange": name})["warnings"] == expected


def test_a_preview_says_that_it_does_not_follow_dead_letters(api, vhost, channel):
    fill(channel, "q", 3)
    limit = {"max-length": 1}
    onward = preview_policy(api, vhost, limit | {"dead-letter-exchange": ""})
    assert "would lose up to 2 more, which are not counted" in onward["notes"][-1]
    assert "not counted" not in " ".join(preview_policy(api, vhost, limit)["notes"])


def test_a_preview_refuses_what_the_change_would(api, vhost):
    path = f"previews/policies/{vhost}/new"
    reply = api.send("PUT", path, {"pattern": "(", "definition": {"max-length": 1}})
    assert reply.status_code == 400
    assert api.send("DELETE", path).status_code == 404


def test_an_import_is_previewed_from_warrenctl(api, vhost, channel, tmp_path):
    fill(channel, "q", 5)
    api.put(f"policies/{vhost}/cap", pattern="^q", definition={"max-length": 9})
    definitions = {
        "users": [{"name": "stranger", "password": "secret"}],
        "policies": [{"name": "cap", "pattern": "^q", "definition": {"max-length": 2}}],
        "queues": [{"name": "one"}, {"name": "two"}],
    }
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps(definitions))
    assert api.node.ctl("import_definitions", "-p", vhost, str(file), "--preview").splitlines() == [
        "Warning: 3 messages in 1 queue would be dropped at once.",
        f"Warning: It would overwrite 1 policy: 'cap' in '{vhost}'.",
        "Warning: Not as in the file: left out its users, as the import is into one vhost.",
        "It would add 2 queues.",
        "It would change 1 queue.",
        f"  queue 'q' in '{vhost}': max-length 9 -> 2; drops 3",
        "This was a preview: nothing has been changed.",
    ]
    assert depth(channel, "q") == 5 and len(api.get(f"queues/{vhost}")) == 1
    report = api.call("POST", f"definitions/{vhost}?report=true", definitions)
    assert (report["added"], report["replaced"]) == ({"queue": 2}, {"policy": 1})
