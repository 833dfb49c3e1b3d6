"""A broker of AMQP 1.0 without streams, which refuses any link that has a filter."""

import threading

from proton import Condition, Message, symbol
from proton.handlers import MessagingHandler
from proton.reactor import ApplicationEvent, Container, EventInjector

from warrenmq.testing.ports import free_port

# What RabbitMQ 3.13 says of a queue that is asked for an offset.
_REFUSAL = Condition("amqp:precondition-failed", "invalid arg 'x-stream-offset' for queue 'out'")


class PlainBroker(MessagingHandler):
    """Each link that it takes gets one message."""

    def __init__(self, product):
        super().__init__()
        self.port = free_port()
        self.refusals = 0
        self._product = product
        self._events = EventInjector()
        self._container = Container(self)
        self._container.selectable(self._events)
        self._container.listen(f"127.0.0.1:{self.port}")
        self._thread = threading.Thread(target=self._container.run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._events.trigger(ApplicationEvent("finish"))
        self._thread.join()

    def on_finish(self, _):
        self._container.stop()

    def on_connection_opening(self, event):
        event.connection.properties = {symbol("product"): self._product}

    def on_link_opening(self, event):
        source = event.link.remote_source
        if source.filter.next() is None:
            event.link.source.copy(source)
        else:
            self.refusals += 1
            event.session.condition = _REFUSAL
            event.session.close()

    def on_sendable(self, event):
        if not hasattr(event.sender, "has_sent"):
            event.sender.has_sent = True
            event.sender.send(Message(b"one", inferred=True))
