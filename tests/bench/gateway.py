"""Time a gateway: under a flood, beside Nova itself, and on large clouds.

Each step is named on stderr as it starts.
"""

import argparse
from concurrent import futures
import contextlib
import itertools
import multiprocessing
import os
import statistics
import time

import msgspec

from clr_scheduler.cli import output
from clr_scheduler.cloud import api
from clr_scheduler.common import tls
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.labels import lattice
from clr_scheduler.testing import gateways
from tests import states

FLOOD_THREADS = 64
#: Pairs of launches, straight at Nova and through the gateway.
PAIRS = 7
#: Of each, under each flood.
READS, LAUNCHES = 50, 3
# A fork of this process could inherit a lock that one of its threads holds.
_PROCESSES = multiprocessing.get_context('forkserver')
_keys = map(str, itertools.count())


def _task():
    key = f'{os.getpid()}-{next(_keys)}'
    return messages.Submission(key, messages.Size(1, 512), 'cirros')


def _flood(gateway, key, kind, stop, sent):
    def work(_):
        caller = client.Client(gateway, key)
        while not stop.is_set():
            if kind == 'new connections':
                caller.close()
                caller = client.Client(gateway, key)
            with contextlib.suppress(client.GatewayError):
                if kind == 'tasks':
                    caller.cancel(caller.submit(_task()).handle)
                else:
                    caller.advert(messages.Question())
            with sent.get_lock():
                sent.value += 1

    with futures.ThreadPoolExecutor(FLOOD_THREADS) as pool:
        list(pool.map(work, range(FLOOD_THREADS)))


@contextlib.contextmanager
def flood(testbed, caller, kind):
    stop, sent = _PROCESSES.Event(), _PROCESSES.Value('i')
    certificate = tls.read_certificate(testbed.folder / 'gate.crt')
    gateway = config.Gateway(
        'gate', testbed.child_entry('gate')['url'], certificate
    )
    key = (testbed.folder / testbed.certificate(caller)).with_suffix('.key')
    process = _PROCESSES.Process(
        target=_flood, args=(gateway, key, kind, stop, sent)
    )
    process.start()
    try:
        gateways.wait_for(lambda: sent.value > FLOOD_THREADS, 'the flood', 30)
        yield sent
    finally:
        stop.set()
        process.join()
    # What it left to do must not count against the next flood.
    if kind == 'tasks':
        clear(testbed.client(caller, 'gate'))


def clear(caller):
    """Cancel a peer's tasks, and wait until they are gone."""

    def is_clear():
        left = caller.tasks()
        for each in left:
            if each.state != 'cancelled':
                caller.cancel(each.handle)
        return not left

    gateways.wait_for(is_clear, 'the tasks to go')


def seconds(call, *args):
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def borrow(caller):
    handle = caller.submit(_task()).handle
    gateways.wait_for(
        lambda: caller.show(handle).state == 'running', 'the task'
    )


def launch(tenant):
    server = {
        'name': 'direct',
        'flavorRef': 'small',
        'imageRef': gateways.IMAGE,
        'networks': 'none',
    }
    made = tenant.compute('servers', {'server': server})['server']['id']
    gateways.wait_for(
        lambda: (
            tenant.compute(f'servers/{made}')['server']['status'] == 'ACTIVE'
        ),
        'the server',
    )


def served(caller):
    """Any failure ends the run."""
    latencies = []
    for _ in range(READS):
        latencies.append(seconds(caller.advert, messages.Question()) * 1000)
        time.sleep(0.06)
    return {
        'median ms': round(statistics.median(latencies), 1),
        'worst ms': round(max(latencies), 1),
        'launch s': round(
            statistics.median(
                seconds(borrow, caller) for _ in range(LAUNCHES)
            ),
            2,
        ),
    }


def live(testbed):
    output.warn('Starting a cloud and a gateway')
    machines = {f'h{n}': {'vcpus': 256, 'memory_mb': 2**18} for n in range(5)}
    testbed.start_cloud('cloud', machines)
    testbed.wait_for_cloud('cloud', ['good', 'bad', 'direct'])
    cloud = {
        'cloud': 'cloud-admin',
        'flavors': ['small'],
        'images': {'cirros': gateways.IMAGE},
    }
    peers = {
        name: {
            'certificate': testbed.certificate(name),
            'clouds': {'cloud': {'projects': [f'cloud-{name}']}},
        }
        for name in ('good', 'bad')
    }
    testbed.write('gate', children={'cloud': cloud}, peers=peers)
    testbed.start_gateway('gate')
    os.environ.update(testbed.environment)
    good, direct = testbed.client('good', 'gate'), api.connect('cloud-direct')
    output.warn('Timing launches')
    borrow(good)
    launch(direct)
    pairs = [
        (seconds(launch, direct), seconds(borrow, good)) for _ in range(PAIRS)
    ]
    own, through = map(statistics.median, zip(*pairs, strict=True))
    clear(good)
    output.warn('No flood')
    rows = [{'flood': 'none', 'a second': 0} | served(good)]
    for caller, kind in (
        ('bad', 'vectors'),
        ('bad', 'tasks'),
        ('bad', 'new connections'),
        ('stranger', 'new connections'),
    ):
        clear(good)
        output.warn(f'Flood by {caller}: {kind}')
        with flood(testbed, caller, kind) as sent:
            start, before = time.perf_counter(), sent.value
            result = served(good)
            rate = (sent.value - before) / (time.perf_counter() - start)
        rows.append(
            {'flood': f'{caller}: {kind}', 'a second': round(rate)} | result
        )
    launches = {'Nova s': own, 'gateway s': through, 'ratio': through / own}
    return rows, [{k: round(v, 2) for k, v in launches.items()}]


def condensing(count):
    cloud, levels = states.cloud(count), lattice.DEFAULT_LEVELS
    start = time.perf_counter()
    made = hosts.describe(
        hosts.summarize(cloud, levels), levels, hosts.Viewer(), 5
    )
    return {
        'hosts': count,
        'ms': round((time.perf_counter() - start) * 1000),
        'bytes': len(msgspec.json.encode(made)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    with gateways.Testbed() as testbed:
        floods, launches = live(testbed)
    tables = {
        'One peer, while another caller floods': floods,
        'A launch': launches,
        'Condensing alike hosts': [condensing(n) for n in (1000, 10_000)],
    }
    if args.json:
        output.show_json(tables)
        return
    for title, rows in tables.items():
        output.show_table(title, rows[0], [list(r.values()) for r in rows])


if __name__ == '__main__':
    main()
