"""Time select_destinations: stock Nova, the plugin, and the fast scheduler."""

# Nova must choose threads before anything else is imported.
from nova import monkey_patch  # isort: skip

monkey_patch.patch(backend='threading')

# ruff: noqa: E402
import argparse
import collections
import dataclasses
import gc
import itertools
import json
import logging
import pathlib
import random
import statistics

from rich import box
from rich import console
from rich import progress
from rich import table

from tests import base
from tests import fleet
from tests.bench import backend as bench_backend
from tests.bench import contestants

#: The least and the most of its 16 slots that a host has in use.
FILLS = {'empty': (0, 0), 'half': (1, 15), 'nearly full': (13, 16)}
BATCH = 50
HEADLINE = {'hosts': 1000, 'fill': 'half', 'numa': True}
STOCK = 'stock', None, False


def parse():
    parser = argparse.ArgumentParser(
        prog='tox -e bench --', description=__doc__
    )
    add = parser.add_argument
    add(
        '--quick',
        action='store_true',
        help='only 1,000 half-full NUMA hosts, with the defaults',
    )
    add('--hosts', type=int, nargs='+', default=[100, 1000, 5000])
    add('--fills', choices=FILLS, nargs='+', default=list(FILLS))
    add('--numa-only', action='store_true', help='leave out plain hosts')
    add('--no-numa', action='store_true', help='with --quick: plain hosts')
    add('--mariadb', action='store_true', help='in place of SQLite')
    add('--json', type=pathlib.Path, metavar='FILE')
    return parser.parse_args()


def enter(backend, quick):
    """The contestants, by scheduler, draw and whether labels are on."""
    policy = backend.enter_context(base.PolicyFile({'projects': {}}))
    field = {STOCK: contestants.Contestant(backend, '')}
    if not quick:
        # Nova's own way to go faster, at the price of never seeing most hosts.
        field['stock, limit 100', None, False] = contestants.Contestant(
            backend, '', limit=100
        )
        field['plugin, few weighers', 'sharded', False] = (
            contestants.Contestant(backend, base.nova_conf(base.FEW_WEIGHERS))
        )
    setups = itertools.product(['sharded', 'uniform'], [False, True])
    for draw, labels in itertools.islice(setups, 1 if quick else None):
        # The same filters of Nova's own in every case.
        nova_conf = base.nova_conf(draw=draw, policy_file=policy.path)
        if labels:
            nova_conf = nova_conf.replace(
                ',OpenServer', ',SecurityLabelFilter,OpenServer'
            )
        for name in 'plugin', 'fast':
            field[name, draw, labels] = contestants.Contestant(
                backend, nova_conf, name == 'fast'
            )
    return field


def build(backend, field, count, fill, numa):
    rng = random.Random(count)
    hosts = [
        fleet.Host(f'host{n}', rng.randint(*FILLS[fill])) for n in range(count)
    ]
    backend.write_fleet(hosts, numa)
    # The label filter refuses one host in five.
    secret = [host.name for host in hosts[::5]]
    fleet.label([({'clr:level': 'secret'}, secret)])
    instances = contestants.instances_by_host(hosts)
    for each in field.values():
        each.meet(instances)
    gc.collect()


def race(field, requests):
    """Interleaved medians for each contestant and kind of request."""
    samples = collections.defaultdict(list)
    for request, times in requests.items():
        for _ in range(times):
            # In a fixed order, Placement's pauses keep hitting the same one.
            for key in random.sample(list(field), len(field)):
                sample = field[key].sample(*request)
                samples[key, request].append(dataclasses.asdict(sample))
    return {
        (key, request): {
            name: statistics.median(s[name] for s in samples[key, request])
            for name in samples[key, request][0]
        }
        for request, key in itertools.product(requests, field)
    }


def measure(field, cloud, headline, quick):
    typical = cloud['fill'] == 'half' and cloud['numa']
    # The variants of stock Nova and of the plugin race only in those clouds.
    field = {k: v for k, v in field.items() if typical or ',' not in k[0]}
    for each in field.values():
        each.sample(1)
    # For a number of instances, in a server group or not: how many samples.
    singles, batches = (15, 5) if headline else (3, 1)
    requests = {
        (1, False): 9 if cloud['hosts'] <= 100 else singles,
        (BATCH, False): 3 if cloud['hosts'] <= 100 else batches,
    }
    if headline and not quick:
        # With an affinity group, the fast scheduler must look at every host.
        requests[1, True] = 3
    medians = race(field, requests)
    for (key, request), figures in medians.items():
        row = cloud | dict(
            zip(('scheduler', 'draw', 'labels'), key, strict=True)
        )
        row |= {'instances': request[0], 'group': request[1], **figures}
        row['speedup'] = (
            medians[STOCK, request]['latency_ms'] / figures['latency_ms']
        )
        if typical and request == (1, False) and not (quick or row['labels']):
            row['launches_per_s'] = field[key].launches_a_second(2)
            row['peak_mib'] = field[key].peak_mib()
        yield row


def show(rows):
    columns = list(max(rows, key=len))
    grid = table.Table(
        *(name.replace('_', '\n') for name in columns), box=box.SIMPLE_HEAD
    )
    for row in rows:
        cells = (row.get(name) for name in columns)
        grid.add_row(
            *(
                f'{c:.{2 if c < 20 else 0}f}'
                if isinstance(c, float)
                else ''
                if c is None
                else str(c)
                for c in cells
            )
        )
    console.Console(width=170).print(grid)


def save(path, rows):
    wanted = HEADLINE | {
        'scheduler': 'fast',
        'draw': 'sharded',
        'labels': False,
        'group': False,
    }
    speedup = {
        'single' if row['instances'] == 1 else 'batch': row['speedup']
        for row in rows
        if wanted.items() <= row.items()
    }
    path.write_text(
        json.dumps({'speedup': speedup or None, 'rows': rows}, indent=1)
    )


def main():
    args = parse()
    logging.disable(logging.WARNING)
    clouds = (
        [HEADLINE | {'numa': not args.no_numa}]
        if args.quick
        else [
            dict(zip(HEADLINE, values, strict=True))
            for values in itertools.product(
                args.hosts,
                args.fills,
                [True] if args.numa_only else [False, True],
            )
        ]
    )
    rows = []
    with bench_backend.Backend() as backend:
        backend.start(args.mariadb)
        field = enter(backend, args.quick)
        status = console.Console(stderr=True)
        for cloud in progress.track(clouds, 'Timing', console=status):
            status.print('{hosts} hosts, {fill}, NUMA {numa}'.format(**cloud))
            build(backend, field, *cloud.values())
            headline = args.quick or cloud == HEADLINE
            rows += measure(field, cloud, headline, args.quick)
            if args.json:
                # After each cloud, since the whole run is long.
                save(args.json, rows)
    show(rows)


if __name__ == '__main__':
    main()
