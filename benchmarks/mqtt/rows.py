"""The MQTT rows, their targets, and their table."""

import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median
from subprocess import TimeoutExpired
from threading import Barrier, BrokenBarrierError
from typing import Final, NamedTuple

from benchmarks import page
from benchmarks.brokers import OURS, title_of
from benchmarks.client import BenchmarkError
from benchmarks.command import Attempts
from benchmarks.limits.bystander import bystanders
from benchmarks.load import Load
from benchmarks.mqtt.devices import allow_many_sockets, crowd, fan_in, fan_out
from benchmarks.mqtt.servers import MOSQUITTO, serving

RABBITMQ: Final = "4.2.5"
# For each node. Its process, and the one with its clients, need as many descriptors.
_DEVICES: Final = 15_000
_DEVICE_TOPIC: Final = "devices/{}/#"
# For a crowd to connect. A broker that needs longer is shown as over this.
_CROWD_MAX_SECONDS: Final = 150
_PATIENCE_SECONDS: Final = 900


class MqttLine(NamedTuple):
    """One line of the table."""

    title: str
    unit: str
    target: str = "-"
    # Given each broker's figure. It raises KeyError if it needs one that was not measured.
    holds: Callable[[dict[str, float]], bool] | None = None


class MqttRow(NamedTuple):
    # Gives one figure for each line.
    measure: Callable[[str, Load], Sequence[float]]
    lines: Sequence[MqttLine]
    brokers: Sequence[str] = (OURS, RABBITMQ, MOSQUITTO)


def _rates(
    clients: int, *runs: Callable[[int, int, float], float]
) -> Callable[[str, Load], list[float]]:
    def measure(broker: str, load: Load) -> list[float]:
        count, medians = max(1, int(clients * load.scale)), []
        with serving(broker) as server:
            for run in runs:
                port = server.ports[0]
                _, *rates = (run(port, count, load.seconds) for _ in range(1 + load.repeats))
                medians.append(median(rates))
        return medians

    return measure


def _idle(broker: str, load: Load) -> list[float]:
    names = [f"idle-{n}" for n in range(load.scaled(_DEVICES))]
    with serving(broker) as server, crowd(server.ports[0], ["first"], _DEVICE_TOPIC):
        time.sleep(load.seconds)
        before = server.memory_bytes()
        with crowd(server.ports[0], names, _DEVICE_TOPIC):
            time.sleep(2 * load.seconds)
            return [(server.memory_bytes() - before) / len(names) / 1024]


def _reconnect(broker: str, load: Load) -> list[float]:
    """Every device loses its connection at once, and is subscribed again through the next node."""
    context, waits, seconds = get_context("spawn"), list[float](), 0.0
    with (
        serving(broker, 3) as server,
        context.Manager() as manager,
        ProcessPoolExecutor(3, context) as pool,
    ):
        ports, barrier = server.ports, manager.Barrier(4, timeout=_PATIENCE_SECONDS)
        jobs = [
            pool.submit(_come_twice, ports[n - 1], ports[n], load.scaled(_DEVICES), barrier)
            for n in range(3)
        ]
        try:
            barrier.wait()
            with bystanders(server.amqp_ports, waits):
                barrier.wait()
                started = time.monotonic()
                barrier.wait()
                barrier.wait()
                seconds = time.monotonic() - started
            barrier.wait()
        except (BenchmarkError, TimeoutExpired):
            # RabbitMQ's time stands even if the other client has given up on it.
            if broker == OURS or not seconds:
                raise
        finally:
            barrier.abort()
            # A crowd's own failure says more than the barrier that it broke.
            errors = [job.exception() for job in jobs]
            for error in errors:
                if error is not None and not isinstance(error, BrokenBarrierError):
                    raise error
    return [min(seconds, _CROWD_MAX_SECONDS), max(waits, default=math.nan)]


