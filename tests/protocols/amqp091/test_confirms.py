"""Whatever order the queues answer in, the publisher hears the truth about each tag once."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st
from pika.spec import Basic

from tests.support.client_bench import Bench
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.channel.confirms import Confirms


def new_confirms():
    bench = Bench()
    client = bench.connect()
    runtime = Runtime(bench.clock, Random(0))
    return client, Confirms(runtime, client.connection.outbox, 1, Traffic())


@given(
    st.lists(st.lists(st.sampled_from([True, True, False]), min_size=1, max_size=3), max_size=20),
    st.randoms(use_true_random=False),
)
def test_each_tag_is_settled_once_and_only_after_its_last_answer(verdicts, random):
    client, confirms = new_confirms()
    tags = [confirms.issue(len(answers)) for answers in verdicts]
    due = [(tag, answer) for tag in tags for answer in verdicts[tag - 1]]
    random.shuffle(due)
    heard = {}
    while due:
        for _ in range(random.randint(1, len(due))):
            confirms.confirm(*due.pop())
        for method in client.methods():
            last = method.delivery_tag
            assert last not in heard
            for tag in range(1 if method.multiple else last, last + 1):
                heard.setdefault(tag, isinstance(method, Basic.Ack))
        assert heard.keys() == set(tags) - {tag for tag, _ in due}
    assert heard == {tag: all(verdicts[tag - 1]) for tag in tags}
    assert confirms.outstanding() == 0


def test_acks_are_cumulative_again_once_a_slow_answer_is_in():
    client, confirms = new_confirms()
    slow, quick, *later = [confirms.issue(1) for _ in range(100)]
    confirms.confirm(quick, True)
    assert [(m.delivery_tag, m.multiple) for m in client.methods()] == [(2, False)]
    for tag in [*later, slow]:
        confirms.confirm(tag, True)
    assert [(m.delivery_tag, m.multiple) for m in client.methods()] == [(100, True)]
