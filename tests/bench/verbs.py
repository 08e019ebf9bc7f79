"""Measure each of the operator's verbs, live and from a snapshot."""

import argparse
import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import yaml

from clr_scheduler.cli import output
from clr_scheduler.cloud import snapshot
from clr_scheduler.labels import truncation
from tests import base
from tests.bench import sample_cloud

CLR = str(pathlib.Path(sys.executable).with_name('clr'))
WORKERS = min(os.cpu_count(), 4)
SETTINGS = '--config-file nova.conf --policy-file policy.yaml'
#: These read a live cloud or a snapshot.
EITHER = (
    'label',
    'label set h1 --level secret --dry-run',
    'explain --project p2 --flavor c2-m4096',
    'explain --server vm1',
    'doctor',
    'audit',
    'audit --since 30d',
    'enforce',
    'rebalance',
)
REPORTS = (
    'audit --json',
    'audit --html page --prometheus gauges',
    'audit --project p2 --for-tenant',
)
#: What a script of one's own would take only to list the instances.
PEER = """
import openstack
list(openstack.connect('bench').compute.servers(all_projects=True))
"""
#: A child's peak memory starts at its parent's, so the parent must be small.
STARTER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status)
"""


def offline_commands():
    yield '--help', [CLR, '--help']
    yield 'plan', [CLR, 'plan', '--snapshot', 'cloud.json']
    for line in *EITHER, *REPORTS:
        yield line, [CLR, *f'{line} {SETTINGS} --snapshot cloud.json'.split()]


def live_commands():
    yield 'openstacksdk', [sys.executable, '-c', PEER]
    yield 'snapshot', [CLR, 'snapshot', 'live.json', '--os-cloud', 'bench']
    for line in EITHER:
        yield line, [CLR, *f'{line} {SETTINGS} --os-cloud bench'.split()]


def write_inputs(folder, hosts, instances):
    cloud, projects = sample_cloud.make(hosts, instances, int(time.time()))
    snapshot.save(cloud, folder / 'cloud.json')
    (folder / 'nova.conf').write_text(base.nova_conf(secret='key'))
    rules = yaml.safe_dump({'projects': projects})
    (folder / 'policy.yaml').write_text(truncation.marked(rules))


@contextlib.contextmanager
def live_cloud(folder):
    """Serve the folder's snapshot. Yield what reads its CPU time and calls."""
    log, workers = folder / 'calls', []
    module = sys.executable, '-m', 'tests.bench.filled_cloud'
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(('127.0.0.1', 0)))
        # Nothing is changed, so each worker can have its own databases.
        for _ in range(WORKERS):
            worker = psutil.Popen(
                [*module, folder / 'cloud.json', log],
                stdin=listener,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((folder / 'errors').open('a')),
                env=os.environ
                | {
                    'TMPDIR': str(folder),
                    'OS_NOVA_DISABLE_EVENTLET_PATCHING': 'true',
                },
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        if not all(each.stdout.readline() for each in workers):
            sys.exit((folder / 'errors').read_text())
        auth = {
            'auth_url': 'http://{}:{}/identity/v3'.format(
                *listener.getsockname()
            ),
            'user_id': 'admin',
            'password': 'any',
            'project_id': 'admin',
        }
        entry = {'auth_type': 'v3password', 'auth': auth}
        (folder / 'clouds.yaml').write_text(
            yaml.safe_dump({'clouds': {'bench': entry}})
        )
        yield lambda: (
            sum(sum(each.cpu_times()[:2]) for each in workers),
            log.read_text().count('\n'),
        )


def measure(command, folder, meter):
    """Run a command. Return its times and memory, and the cloud's work."""
    before, start = meter(), time.monotonic()
    done = subprocess.run(
        [sys.executable, '-c', STARTER, *command],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1) or 'Traceback' in done.stderr:
        sys.exit(f'{command} failed: {done.stderr}')
    elapsed = time.monotonic() - start
    own, kilobytes = map(float, done.stdout.split())
    seconds, calls = (b - a for a, b in zip(before, meter(), strict=True))
    return {
        'elapsed_s': round(elapsed, 2),
        'client_cpu_s': round(own, 2),
        'peak_mb': round(kilobytes / 1024),
        'cloud_cpu_s': round(seconds, 2),
        'calls': calls,
    }


def rows(source, hosts, instances, only):
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(
            stack.enter_context(tempfile.TemporaryDirectory())
        )
        write_inputs(folder, hosts, instances)
        meter, commands = lambda: (0, 0), offline_commands()
        if source == 'live':
            meter = stack.enter_context(live_cloud(folder))
            commands = live_commands()
        for name, command in commands:
            if not only or name in only:
                row = {
                    'source': source,
                    'hosts': hosts,
                    'instances': instances,
                    'verb': name,
                }
                row |= measure(command, folder, meter)
                output.warn(' '.join(map(str, row.values())))
                yield row


def size(typed):
    hosts, instances = map(int, typed.split('x'))
    return hosts, instances


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for source, sizes in (
        ('snapshot', [(100, 1000), (1000, 10_000), (10_000, 100_000)]),
        ('live', [(100, 1000), (1000, 10_000)]),
    ):
        parser.add_argument(
            f'--{source}',
            nargs='*',
            type=size,
            default=sizes,
            metavar='HOSTSxINSTANCES',
        )
    parser.add_argument(
        '--only', nargs='+', metavar='VERB', help='as in the table'
    )
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    found = [
        row
        for source in ('snapshot', 'live')
        for hosts, instances in getattr(args, source)
        for row in rows(source, hosts, instances, args.only)
    ]
    if args.json:
        print(json.dumps(found))
    else:
        output.show_table('Verbs', found[0], (list(r.values()) for r in found))


if __name__ == '__main__':
    main()
