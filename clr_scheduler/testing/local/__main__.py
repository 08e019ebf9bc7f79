"""The local cloud's command line."""

import argparse
from collections.abc import Sequence
import os
import pathlib
import shutil
import sys
import time
import typing

from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import runner
from clr_scheduler.testing.local import bring_up
from clr_scheduler.testing.local import layout
from clr_scheduler.testing.local import preflight
from clr_scheduler.testing.local import processes


class _Control:
    """The harness's hooks into this cloud."""

    def __init__(self, paths: layout.Layout) -> None:
        self._processes = processes.Processes(paths)

    def __call__(self, verb: str, host: str = '') -> str:
        action, _, service = verb.partition('-')
        name = f'{service}-{host}' if host else service
        if action == 'guests':
            return '\n'.join(self._processes.guests(host))
        if verb in ('reload-scheduler', 'kill-workers'):
            self._processes.replace_workers('scheduler', action == 'reload')
        elif action == 'kill':
            self._processes.kill(name)
        else:
            self._processes.start(name)
        return ''


def main(argv: Sequence[str] | None = None) -> int:
    """Bring the cloud up, test it or take it down."""
    args = _parse(argv)
    if os.geteuid() != 0:
        raise exception.ClrError(
            f'Run this as root. It gives each libvirtd a private host name, '
            f'and runs the services as {layout.USER}.'
        )
    # The services' user must be able to read what is installed.
    os.umask(0o022)
    os.environ['no_proxy'] = (
        f'{layout.ADDRESS},{os.environ.get("no_proxy", "")}'
    )
    paths = layout.Layout(args.state.resolve())
    is_up = processes.Processes(paths).are_up
    if args.verb == 'down':
        _down(paths)
        return 0
    if args.verb == 'harness':
        if not is_up:
            raise exception.ClrError('No cloud is up. Start one with "up".')
        return _harness(paths, args)
    if is_up:
        raise exception.ClrError(
            f'A cloud is up in {paths.root}. End it with "down", or test it '
            f'with "harness".'
        )

    preflight.check(paths)
    preflight.claim(paths.root)
    keep = False
    try:
        _up(paths, args)
        if args.verb == 'run':
            return _harness(paths, args)
        keep = True
    finally:
        if not keep:
            _down(paths)
    print(
        f'The cloud is up. To use it:\n'
        f'  export OS_CLIENT_CONFIG_FILE={paths.clouds_yaml}\n'
        f'  export OS_CLOUD={layout.CLOUD_NAME}\n'
        f'  {paths.venv}/bin/openstack hypervisor list\n'
        f'Its policy is {paths.policy}, and its logs are in {paths.log}.'
    )
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog='tox -e cloud --',
        description='A real OpenStack cloud with QEMU guests, on loopback.',
    )
    parser.add_argument(
        'verb',
        nargs='?',
        choices=['run', 'up', 'harness', 'down'],
        default='run',
        help='run, the default, does the other three in turn',
    )
    parser.add_argument(
        '--state',
        type=pathlib.Path,
        default=pathlib.Path('/var/lib/clr-cloud'),
        metavar='FOLDER',
        help='where everything is kept (default: %(default)s)',
    )
    parser.add_argument(
        '--source',
        type=pathlib.Path,
        default=pathlib.Path(),
        help='the checkout or wheel of the plugin (default: this folder)',
    )
    parser.add_argument(
        '--scheduler',
        choices=typing.get_args(layout.Scheduler),
        default='plugin',
        help='stock leaves the plugin off, and fast runs clr-nova-scheduler',
    )
    runner.add_report_arguments(parser)
    return parser.parse_args(argv)


def _up(paths: layout.Layout, args: argparse.Namespace) -> None:
    start = time.monotonic()
    builder = bring_up.Builder(paths, args.source.resolve(), args.scheduler)
    for title, stage in builder.stages.items():
        print(f'[{time.monotonic() - start:3.0f} s] {title}', file=sys.stderr)
        stage()
    print(f'[{time.monotonic() - start:3.0f} s] Up', file=sys.stderr)


def _harness(paths: layout.Layout, args: argparse.Namespace) -> int:
    target = hooks.Target(
        open_hosts=layout.OPEN_HOSTS,
        hosts_per_project=layout.HOSTS_PER_PROJECT,
        policy_file=paths.policy,
        control=_Control(paths),
    )
    return runner.run(bring_up.connect(paths), target, args)


def _down(paths: layout.Layout) -> None:
    if not (paths.root / preflight.MARKER).exists():
        print(f'There is no cloud in {paths.root}.', file=sys.stderr)
        return
    with commands.uninterrupted():
        processes.Processes(paths).stop_all()
        for folder in paths.run, paths.etc:
            shutil.rmtree(folder, ignore_errors=True)
    print(f'The cloud is down. Its logs stay in {paths.log}.', file=sys.stderr)


if __name__ == '__main__':
    commands.run(main)