def _come_twice(first_port: int, second_port: int, count: int, barrier: Barrier) -> None:
    # Real devices take none of the broker's CPU time, nor of the other client's.
    os.nice(19)
    names = [f"device-{first_port}-{n}" for n in range(count)]
    try:
        with crowd(first_port, names, _DEVICE_TOPIC, seconds_max=_CROWD_MAX_SECONDS):
            barrier.wait()
            barrier.wait()
        # A node has too few descriptors for two crowds, so the last must have left.
        barrier.wait()
        with crowd(second_port, names, _DEVICE_TOPIC, seconds_max=_CROWD_MAX_SECONDS):
            barrier.wait()
            barrier.wait()
    except BaseException:
        barrier.abort()
        raise


ROWS: Final = {
    "mqtt-fan-in": MqttRow(
        _rates(100, fan_in),
        [
            MqttLine(
                "QoS 1, from 100 publishers to one persistent session",
                "/s",
                "5 times RabbitMQ's",
                lambda of: of[OURS] >= 5 * of[RABBITMQ],
            )
        ],
    ),
    "mqtt-fan-out": MqttRow(
        _rates(1_000, partial(fan_out, burst=50, ahead=2), partial(fan_out, burst=1, ahead=1)),
        [
            MqttLine(
                "QoS 0, deliveries to 1,000 subscribers, in bursts of 50",
                "/s",
                "3 times RabbitMQ's, and Mosquitto's",
                lambda of: of[OURS] >= max(3 * of[RABBITMQ], of[MOSQUITTO]),
            ),
            MqttLine("The same, one message at a time", "/s"),
        ],
    ),
    "mqtt-idle": MqttRow(
        _idle,
        [
            MqttLine(
                "Each of 15,000 idle subscribers", "KiB", "under 8 KiB", lambda of: of[OURS] < 8
            )
        ],
    ),
    "mqtt-reconnect": MqttRow(
        _reconnect,
        [
            MqttLine(
                "45,000 reconnect and subscribe, on three nodes",
                "s",
                "a third of RabbitMQ's",
                lambda of: 3 * of[OURS] <= of[RABBITMQ],
            ),
            MqttLine(
                "Another client's longest wait meanwhile", "s", "0.1 s", lambda of: of[OURS] <= 0.1
            ),
        ],
        (OURS, RABBITMQ),
    ),
}


def compare_mqtt(keys: list[str], chosen: list[str], load: Load, attempts: Attempts) -> str:
    """Returns the table. Mosquitto runs whenever RabbitMQ does."""
    allow_many_sockets()
    titles: dict[str, str] = {each: title_of(each) for each in (OURS, RABBITMQ) if each in chosen}
    if RABBITMQ in chosen:
        titles[MOSQUITTO] = "Mosquitto"
    cells = []
    for key in keys:
        row, figures = ROWS[key], dict[str, Sequence[float]]()
        for broker in filter(titles.__contains__, row.brokers):
            with attempts.attempt(f"{titles[broker]}, {key}", lambda: None):
                figures[broker] = row.measure(broker, load)
                attempts.note(_shown(figures[broker][0], row.lines[0].unit))
        for index, line in enumerate(row.lines):
            of = {broker: each[index] for broker, each in figures.items()}
            shown = [_shown(of[each], line.unit) if each in of else "-" for each in titles]
            cells.append([line.title, *shown, line.target, _verdict(line, of)])
    return page.table(["MQTT 3.1.1", *titles.values(), "Target", "Met"], cells)


def _shown(figure: float, unit: str) -> str:
    if math.isnan(figure):
        return "it gave up"
    is_cut_short = unit == "s" and figure == _CROWD_MAX_SECONDS
    return "over " * is_cut_short + page.quantity(figure, unit)


def _verdict(line: MqttLine, figures: dict[str, float]) -> str:
    try:
        return page.verdict(line.holds(figures)) if line.holds else "-"
    except KeyError:
        return "-"
