"""A source behind a private certificate authority."""

from tests.migration.migrating import fill, migrate
from tests.support.certificates import Authority
from tests.support.messaging import drain
from tests.support.metadata import channel_on
from warrenmq.testing.ports import free_port


def test_nothing_moves_until_the_authority_is_trusted(start_cluster, target, tmp_path):
    authority = Authority(tmp_path / "tls")
    amqps, https, http = free_port(), free_port(), free_port()
    certificate, key = authority.issue("server")
    settings = [f"listeners.ssl.default = 127.0.0.1:{amqps}", f"management.ssl.port = {https}"]
    settings.append(f"management.tcp.port = {http}")
    for section in ("ssl_options", "management.ssl"):
        settings += [f"{section}.certfile = {certificate}", f"{section}.keyfile = {key}"]
    (source,) = start_cluster(1, "\n".join(settings))
    with channel_on(source) as channel:
        fill(channel, "secrets", [b"one", b"two"])
    options = ["--from", f"amqps://localhost:{amqps}", "--to", target.management_url]

    for api in (f"https://localhost:{https}", f"http://127.0.0.1:{http}"):
        refusal = migrate(*options, "--from-management", api, status=1)
        assert "certificate verify failed" in refusal

    trusting = ["--from-management", f"https://localhost:{https}", "--ca-file", authority.file]
    assert "Moved 2 messages" in migrate(*options, *trusting)
    with channel_on(target) as channel:
        assert drain(channel, "secrets") == [b"one", b"two"]
