"""The options that say which cloud, and which settings, a verb works on."""

import argparse
import os
import pathlib

from clr_scheduler.cli import arguments
from clr_scheduler.cli import output
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.operations import tenancy as cloud_tenancy


def add_cloud(parser: argparse.ArgumentParser, offline: bool = True) -> None:
    """Add --os-cloud and, if ``offline``, --snapshot."""
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        '--os-cloud',
        metavar='NAME',
        help='an admin entry of clouds.yaml (default: $OS_CLOUD)',
    )
    if offline:
        add(
            '--snapshot',
            type=pathlib.Path,
            metavar='FILE',
            help='in place of a live cloud',
        )


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add the options that name nova.conf and the policy."""
    add = parser.add_argument
    add(
        '--config-file',
        action='append',
        default=[],
        metavar='FILE',
        help="the scheduler's nova.conf; may be repeated (default: as Nova "
        'finds it)',
    )
    add('--config-dir', action='append', default=[], metavar='FOLDER')
    add(
        '--policy-file',
        type=pathlib.Path,
        metavar='FILE',
        help='in place of the one that nova.conf names',
    )


def add_limit(parser: argparse.ArgumentParser) -> None:
    """Add --limit."""
    parser.add_argument(
        '--limit',
        type=arguments.whole(1, 10**7),
        default=50,
        metavar='N',
        help='the most rows in a table (default: 50)',
    )


def deployment(args: argparse.Namespace) -> cloud_deployment.Deployment:
    """Read the nova.conf and the policy that the options name."""
    return cloud_deployment.load(
        args.config_file, args.config_dir, args.policy_file
    )


def names_a_cloud(args: argparse.Namespace) -> bool:
    """Return whether an option or the environment names a live cloud."""
    return any(
        [args.os_cloud, *map(os.environ.get, ['OS_CLOUD', 'OS_AUTH_URL'])]
    )


def connect(args: argparse.Namespace) -> cloud_api.Api:
    """Connect to the live cloud that the options name."""
    if getattr(args, 'snapshot', None):
        raise exception.ClrError(
            'A snapshot cannot be changed. Give --os-cloud in its place.'
        )
    if not names_a_cloud(args):
        raise exception.ClrError(
            'No cloud is named. Give --os-cloud an entry of clouds.yaml that '
            'has the admin role, or set OS_CLOUD.'
        )
    return cloud_api.connect(args.os_cloud)


def tenancy(
    args: argparse.Namespace,
    settings: cloud_deployment.Deployment,
    project: str | None = None,
) -> cloud_tenancy.Tenancy:
    """Read the cloud that the options name, with its tenants and shards."""
    if args.snapshot:
        return cloud_tenancy.of_snapshot(
            snapshot.load(args.snapshot), settings
        )
    return read_tenancy(connect(args), settings, project)


def read_tenancy(
    api: cloud_api.Api,
    settings: cloud_deployment.Deployment,
    project: str | None = None,
    watcher: instances.Watcher | None = None,
) -> cloud_tenancy.Tenancy:
    """Read a live cloud's tenants and shards, and show the progress."""
    with output.progress() as tell:
        return cloud_tenancy.read(api, settings, tell, project, watcher)


def time_of(cloud: state.Cloud) -> str:
    """Return when the cloud was read, in ISO 8601."""
    return output.utc(cloud.taken)
