"""Sets federation up between the drill's brokers, and checks what a two-way pair delivers."""

import json
from collections import Counter

import pika

from tests.support.messaging import Consumer, bodies, eventually, publish
from warrenmq.client.requests import bind, declare_exchange

PAIR_MESSAGES = 1000
PATIENCE_S = 120


def federate(up, down, name, apply_to):
    """With hops to spare, so that only the check for loops keeps a message from coming back."""
    upstream = {"uri": up.uris, "reconnect-delay": 1, "queue-type": "quorum", "max-hops": 5}
    down.set_parameter("federation-upstream", name, upstream)
    definition = json.dumps({"federation-upstream": name})
    down.ctl("set_policy", name, f"^{name}$", definition, "--apply-to", apply_to)


def federate_exchange(up, down, exchange, queue):
    """`queue` is bound downstream, with its name as the key."""
    for side in (up, down):
        side.call(declare_exchange(exchange, "direct"))
    down.declare(queue)
    down.call(bind(queue, exchange, queue))
    federate(up, down, exchange, "exchanges")


def federate_queue(up, down, queue):
    for side in (up, down):
        side.declare(queue)
    federate(up, down, queue, "queues")


def check_two_way_pair(stage):
    """Each side publishes, and each is to get every message of both exactly once."""
    name, sides = "each-once", (stage.ours, stage.theirs)
    for up, down in (sides, sides[::-1]):
        federate_exchange(up, down, name, name)
    urls = [pika.URLParameters(f"{side.nodes[0].url}?heartbeat=0") for side in sides]
    with pika.BlockingConnection(urls[0]) as ours, pika.BlockingConnection(urls[1]) as theirs:
        channels = [ours.channel(), theirs.channel()]
        consumers = [Consumer(channel, name, auto_ack=True) for channel in channels]

        def exchange_word(word):
            """A link keeps order, so whatever it had to carry before has then arrived."""

            def has_crossed():
                for index, channel in enumerate(channels):
                    publish(channel, name, b"%s %d" % (word, index), exchange=name)
                return all(
                    each.poll() and b"%s %d" % (word, 1 - index) in bodies(each.arrived)
                    for index, each in enumerate(consumers)
                )

            eventually(has_crossed, "the two-way pair", PATIENCE_S)

        exchange_word(b"first")
        sent = [b"%d" % number for number in range(2 * PAIR_MESSAGES)]
        for index, channel in enumerate(channels):
            channel.confirm_delivery()
            publish(channel, name, *sent[index::2], exchange=name, delivery_mode=2)
        # Once for the messages, and once for any that a link might send back.
        exchange_word(b"then")
        exchange_word(b"last")
        for consumer in consumers:
            counts = Counter(filter(bytes.isdigit, bodies(consumer.arrived)))
            assert counts == Counter(sent), "a two-way pair lost or repeated a message"
    print(f"a two-way pair: each side got each of {len(sent)} messages once", flush=True)
