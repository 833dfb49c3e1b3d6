"""The faults. Each lasts for its `with` block, and gives the hosts that should go on serving.

`hosts` comes shuffled, so the first is a random victim.
"""

import os
import signal
from contextlib import ExitStack, contextmanager
from itertools import permutations

from tests.chaos.hosts import CLUSTER_PORT, ETCD_PORT, publish_addresses, run
from tests.support.messaging import eventually
from tests.support.metadata import etcd_pids
from warrenmq.core.catalog.machines import core_name

START_S = 90
# These are for a drill with several cores.
CORE_FAULTS = ("kill_core", "change_cores")


def await_ready(hosts):
    for host in hosts:
        eventually(host.is_ready, f"{host.name} to open for clients", START_S)


@contextmanager
def kill(hosts, random):
    victim, *others = hosts
    victim.end()
    yield others
    eventually(lambda: not etcd_pids(victim), f"the etcd of {victim.name} to die with it")
    victim.start()


@contextmanager
def kill_core(hosts, random):
    """Its supervisor starts it again at once."""
    victim = next((host for host in hosts if host.cores > 1), None)
    assert victim is not None, "kill_core needs a node with several cores"
    number = random.randint(1, victim.cores)
    ready = f"{core_name(victim.name, number)} is ready for clients".encode()
    starts = victim.log_file.read_bytes().count(ready)
    os.kill(victim.core_pids()[number], signal.SIGKILL)
    yield [host for host in hosts if host is not victim]
    # The port says nothing, since the other cores keep it open.
    eventually(
        lambda: victim.log_file.read_bytes().count(ready) > starts, "the core to return", START_S
    )


@contextmanager
def change_cores(hosts, random):
    """The machine is killed, and comes back with another number. Some node keeps several."""
    victim, *others = hosts
    victim.end()
    fewest = 1 if any(other.cores > 1 for other in others) else 2
    victim.cores = random.choice([n for n in range(fewest, 5) if n != victim.cores])
    eventually(lambda: not etcd_pids(victim), f"the etcd of {victim.name} to die with it")
    victim.start()
    yield others


@contextmanager
def kill_etcd(hosts, random):
    hosts[0].signal(signal.SIGKILL, broker=False, etcd=True)
    yield hosts


@contextmanager
def kill_majority(hosts, random):
    for host in hosts[1:]:
        host.end()
    yield []
    for host in hosts[1:]:
        host.start()


@contextmanager
def kill_all(hosts, random):
    for host in hosts:
        host.signal(signal.SIGKILL)
    for host in hosts:
        host.end()
    # The first few have a head start: perhaps a majority, perhaps not.
    early = random.randrange(len(hosts))
    for host in hosts[:early]:
        host.start()
    yield []
    for host in hosts[early:]:
        host.start()


@contextmanager
def new_addresses(hosts, random):
    """Each comes back on another's address, and most start before the names follow."""
    for host in hosts:
        host.end()
    addresses = [host.ip for host in hosts]
    for host, ip in zip(hosts, addresses[1:] + addresses[:1], strict=True):
        host.move_to(ip)
    run("ip neigh flush dev bridge0")
    for host in hosts[:-1]:
        host.start()
    yield []
    publish_addresses(hosts)
    hosts[-1].start()


@contextmanager
def rolling_restart(hosts, random):
    """As an impatient operator does it: on to the next as soon as a node is open."""
    for host in hosts:
        status = host.end(signal.SIGTERM)
        assert status == 0, f"{host.name} exited with {status}"
        host.start()
        await_ready([host])
    yield []


@contextmanager
def freeze(hosts, random):
    victim, *others = hosts
    # A stalled process, or a whole machine that is paused.
    with_etcd = random.random() < 0.5
    victim.signal(signal.SIGSTOP, etcd=with_etcd)
    yield others
    victim.signal(signal.SIGCONT, etcd=with_etcd)


@contextmanager
def isolate(hosts, random):
    victim, *others = hosts
    with _blocked([pair for other in others for pair in ((victim, other), (other, victim))]):
        yield others


@contextmanager
def cut_one_link(hosts, random):
    with _blocked([(hosts[0], hosts[1]), (hosts[1], hosts[0])]):
        yield hosts[2:]


@contextmanager
def mute(hosts, random):
    """The victim hears the others, but they do not hear it."""
    victim, *others = hosts
    with _blocked([(victim, other) for other in others]):
        yield others


@contextmanager
def deafen(hosts, random):
    """The others hear the victim, but it does not hear them."""
    victim, *others = hosts
    with _blocked([(other, victim) for other in others]):
        yield others


@contextmanager
def cut_one_way(hosts, random):
    with _blocked([(hosts[0], hosts[1])]):
        yield hosts[2:]


@contextmanager
def cut_brokers(hosts, random):
    """The victim's broker is cut off, but its etcd is not, so it can still commit changes."""
    with _port_blocked(hosts, CLUSTER_PORT):
        yield hosts[1:]


@contextmanager
def cut_etcd(hosts, random):
    with _port_blocked(hosts, ETCD_PORT):
        yield hosts


@contextmanager
def delay(hosts, random):
    # Each way: from another continent, to a round trip longer than etcd's election timeout.
    delay_ms = random.choice([50, 100, 250])
    with hosts[0].delayed(delay_ms, jitter_ms=delay_ms // 2):
        yield hosts[1:]


@contextmanager
def hang_disk(hosts, random):
    victim, *others = hosts
    # Its etcd has the same disk, or another. It cannot be made to hang in fsync, so it is frozen.
    with_etcd = random.random() < 0.5
    victim.disk.hang()
    victim.signal(signal.SIGSTOP, broker=False, etcd=with_etcd)
    yield others
    victim.signal(signal.SIGCONT, broker=False, etcd=with_etcd)
    victim.disk.resume()


@contextmanager
def _port_blocked(hosts, port):
    """Between the first host and each of the others."""
    with ExitStack() as blocks:
        for other in hosts[1:]:
            for source, target in permutations((hosts[0], other)):
                blocks.enter_context(source.losing_port(target, port))
        yield


@contextmanager
def _blocked(directions):
    for source, target in directions:
        source.stop_reaching(target)
    yield
    for source, _ in directions:
        source.reconnect()


FAULTS = {
    fault.__name__: fault
    for fault in (
        kill,
        kill_core,
        change_cores,
        kill_etcd,
        kill_majority,
        kill_all,
        new_addresses,
        rolling_restart,
        freeze,
        isolate,
        cut_one_link,
        mute,
        deafen,
        cut_one_way,
        cut_brokers,
        cut_etcd,
        delay,
        hang_disk,
    )
}
