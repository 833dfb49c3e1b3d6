import json
import subprocess
from pathlib import Path

from tests.support.messaging import unique
from tests.support.npm import environment_with


def test_a_javascript_work_queue(broker):
    lengths = [*range(1, 200), 0, 100_000]
    script = Path(__file__).with_name("word_count.js")
    output = subprocess.check_output(
        ["node", script, broker.vhost_url, unique("words")],
        input="\n".join("word " * length for length in lengths),
        env=environment_with("amqplib", "2.4.4"),
        text=True,
        timeout=60,
    )
    assert json.loads(output) == [length or "rejected" for length in lengths]
