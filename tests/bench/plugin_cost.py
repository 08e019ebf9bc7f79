"""Time the plugin against Nova's default weighers, on the same hosts.

Each side runs through Nova's own handlers. The plugin's time is its filter on
all hosts and its weigher on those that the filter keeps.
"""

import argparse
import contextlib
import json
import logging
import random
import statistics
import time

from rich import console
from rich import progress
from rich import table

from tests import base
from tests.unit import nova_objects

PROJECTS = {
    f'{number:032x}': {
        'label': {'level': 'internal'},
        'clearance': {'level': 'secret', 'compartments': ['a', 'b']},
    }
    for number in range(10_000)
}
TASK_FILTERS = [
    {'name': 'load', 'expression': 'host.load < 0.8'},
    {'name': 'source', 'expression': 'task.trusted || task.vcpus <= 8'},
    {
        'name': 'cap',
        'expression': 'task.trusted || host.untrusted_share < 0.1',
    },
]


def aggregates():
    """A hundred: racks, departments and levels. Most hosts pass."""
    racks = [nova_objects.aggregate({'rack': str(n)}) for n in range(80)]
    departments = [
        nova_objects.aggregate({'department': str(n)}) for n in range(10)
    ]
    labels = [{'clr:level': 'internal'}, {'clr:max_level': 'secret'}] * 4 + [
        {'clr:level': 'secret'},
        {'clr:level': 'internal', 'clr:compartments': 'a,b'},
    ]
    return (
        racks,
        departments,
        [nova_objects.aggregate(each) for each in labels],
    )


def half_full_cloud(count, numa):
    rng = random.Random(count)
    kinds = aggregates()
    hosts = []
    for _ in range(count):
        share = rng.random() if rng.random() < 0.7 else 0
        owner = f'num_proj_{rng.randrange(len(PROJECTS)):032x}'
        hosts.append(
            nova_objects.host(
                rng.getrandbits(127),
                used=(int(60 * share), int(60000 * share), int(900 * share)),
                topology=nova_objects.numa(32, cells=2) if numa else None,
                aggregates=map(rng.choice, kinds),
                stats={owner: int(bool(int(60000 * share)))},
                offered=True,
            )
        )
    return hosts


def measure(hosts, manager, repeats):
    """Median CPU milliseconds of the stock weighers and of the plugin."""
    *stock, weigher = manager.weighers
    ours = [f for f in manager.enabled_filters if 'clr_' in f.__module__]

    def run_stock(spec):
        manager.weight_handler.get_weighed_objects(stock, hosts, spec)

    def run_plugin(spec):
        kept = manager.filter_handler.get_filtered_objects(ours, hosts, spec)
        assert kept
        manager.weight_handler.get_weighed_objects([weigher], kept, spec)

    times = {run_stock: [], run_plugin: []}
    for _ in range(repeats):
        for run, samples in times.items():
            spec = nova_objects.spec(
                project=f'{random.randrange(len(PROJECTS)):032x}'
            )
            start = time.process_time()
            run(spec)
            samples.append(1000 * (time.process_time() - start))
    return map(statistics.median, times.values())


def managers(stack):
    labels, filters = (
        stack.enter_context(base.PolicyFile({'projects': PROJECTS, **more}))
        for more in ({}, {'task_filters': TASK_FILTERS})
    )
    cases = {
        'sharded': base.nova_conf(),
        'uniform': base.nova_conf(draw='uniform'),
        'largest_flavor': base.nova_conf(
            draw='uniform', largest_flavor='VCPU:8'
        ),
        'labels': labels.nova_conf(),
        'three task filters': filters.nova_conf(),
    }
    return {
        name: nova_objects.Scheduler(text).host_manager
        for name, text in cases.items()
    }


def measure_all(cases):
    clouds = [(n, numa) for n in (100, 1000, 10000) for numa in (False, True)]
    status = console.Console(stderr=True)
    for count, numa in progress.track(clouds, 'Timing', console=status):
        hosts = half_full_cloud(count, numa)
        for case, manager in cases.items():
            stock, plugin = measure(hosts, manager, 3 if count > 1000 else 15)
            yield {
                'hosts': count,
                'numa': numa,
                'case': case,
                'weighers_ms': round(stock, 2),
                'plugin_ms': round(plugin, 2),
                'ratio': round(plugin / stock, 3),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    with contextlib.ExitStack() as stack:
        nova_objects.CONF([], default_config_files=[])
        rows = list(measure_all(managers(stack)))
    if args.json:
        print(json.dumps(rows))
        return
    grid = table.Table(*rows[0])
    for row in rows:
        grid.add_row(*map(str, row.values()))
    console.Console().print(grid)


if __name__ == '__main__':
    main()
