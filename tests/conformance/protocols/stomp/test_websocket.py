"""STOMP over WebSocket: the upgrade, and StompJS in a real browser."""

from pathlib import Path

import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from tests.support import npm
from tests.support.brokers import VHOST
from tests.support.browsers import chromium
from tests.support.http_api import eventually
from tests.support.messaging import PATIENCE_S, await_message, drain, publish
from tests.support.stomp_wire import frame

STOMPJS = ("@stomp/stompjs", "7.2.1")
OPTIONS = {"proxy": None, "open_timeout": PATIENCE_S}


def test_frames_may_be_cut_anywhere_and_are_answered_in_text(broker, new_user):
    user = new_user()
    with connect(f"ws://127.0.0.1:{broker.ports.web_stomp}/ws", **OPTIONS) as socket:
        opening = frame("CONNECT", accept_version="1.1", host=VHOST, **user)
        socket.send(opening[:10].decode())
        socket.send(opening[10:])
        assert socket.recv(PATIENCE_S).startswith("CONNECTED\n")
        (listed,) = eventually(
            lambda: [row for row in broker.api.get("connections") if row["user"] == user["login"]]
        )
        assert listed["protocol"] == "Web STOMP 1.1"


def test_another_path_is_not_found(broker):
    with pytest.raises(InvalidStatus, match="404"):
        connect(f"ws://127.0.0.1:{broker.ports.web_stomp}/stomp", **OPTIONS)


def test_stompjs_in_a_browser(broker, name, channel, queue, new_queue):
    modules = Path(npm.environment_with(*STOMPJS)["NODE_PATH"])
    answers = new_queue()
    publish(channel, queue, b"hello", correlation_id="a:b", reply_to=answers)
    where = {
        "url": f"ws://127.0.0.1:{broker.ports.web_stomp}/ws",
        "vhost": VHOST,
        "topic": f"/topic/{name}",
        "queue": f"/amq/queue/{queue}",
    }
    with chromium() as browser:
        page = browser.new_page()
        page.add_script_tag(path=modules / STOMPJS[0] / "bundles/stomp.umd.js")
        script = Path(__file__).with_name("chat.js").read_text()
        seen = page.evaluate(script.rstrip(";\n"), where)
    assert seen == {
        "version": "1.2",
        "subprotocol": "v12.stomp",
        "waiting": ["hello", "a:b"],
        "heard": 202,
    }
    assert await_message(channel, answers).body == b"\0\xff\n\0"
    assert drain(channel, queue) == []
