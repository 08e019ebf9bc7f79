"""``clr advertise``"""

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
from clr_scheduler.federation import vector as vectors
from clr_scheduler.labels import lattice


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        with output.progress() as tell:
            cloud = survey.capacities(source.connect(args), tell)
    chosen = hosts.of(cloud, levels)
    if args.host or args.aggregate:
        choice = hosts.chooser(cloud, args.host, args.aggregate)
        chosen = [each for each in chosen if each in choice]
    least = args.min_hosts or vectors.MIN_HOSTS
    vector = hosts.describe(chosen, levels, hosts.Viewer(), least)
    working = [each for each in chosen if each.works]
    unread = [each.label for each in working if isinstance(each.label, str)]
    if unread:
        output.warn(
            f'{len(unread)} hosts are left out, as {unread[0]} If the policy '
            f'has levels of its own, give --policy-file.'
        )
    if hidden := len(working) - len(unread) - vector.count:
        output.warn(
            f'{hidden} hosts are left out, as fewer than {least} have the '
            f'same label. --min-hosts 1 shows them.'
        )
    return vector


def _for_peer(args: argparse.Namespace) -> vectors.Vector:
    # These take a while to import.
    from clr_scheduler.federation import preview
    from clr_scheduler.federation import settings_file
    from clr_scheduler.federation import system as systems

    others = 'os_cloud snapshot host aggregate min_hosts policy_file'
    for name in others.split():
        if getattr(args, name):
            raise exception.ClrError(
                f"With --peer, the gateway's file decides all. Leave out "
                f'--{name.replace("_", "-")}.'
            )
    settings = settings_file.load(args.file)
    peer = federation.pick('peer', args.peer, settings.peers)
    system = systems.System.of(settings)
    preview.refresh(system)
    for name in peer.children:
        child = system.children[name]
        if not child.answers:
            raise exception.ClrError(f'Child {name}: {child.faults[0]}')
        for fault in child.faults:
            output.warn(f'Child {name}: {fault}')
    return preview.advert(system, peer).vector
