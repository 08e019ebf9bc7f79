"""``clr explain``"""

import argparse
import collections
import dataclasses

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import keys
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import explain
from clr_scheduler.operations.doctor import finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument_group('a new instance').add_argument
    add('--project', help='a name or an ID')
    add('--flavor', help='a name or an ID')
    add('--hint', type=_hint, action='append', metavar='clr:KEY=VALUE')
    add('--availability-zone', metavar='ZONE')
    add = parser.add_argument_group('or an existing one').add_argument
    add('--server', help='a name or an ID: where would it move?')


def run(args: argparse.Namespace) -> int:
    launch = [args.project, args.flavor, args.hint, args.availability_zone]
    if any(launch) if args.server else not all(launch[:2]):
        raise exception.ClrError(
            'Give --project and --flavor, or else --server alone.'
        )
    deployment = source.deployment(args)
    view = cloud_view.View(source.cloud(args), deployment.policy)
    query = _query(view, args)
    result = explain.explain(view, deployment, query)
    current = None
    if query.server:
        mine = [f for f in audit.findings(view) if f.server is query.server]
        current = {
            'host': query.server.host,
            'finding': mine[0].reason if mine else None,
        }
    if args.json:
        output.show_json(dataclasses.asdict(result) | {'current': current})
    else:
        _show(result, current, args.limit)
    return main.FINDINGS if result.refusal else main.FINE


def _query(
    view: cloud_view.View, args: argparse.Namespace
) -> eligibility.Query:
    cloud = view.cloud
    if args.server:
        names = {each.id: each.name for each in cloud.servers}
        uuid = cloud_view.find('server', args.server, names)
        (server, *_) = (each for each in cloud.servers if each.id == uuid)
        return eligibility.Query.to_move(server)
    project = cloud_view.find('project', args.project, cloud.projects)
    flavors = {each.id: each for each in cloud.flavors}
    flavor = flavors[
        cloud_view.find(
            'flavor', args.flavor, {k: f.name for k, f in flavors.items()}
        )
    ]
    if flavor.projects is not None and project not in flavor.projects:
        raise exception.ClrError(
            f'The flavor {text.quote(flavor.name)} is private, and this '
            f'project has no access. Give it with "openstack flavor set '
            f'--project".'
        )
    zones = {node.zone for node in cloud.nodes}
    if args.availability_zone and args.availability_zone not in zones:
        raise exception.ClrError(
            f'No host is in the zone {text.quote(args.availability_zone)}. '
            f'Use one of {finding.listed(zones, 20)}.'
        )
    return eligibility.Query(
        project,
        flavor.resources,
        flavor.extra_specs,
        args.hint or (),
        args.availability_zone,
    )


def _show(
    result: explain.Explanation,
    current: dict[str, str | None] | None,
    limit: int,
) -> None:
    if result.label:
        output.say(f'Its label is {result.label}.')
    if current:
        fault = current['finding'] or 'nothing forbids that'
        output.say(f'It is on {current["host"]}: {fault}.')
    output.say('')
    if result.refusal:
        output.say(f'It can go nowhere: {result.refusal.rstrip(".")}.', '')
    else:
        output.show_table(
            'Where it may go',
            ['Host', 'Node', 'Chance'],
            (
                [each.host, each.node, f'{each.chance:.1%}']
                for each in result.hosts
                if each.reason is None
            ),
            limit,
        )
    by_reason = collections.defaultdict(list)
    for each in result.hosts:
        if each.reason:
            by_reason[each.reason].append(each.node)
    if by_reason:
        output.show_table(
            'Why not elsewhere',
            ['Reason', 'Count', 'Nodes'],
            (
                [reason, len(nodes), finding.listed(nodes, limit)]
                for reason, nodes in by_reason.items()
            ),
            limit,
        )
    output.say(*result.notes, f'Not seen here: {"; ".join(result.unseen)}.')


def _hint(typed: str) -> tuple[str, str]:
    key, equals, value = typed.partition('=')
    if not (equals and keys.is_ours(key)):
        raise argparse.ArgumentTypeError(
            f'{typed!r} must be a clr: hint, such as clr:level=secret'
        )
    return key, value
