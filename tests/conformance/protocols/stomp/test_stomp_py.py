"""stomp.py, in each version of the protocol and over WebSocket."""

from queue import Queue

import pytest
import stomp

from tests.support.brokers import VHOST
from tests.support.messaging import PATIENCE_S, drain

KINDS = {
    "1.0": stomp.Connection10,
    "1.1": stomp.Connection11,
    "1.2": stomp.Connection12,
    "websocket": stomp.WSConnection,
}


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.messages, self.receipts = Queue(), Queue()
        self.on_message, self.on_receipt = self.messages.put, self.receipts.put

    def message(self):
        return self.messages.get(timeout=PATIENCE_S)

    def receipt(self):
        return self.receipts.get(timeout=PATIENCE_S).headers["receipt-id"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_takes_a_job_and_answers_in_one_transaction(broker, name, channel, kind):
    if kind == "websocket":
        address, options = ("127.0.0.1", broker.ports.web_stomp), {"ws_path": "/ws"}
    else:
        address, options = ("127.0.0.1", broker.ports.stomp), {}
    if kind != "1.0":
        options |= {"vhost": VHOST, "heartbeats": (60_000, 60_000)}
    connection, inbox = KINDS[kind]([address], **options), Inbox()
    connection.set_listener("inbox", inbox)
    connection.connect("guest", "guest", wait=True, headers={"host": VHOST})
    try:
        connection.subscribe(f"/queue/{name}", id="jobs", ack="client-individual")
        headers = {"reply-to": "/temp-queue/answers", "persistent": "true", "receipt": "sent"}
        connection.send(f"/queue/{name}", "grüß", "text/plain", headers)
        assert inbox.receipt() == "sent"
        job = inbox.message()
        assert (job.body, job.headers["content-type"]) == ("grüß", "text/plain")

        transaction = connection.begin()
        connection.send(job.headers["reply-to"], "done", transaction=transaction)
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"]}.get(kind, ["ack"])
        connection.ack(*(job.headers[name] for name in names), transaction=transaction)
        connection.commit(transaction, receipt="committed")
        assert inbox.receipt() == "committed"
        assert inbox.message().body == "done"
    finally:
        connection.disconnect(receipt="gone")
    assert inbox.receipt() == "gone"
    assert drain(channel, name) == []
