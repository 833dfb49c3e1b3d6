import pytest

from tests.support.messaging import channel_error, drain, numbered, publish

KEYS = numbered(120)


def spread(channel, exchange, queues, address=lambda key: {"routing_key": key}):
    """Publish each of KEYS, and return the set that each queue got."""
    plain = channel.connection.channel()
    for key in KEYS:
        options = address(key.decode())
        publish(plain, options.pop("routing_key", "same"), key, exchange=exchange, **options)
    shares = [drain(plain, queue) for queue in queues]
    assert sorted(key for share in shares for key in share) == sorted(KEYS)
    return [set(share) for share in shares]


@pytest.mark.parametrize(
    ("arguments", "address"),
    [
        ({}, lambda key: {"routing_key": key}),
        ({"hash-header": "shard"}, lambda key: {"headers": {"shard": key}}),
        ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
        ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
        ({"hash-property": "timestamp"}, lambda key: {"timestamp": int(key)}),
    ],
    ids=["key", "header", "message_id", "correlation_id", "timestamp"],
)
def test_each_value_always_goes_to_one_queue(channel, new_exchange, new_queue, arguments, address):
    exchange = new_exchange("x-consistent-hash", arguments)
    queues = [new_queue(bound_to=exchange, key="10") for _ in range(2)]
    shares = spread(channel, exchange, queues, address)
    assert all(shares)
    assert spread(channel, exchange, queues, address) == shares


def test_the_binding_key_is_a_weight(channel, new_exchange, new_queue):
    exchange = new_exchange("x-consistent-hash")
    queues = [new_queue(bound_to=exchange, key=weight) for weight in ("2", "20")]
    light, heavy = spread(channel, exchange, queues)
    assert len(heavy) > 2 * len(light)


def test_a_new_queue_takes_keys_only_for_itself(channel, new_exchange, new_queue):
    exchange = new_exchange("x-consistent-hash")
    queues = [new_queue(bound_to=exchange, key="5") for _ in range(2)]
    before = spread(channel, exchange, queues)
    newcomer = new_queue(bound_to=exchange, key="5")
    first, second, taken = spread(channel, exchange, [*queues, newcomer])
    assert taken and first <= before[0] and second <= before[1]
    channel.queue_delete(newcomer)
    assert spread(channel, exchange, queues) == before


@pytest.mark.parametrize(
    ("weight", "complaint"),
    [
        ("heavy", 'The binding key must be an integer: <<"heavy">>'),
        ("0", "The binding key must be greater than 0"),
    ],
)
def test_bad_weight(channel, new_exchange, queue, weight, complaint):
    with channel_error(406, f"PRECONDITION_FAILED - {complaint}"):
        channel.queue_bind(queue, new_exchange("x-consistent-hash"), weight)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"hash-property": "app_id"}, "Unsupported property: app_id"),
        (
            {"hash-property": "message_id", "hash-header": "shard"},
            "hash-header and hash-property are mutually exclusive",
        ),
    ],
)
def test_bad_arguments(channel, arguments, complaint):
    with channel_error(406, f"PRECONDITION_FAILED - {complaint}"):
        channel.exchange_declare("never", "x-consistent-hash", arguments=arguments)
