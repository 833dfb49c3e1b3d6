import asyncio

from faststream.rabbit import ExchangeType, RabbitBroker, RabbitExchange, RabbitQueue

from tests.support.messaging import PATIENCE_S, unique


def run(application, scenario):
    async def main():
        async with asyncio.timeout(PATIENCE_S), application:
            await application.start()
            return await scenario()

    return asyncio.run(main())


def test_requests_are_answered_by_direct_reply_to(broker):
    application, queue = RabbitBroker(broker.vhost_url), unique("faststream")

    @application.subscriber(queue)
    async def total(numbers: list[int]) -> int:
        return sum(numbers)

    async def ask():
        replies = [await application.request([number, 10], queue) for number in range(5)]
        return [await reply.decode() for reply in replies]

    assert run(application, ask) == [10, 11, 12, 13, 14]


def test_a_pipeline_routes_by_headers_and_dead_letters_failures(broker):
    application, finished = RabbitBroker(broker.vhost_url), asyncio.Queue()
    exchange = RabbitExchange(unique("orders"), ExchangeType.HEADERS)
    priced, failed = unique("priced"), unique("failed")
    orders = RabbitQueue(
        unique("orders"),
        arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": failed},
        bind_arguments={"x-match": "all", "kind": "order"},
    )

    @application.subscriber(orders, exchange)
    @application.publisher(priced)
    async def price_each(quantity: int) -> float:
        return 12 / quantity

    @application.subscriber(priced)
    async def on_priced(price: float):
        finished.put_nowait(("priced", price))

    @application.subscriber(failed)
    async def on_failed(quantity: int):
        finished.put_nowait(("failed", quantity))

    async def order():
        for kind, quantity in [("enquiry", 1), ("order", 4), ("order", 0)]:
            await application.publish(quantity, exchange=exchange, headers={"kind": kind})
        return {await finished.get() for _ in range(2)}

    assert run(application, order) == {("priced", 3.0), ("failed", 0)}
