"""Publish through one node and consume through another, while the queue's leader is killed.

The clients are plain pika, with no code for reconnecting or retrying. Run it with `make demo`.
"""

import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pika

from warrenmq.core.errors import BrokerError
from warrenmq.testing.nodes import LocalCluster

QUEUE = "orders"
MESSAGES = 2000
PATIENCE_SECONDS = 15

warnings.filterwarnings("ignore", "BlockingConnection is deprecated")


def connect(node):
    return pika.BlockingConnection(pika.URLParameters(node.url))


def declare_mirrored_queue(node):
    """A queue's first leader is the node that it was declared on."""
    node.ctl("set_policy", "mirror", f"^{QUEUE}$", '{"ha-mode": "all"}')
    with connect(node) as connection:
        connection.channel().queue_declare(QUEUE, durable=True)


def publish(node, victim):
    """Return the time of each confirm. Halfway through, kill `victim`."""
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
    confirmed_at = []
    with connect(node) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for number in range(MESSAGES):
            if number == MESSAGES // 2:
                print(
                    f"{number:,} confirmed. Now: kill -9 {victim.pid} ({victim.name}, the leader)"
                )
                victim.kill()
            channel.basic_publish("", QUEUE, str(number), persistent)
            confirmed_at.append(time.monotonic())
    return confirmed_at


def consume(node):
    """Return each message's number, and whether it was marked as redelivered."""
    arrivals = []
    with connect(node) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=100)
        for method, _, body in channel.consume(QUEUE, inactivity_timeout=PATIENCE_SECONDS):
            if method is None:
                break
            arrivals.append((int(body), method.redelivered))
            channel.basic_ack(method.delivery_tag)
            if int(body) == MESSAGES - 1:
                break
    return arrivals


def report(confirmed_at, arrivals):
    """Print the outcome, and return how many confirmed messages never arrived."""
    numbers = list(dict.fromkeys(number for number, _ in arrivals))
    lost = len(set(range(len(confirmed_at))) - set(numbers))
    marked = sum(redelivered for _, redelivered in arrivals)
    pause = max(later - earlier for earlier, later in pairwise(confirmed_at))
    order = "in order" if numbers == sorted(numbers) else "OUT OF ORDER"
    print(f"\n  Confirmed      {len(confirmed_at):,}")
    print(f"  Arrived        {len(numbers):,}, {order}")
    print(f"  Lost           {lost:,}")
    print(f"  Repeated       {len(arrivals) - len(numbers):,} ({marked:,} marked as redelivered)")
    print(f"  Longest pause  {pause * 1000:,.0f} ms between two confirms")
    print("\nNeither client reconnected.")
    return lost


def main():
    print("Starting a cluster of three nodes")
    with tempfile.TemporaryDirectory() as folder, LocalCluster(Path(folder), 3) as cluster:
        leader, entrance, outlet = cluster
        declare_mirrored_queue(leader)
        print(f"The queue '{QUEUE}' is led by {leader.name} and mirrored on the other two")
        print(f"Publishing {MESSAGES:,} persistent messages through {entrance.name}")
        print(f"Consuming them through {outlet.name}")
        with ThreadPoolExecutor() as threads:
            consuming = threads.submit(consume, outlet)
            confirmed_at = publish(entrance, victim=leader)
            return 1 if report(confirmed_at, consuming.result()) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BrokerError as error:
        sys.exit(f"Error: {error}")
