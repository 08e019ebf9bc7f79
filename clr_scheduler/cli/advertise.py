"""``clr advertise``: print the vector of a cloud, or for a peer."""

import argparse
import pathlib

from clr_scheduler.cli import arguments
from clr_scheduler.cli import federation
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.federation import hosts
from clr_scheduler.federation import vectors
from clr_scheduler.labels import lattice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    source.add_cloud(parser)
    add = parser.add_argument
    for kind in 'host', 'aggregate':
        add(
            f'--{kind}',
            action='append',
            default=[],
            metavar='NAME',
            help='only this part of the cloud; may be repeated',
        )
    add(
        '--min-hosts',
        type=arguments.whole(1, 10**6),
        metavar='N',
        help=f'the smallest class to show (default: {vectors.MIN_HOSTS})',
    )
    add(
        '--policy-file',
        type=pathlib.Path,
        metavar='FILE',
        help='needed if it has levels of its own',
    )
    add(
        '--peer',
        metavar='NAME',
        help='in place of all the above: what a gateway tells this peer',
    )
    federation.add_file(parser)


def run(args: argparse.Namespace) -> int:
    """Print the vector."""
    vector = _for_peer(args) if args.peer else _for_owner(args)
    if args.json:
        output.show_json(vector.readable())
    else:
        federation.show_vector('Description vector', vector)
    return main.FINE


def _for_owner(args: argparse.Namespace) -> vectors.Vector:
    if args.file != federation.DEFAULT_FILE:
        raise exception.ClrError('With --file, name a peer with --peer.')
    levels: lattice.Levels = lattice.DEFAULT_LEVELS
    if args.policy_file:
        levels = deployment.load([], [], args.policy_file).policy.levels
    if args.snapshot:
        cloud = snapshot.load(args.snapshot)
    else:
        with output.progress() as progress:
            cloud = survey.capacities(source.connect(args), progress)
    return hosts.owner_vector(
        cloud,
        levels,
        names=args.host,
        aggregates=args.aggregate,
        min_hosts=args.min_hosts or vectors.MIN_HOSTS,
        warn=output.warn,
    )


def _for_peer(args: argparse.Namespace) -> vectors.Vector:
    # These take a while to import.
    from clr_scheduler.federation import config_file
    from clr_scheduler.federation.gateway import preview

    for name in (
        'os_cloud',
        'snapshot',
        'host',
        'aggregate',
        'min_hosts',
        'policy_file',
    ):
        if getattr(args, name):
            raise exception.ClrError(
                f"With --peer, the gateway's file decides all. Leave out "
                f'--{name.replace("_", "-")}.'
            )
    settings = config_file.load(args.file)
    peer = federation.pick('peer', args.peer, settings.peers)
    return preview.peer_vector(settings, peer, output.warn)
