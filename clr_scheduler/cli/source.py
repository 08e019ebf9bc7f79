"""The options that say which cloud, and which settings, a verb works on."""

import argparse
import os
import pathlib

from clr_scheduler.cli import arguments
from clr_scheduler.cli import output
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception


def add_cloud(parser: argparse.ArgumentParser, offline: bool = True) -> None:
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
    parser.add_argument(
        '--limit',
        type=arguments.whole(1, 10**7),
        default=50,
        metavar='N',
        help='the most rows in a table (default: 50)',
    )


def deployment(args: argparse.Namespace) -> cloud_deployment.Deployment:
    return cloud_deployment.load(
        args.config_file, args.config_dir, args.policy_file
    )


def names_a_cloud(args: argparse.Namespace) -> bool:
    return any(
        [args.os_cloud, *map(os.environ.get, ['OS_CLOUD', 'OS_AUTH_URL'])]
    )


def connect(args: argparse.Namespace) -> cloud_api.Api:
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


def look(api: cloud_api.Api) -> state.Cloud:
    with output.progress() as tell:
        return survey.survey(api, tell)


def cloud(args: argparse.Namespace) -> state.Cloud:
    return (
        snapshot.load(args.snapshot) if args.snapshot else look(connect(args))
    )


def time_of(cloud: state.Cloud) -> str:
    return output.utc(cloud.taken)
