import json
import subprocess
from pathlib import Path

from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.npm import environment_with


def test_rabbitmqs_javascript_client(broker):
    script = Path(__file__).with_name("tour.js")
    output = subprocess.check_output(
        ["node", script, str(broker.ports.stream), VHOST, unique("js")],
        env=environment_with("rabbitmq-stream-js-client", "1.0.0"),
        timeout=60,
    )
    assert json.loads(output) == {
        "plain": {
            "bodies": ["a", "b", "c"],
            "id": "first",
            "headers": {"n": 1},
            "sequence": 10,
            "firstChunk": 0,
        },
        "filtered": [0, 2],
        "takenOver": ["pear", "apple"],
        "superStream": ["east", "west"],
    }
