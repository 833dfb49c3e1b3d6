"""A wrong command line or request gets one clear line, which never has the password in it."""

import pytest
from click.testing import CliRunner

from tests.support.http_api import Api
from warrenmq.cli.migrate.command import migrate
from warrenmq.testing.ports import free_port

PASSWORD = "hunter2"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--from amqp://guest:PW@{old} --to amqp://{new}", "answered 401 to user 'guest'"),
        ("--from amqp://{old} --to amqp://guest:PW@{new}", "answered 401 to user 'guest'"),
        ("--from amqp://guest:PW@{closed} --to amqp://{new}", "cannot reach http://127.0.0.1"),
        ("--from amqp://{old} --to amqp://guest:PW@{closed}", "cannot reach http://127.0.0.1"),
        ("--from amqp://{old} --to http://guest:PW@{new}", "http://{new}"),
        ("--from guest:PW@{old} --to amqp://{new}", "--from takes amqp|amqps://"),
        ("--from amqp://guest:PW/x@{old} --to amqp://{new}", "percent-encoded"),
        ("--from amqp://guest:PW@{old}/shop --to amqp://{new}", "must not name a vhost"),
        ("--from amqp://{old} --to amqp://{new} amqp://guest:PW@{new}", "with --from and --to"),
        ("--from amqp://{old} --to amqp://{new} --follow", "name it with --vhost"),
        ("--from amqp://{old} --to amqp://{new} --vhost none", "has no vhost 'none'"),
        ("--from amqp://{old} --to amqp://{new} --vhost none --back", "has no vhost 'none'"),
        ("--from amqp://{old} --to amqp://{new} --vhost / --follow --dry-run", "without --follow"),
        ("--from amqp://{old} --to http://guest:PW@{new} --vhost / --follow", "as an AMQP URL"),
        ("--from amqp://{old} --to amqp://{old}", "the same cluster"),
        ("--from amqp://{old} --to amqp://{new} --to amqp://{old}", "not in the other target"),
    ],
)
def test_a_mistake_is_named_without_the_password(source, target, options, complaint):
    ports = {"old": source.port, "new": target.port, "closed": free_port()}
    addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}

    result = CliRunner().invoke(
        migrate, options.format(**addresses).replace("PW", PASSWORD), catch_exceptions=False
    )

    assert result.exit_code in (1, 2)
    assert complaint.format(**addresses) in result.output.splitlines()[-1]
    assert PASSWORD not in result.output


def test_the_target_needs_an_administrator(source, target):
    Api(target).add_user("clerk", "management")
    clerk = f"amqp://clerk:secret@127.0.0.1:{target.port}"
    result = CliRunner().invoke(migrate, ["--from", source.url, "--to", clerk])
    assert result.exit_code == 1 and "'clerk' is no administrator" in result.output


def test_a_malformed_batch_is_a_bad_request(target):
    reply = Api(target).send("POST", "migration/messages/%2F", data=b"\xc1")
    assert reply.status_code == 400 and "not a batch of messages" in reply.json()["reason"]
