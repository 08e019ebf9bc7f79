"""The harness's command line."""

import argparse
from collections.abc import Sequence
import os
import pathlib

import openstack

from clr_scheduler import placement
from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.harness import runner


def main(argv: Sequence[str] | None = None) -> int:
    """Run the harness on the cloud that the options name."""
    args = _parse(argv)
    target = hooks.Target(
        open_hosts=args.open_hosts,
        hosts_per_project=args.hosts_per_project
        if args.draw == 'sharded'
        else None,
        secret=args.secret.encode(),
        by_domain=args.tenant == placement.TenantKind.DOMAIN,
        policy_file=args.policy_file,
        control=hooks.command(args.control) if args.control else None,
        hosts=tuple(args.host),
    )
    try:
        admin = openstack.connect(args.os_cloud)
        list(admin.compute.services())
    except runner.API_ERRORS as error:
        raise exception.ClrError(
            f'Cannot use the cloud: {error}\nGive --os-cloud an entry of '
            f'clouds.yaml that has the admin role.'
        ) from None
    return runner.run(admin, target, args)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    defaults = placement.Settings()
    parser = argparse.ArgumentParser(
        prog='tox -e harness --',
        description='Check the plugin on a live cloud. Give the settings of '
        "the cloud's nova.conf, which no API tells.",
    )
    add = parser.add_argument
    add(
        '--os-cloud',
        metavar='NAME',
        help='from clouds.yaml (default: $OS_CLOUD)',
    )
    add('--open-hosts', type=int, default=defaults.open_hosts, metavar='N')
    add(
        '--draw',
        choices=[each.value for each in placement.Draw],
        default=defaults.draw.value,
    )
    add(
        '--hosts-per-project',
        type=int,
        default=defaults.hosts_per_project,
        metavar='N',
    )
    add(
        '--tenant',
        choices=[each.value for each in placement.TenantKind],
        default=defaults.tenant.value,
    )
    add(
        '--secret',
        default=os.environ.get('CLR_SECRET', ''),
        help='if nova.conf sets one (default: $CLR_SECRET, which ps hides)',
    )
    add(
        '--policy-file',
        type=pathlib.Path,
        metavar='FILE',
        help="the scheduler's policy, to be edited and then restored",
    )
    add(
        '--control',
        metavar='COMMAND',
        help='kills and starts services, like devstack/control',
    )
    add(
        '--host',
        action='append',
        default=[],
        help='label only this host; repeat for more (default: any empty one)',
    )
    runner.add_report_arguments(parser)
    return parser.parse_args(argv)


if __name__ == '__main__':
    commands.run(main)
