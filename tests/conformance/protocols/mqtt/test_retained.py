from tests.support.messaging import eventually, unique


def retained_for(device, sender, pattern, qos=1):
    """All that a new subscription is sent. Filters are replayed in turn, so one marks the end."""
    end = unique("end")
    sender.publish(end, "end", retain=True)
    subscriber = device()
    subscriber.subscribe(pattern, qos)
    subscriber.subscribe(end, qos)
    return list(iter(lambda: (m := subscriber.next()).topic != end and m, False))


def test_a_new_subscription_gets_the_last_retained_message(device, sender, topic):
    sender.publish(topic, "old", retain=True)
    sender.publish(topic, "new", retain=True, UserProperty=[("a", "b")])
    sender.publish(topic, "not retained")
    (message,) = retained_for(device, sender, topic)
    assert (message.payload, message.retain, message.qos) == (b"new", True, 1)
    assert message.properties.UserProperty == [("a", "b")]
    assert [each.qos for each in retained_for(device, sender, topic, 0)] == [0]


def test_an_empty_payload_clears_it(device, sender, topic):
    sender.publish(topic, "x", retain=True)
    sender.publish(topic, "", retain=True)
    assert retained_for(device, sender, topic) == []


def test_retain_handling(device, sender, topic):
    for name in ("always", "if-new", "never", "end"):
        sender.publish(f"{topic}/{name}", name, retain=True)
    subscriber, seen = device(), []
    for name, handling, count in [("always", 0, 1)] * 2 + [("if-new", 1, 1), ("if-new", 1, 0)]:
        subscriber.subscribe(f"{topic}/{name}", retainHandling=handling)
        seen += subscriber.payloads(count)
    subscriber.subscribe(f"{topic}/never", retainHandling=2)
    subscriber.subscribe(f"{topic}/end")
    assert [*seen, subscriber.next().payload] == [b"always", b"always", b"if-new", b"end"]


def test_it_expires(device, sender, topic):
    sender.publish(topic, "x", retain=True, MessageExpiryInterval=1)
    eventually(lambda: not retained_for(device, sender, topic), "the message to expire")


def test_wildcards_match_retained_messages(device, sender, topic, warrenmq_only):
    for name in ("", "/a", "/a/b", "/c/b", "/v1.0"):
        sender.publish(topic + name, f"<{name}>", retain=True)
    sender.publish(f"${topic}/a/{topic}", "hidden", retain=True)

    def found(pattern):
        return sorted(
            each.topic.removeprefix(topic) for each in retained_for(device, sender, pattern)
        )

    assert found(f"{topic}/#") == ["", "/a", "/a/b", "/c/b", "/v1.0"]
    assert found(f"{topic}/+") == ["/a", "/v1.0"]
    assert found(f"{topic}/+/b") == ["/a/b", "/c/b"]
    assert found(f"+/a/{topic}") == []
    assert found(f"${topic}/#") == [f"${topic}/a/{topic}"]


def test_many_are_sent_within_the_clients_window(device, sender, topic, warrenmq_only):
    for number in range(600):
        sender.send(f"{topic}/{number}", str(number), retain=True)
    found = retained_for(device, sender, f"{topic}/#")
    assert sorted(int(each.payload) for each in found) == list(range(600))


def test_replaced_messages_are_removed_and_none_can_be_forged(device, broker, topic, warrenmq_only):
    vhost = unique("retaining")
    broker.api.put(f"vhosts/{vhost}")
    broker.api.put(f"permissions/{vhost}/guest", configure=".*", write=".*", read=".*")
    broker.api.put(f"policies/{vhost}/all", pattern=".*", definition={"max-length": 0})

    def guest():
        return device(user=f"{vhost}:guest", password="guest")

    publisher = guest()
    for number in range(20):
        publisher.publish(topic, str(number), retain=True)
    broker.api.publish(vhost, "amq.mqtt.retained", "forged")
    path = f"queues/{vhost}/amq.mqtt.retained"
    eventually(lambda: broker.api.get(path)["messages"] == 1, "the old records to go")
    assert [each.payload for each in retained_for(guest, publisher, "#")] == [b"19"]
    broker.api.call("DELETE", f"vhosts/{vhost}")
