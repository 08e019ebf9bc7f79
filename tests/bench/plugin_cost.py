"""Time the plugin against Nova's default weighers, on the same hosts.

Each side runs through Nova's own handlers. The plugin's time is its filter on
all hosts and its weigher on those that the filter keeps.
"""

import argparse
import json
import logging
import random
import statistics
import time

from rich import console
from rich import progress
from rich import table

from tests import base
from tests.unit import nova_objects as nova

CASES = {
    'sharded': base.nova_conf(),
    'uniform': base.nova_conf(draw='uniform'),
    'largest_flavor': base.nova_conf(draw='uniform', largest_flavor='VCPU:8'),
}


def half_full_cloud(count, numa):
    rng = random.Random(count)
    hosts = []
    for number in range(count):
        share = rng.random() if rng.random() < 0.7 else 0
        hosts.append(
            nova.host(
                rng.getrandbits(127) + number,
                used=(int(60 * share), int(60000 * share), int(900 * share)),
                topology=nova.numa(32, cells=2) if numa else None,
                offered=True,
            )
        )
    return hosts


def measure(hosts, nova_conf, repeats):
    """Median CPU milliseconds of the stock weighers and of the plugin."""
    manager = nova.Scheduler(nova_conf).host_manager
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
            spec = nova.spec(project=nova.new_uuid())
            start = time.process_time()
            run(spec)
            samples.append(1000 * (time.process_time() - start))
    return map(statistics.median, times.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    rows = []
    clouds = [(n, numa) for n in (100, 1000, 10000) for numa in (False, True)]
    status = console.Console(stderr=True)
    for count, numa in progress.track(clouds, 'Timing', console=status):
        hosts = half_full_cloud(count, numa)
        for case, nova_conf in CASES.items():
            stock, plugin = measure(
                hosts, nova_conf, 3 if count > 1000 else 21
            )
            rows.append(
                {
                    'hosts': count,
                    'numa': numa,
                    'case': case,
                    'weighers_ms': round(stock, 2),
                    'plugin_ms': round(plugin, 2),
                    'ratio': round(plugin / stock, 3),
                }
            )

    if args.json:
        print(json.dumps(rows))
        return
    grid = table.Table(*rows[0])
    for row in rows:
        grid.add_row(*map(str, row.values()))
    console.Console().print(grid)


if __name__ == '__main__':
    main()
