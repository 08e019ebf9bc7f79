"""Measure the plans of ``clr rebalance`` on made-up clouds."""

import argparse
import collections
import json
import pathlib
import random
import tempfile

from msgspec.structs import replace
import yaml

from clr_scheduler.cloud import snapshot
from clr_scheduler.labels import truncation
from tests import base
from tests import states
from tests.unit.operations import replay


def run(cloud, words=''):
    """Return the report on a cloud."""
    with tempfile.TemporaryDirectory() as name:
        saved, conf, policy = (pathlib.Path(name, each) for each in 'abc')
        snapshot.save(cloud, saved)
        conf.write_text(base.nova_conf(secret=replay.KEY))
        rules = yaml.safe_dump({'projects': {}})
        policy.write_text(truncation.marked(rules))
        _, out, err = base.clr(
            f'rebalance --json --snapshot {saved} --config-file {conf} '
            f'--policy-file {policy} {words}'
        )
        return json.loads(out or err)


def stopped(cloud, part):
    rng = random.Random(0)
    servers = [
        replace(each, status='SHUTOFF') if rng.random() < part else each
        for each in cloud.servers
    ]
    return replace(cloud, servers=servers)


def quality():
    for name, cloud in {
        '40%': states.spread(100, 0.4),
        '40%, 5,000 instances': states.spread(100, 0.4, instances=5000),
        '80%': states.spread(100, 0.8),
        '90%': states.spread(100, 0.9),
        '95%': states.spread(100, 0.95),
        '40%, a tenth stopped': stopped(states.spread(100, 0.4), 0.1),
    }.items():
        world, total = replay.World(cloud), len(cloud.servers)
        report = run(cloud)
        moves, before, after = (
            report[k] for k in ('moves', 'before', 'after')
        )
        left = [
            len(world.after(moves[:count]).pairs()) / len(world.pairs())
            for count in (50, len(moves) // 4, len(moves) // 2)
        ]
        again = run(world.after(moves).cloud)
        print(
            f'{name}: {total} instances, {len(moves) / total:.1%} moved, at '
            f'least {world.fewest_moves() / total:.1%}; '
            f'{after["mixed_hosts"]} mixed, {after["empty_hosts"]} empty; '
            f'large projects meet {before["large_projects_share"]:.3f} to '
            f'{after["large_projects_share"]:.3f}; pairs after 50, a quarter '
            f'and half of the moves {[round(each, 2) for each in left]}; '
            f'second run {len(again["moves"])}; {report["notes"][0][:18]}'
        )


def nightly():
    for hosts, full, most in (100, 0.4, 50), (100, 0.8, 50), (20, 0.4, 10):
        cloud, moved = states.spread(hosts, full), collections.Counter()
        words, nights = f'--max-moves {most}', 0
        while moves := run(cloud, words)['moves']:
            moved.update(each['server'] for each in moves)
            cloud, nights = states.moved(cloud, moves), nights + 1
        print(
            f'{hosts} hosts, {full:.0%}, {words}: {nights} runs, '
            f'{moved.total()} moves of {len(moved)} instances, '
            f'{len(replay.World(cloud).mixed())} mixed'
        )


if __name__ == '__main__':
    parts = {each.__name__: each for each in (quality, nightly)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('part', choices=parts)
    parts[parser.parse_args().part]()
