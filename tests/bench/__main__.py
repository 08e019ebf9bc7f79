"""Time select_destinations: stock Nova, the plugin, and the fast scheduler."""

# Nova must choose threads before anything else is imported.
from nova import monkey_patch  # isort: skip

monkey_patch.patch(backend='threading')

# ruff: noqa: E402
import argparse
import collections
import dataclasses
import gc
import json
import logging
import math
import pathlib
import random
import time
from typing import NamedTuple

import numpy as np
from rich import box
from rich import console
from rich import progress
from rich import table
from scipy import stats

from clr_scheduler import placement
from clr_scheduler.nova_adapter.fast import node_aggregates
from tests import base
from tests import fleet
from tests.bench import backend as bench_backend
from tests.bench import clouds
from tests.bench import contestants

BATCH = 50
SECRET = 'the key of the benchmark'
#: Sampling ends once every ratio is this close, with 95% confidence.
TOLERANCE = 0.1
LEAST_SAMPLES, MOST_SAMPLES = {1: 12, BATCH: 5}, {1: 100, BATCH: 25}
TASK_FILTERS = [
    {'name': 'load', 'expression': 'host.load < 0.9'},
    {'name': 'source', 'expression': 'task.trusted || task.vcpus <= 8'},
    {
        'name': 'cap',
        'expression': 'task.trusted || host.untrusted_share < 0.8',
    },
]


class Case(NamedTuple):
    hosts: int = 1000
    fill: str = 'half'
    numa: bool = True
    draw: str = 'sharded'
    labels: bool = False
    task_filters: bool = False
    group: bool = False


CASES = {
    'headline': Case(),
    'labels': Case(labels=True),
    'task-filters': Case(labels=True, task_filters=True),
    'affinity': Case(group=True),
    'no-numa': Case(numa=False),
    'nearly-full': Case(fill='nearly full'),
    'just-adopted': Case(fill='just adopted'),
    'uniform': Case(fill='just adopted', draw='uniform'),
    '20': Case(20, labels=True),
    '100': Case(100),
    '100-labels': Case(100, labels=True),
    '5000': Case(5000),
    '10000': Case(10000),
}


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
    add('--no-numa', action='store_true', help='with --quick: plain hosts')
    add('--cases', choices=CASES, nargs='+', default=list(CASES))
    add('--no-plugin', action='store_true', help='only stock and fast')
    add(
        '--load',
        action='store_true',
        help='also launches a second from four clients, and peak memory',
    )
    add(
        '--seconds',
        type=float,
        default=math.inf,
        help='stop sampling a figure after so long, even if it is not sure',
    )
    add('--mariadb', action='store_true', help='in place of SQLite')
    add('--json', type=pathlib.Path, metavar='FILE')
    return parser.parse_args()


def build(backend, count, fill, numa):
    """Write a cloud. Return its projects, and its instances by host."""
    settings = placement.Settings(secret=SECRET.encode())
    hosts, projects = clouds.make(count, fill, settings)
    for host in hosts:
        # As the fast scheduler leaves them after its first minutes.
        host.aggregates = (node_aggregates.aggregate_of(host.uuid),)
    instances = backend.write_fleet(hosts, numa, projects.ages)
    # The label filter refuses one host in five.
    fleet.label([({'clr:level': 'secret'}, [h.name for h in hosts[::5]])])
    return projects, contestants.instance_info(instances)


def enter(backend, case, instances):
    """Start the three schedulers, with the same filters of Nova's own."""
    filters = TASK_FILTERS if case.task_filters else []
    policy = backend.enter_context(
        base.PolicyFile({'projects': {}, 'task_filters': filters})
    )
    nova_conf = base.nova_conf(
        draw=case.draw, policy_file=policy.path, secret=SECRET
    )
    if case.labels:
        nova_conf = nova_conf.replace(
            ',OpenServer', ',SecurityLabelFilter,OpenServer'
        )
    return {
        name: contestants.Contestant(
            backend,
            '' if name == 'stock' else nova_conf,
            instances,
            name == 'fast',
        )
        for name in ('stock', 'plugin', 'fast')
    }


def speedup(stock, other):
    """Return the ratio of typical latencies, and its relative error."""
    # Both got the same requests at about the same time, so rounds are paired.
    logs = np.log(
        [
            a.latency_ms / b.latency_ms
            for a, b in zip(stock, other, strict=True)
        ]
    )
    margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return np.exp(logs.mean()), np.expm1(margin)


def race(backend, field, case, projects, count, seconds):
    """Give every scheduler the same requests, until the ratios are sure."""
    samples = collections.defaultdict(list)
    end = time.monotonic() + seconds
    for done in range(1, MOST_SAMPLES[count] + 1):
        project = projects.draw()
        backend.report([f'host{n}' for n in range(0, case.hosts, 50)])
        # In a fixed order, Placement's pauses keep hitting the same one.
        for name in random.sample(list(field), len(field)):
            samples[name].append(
                field[name].sample(project, count, case.group)
            )
        if done >= LEAST_SAMPLES[count] and (
            time.monotonic() > end
            or all(
                speedup(samples['stock'], each)[1] <= TOLERANCE
                for each in samples.values()
            )
        ):
            break
    return samples


def measure(backend, case, projects, instances, args):
    field = enter(backend, case, instances)
    if args.no_plugin:
        del field['plugin']
    for each in field.values():
        each.sample(projects.draw(), 1)
    # Or else the collection before each sample would take longer than it.
    gc.freeze()
    for count in 1, BATCH:
        samples = race(backend, field, case, projects, count, args.seconds)
        for name, each in field.items():
            row = case._asdict() | {'scheduler': name, 'instances': count}
            if name == 'stock':
                row |= {'draw': None, 'labels': False}
            for column in dataclasses.fields(contestants.Sample):
                values = [getattr(s, column.name) for s in samples[name]]
                row[column.name] = stats.gmean(values)
            row['speedup'], row['error'] = speedup(
                samples['stock'], samples[name]
            )
            row['samples'] = len(samples[name])
            if args.load and count == 1:
                row['launches_per_s'] = each.launches_a_second(projects, 3)
                row['peak_mib'] = each.peak_mib(projects.draw())
            yield row
    gc.unfreeze()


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
    console.Console(width=190).print(grid)


def save(path, rows):
    wanted = Case()._asdict() | {'scheduler': 'fast'}
    found = {
        'single' if row['instances'] == 1 else 'batch': row['speedup']
        for row in rows
        if wanted.items() <= row.items()
    }
    path.write_text(
        json.dumps({'speedup': found or None, 'rows': rows}, indent=1)
    )


def main():
    args = parse()
    logging.disable(logging.WARNING)
    quick = ['no-numa' if args.no_numa else 'headline']
    rows, cloud = [], None
    with bench_backend.Backend() as backend:
        backend.start(args.mariadb)
        status = console.Console(stderr=True)
        for name in progress.track(
            quick if args.quick else args.cases, 'Timing', console=status
        ):
            status.print(name)
            case = CASES[name]
            if cloud != case[:3]:
                built = build(backend, *(cloud := case[:3]))
            rows += measure(backend, case, *built, args)
            if args.json:
                # After each case, since the whole run is long.
                save(args.json, rows)
    show(rows)


if __name__ == '__main__':
    main()
