"""``clr explain``: tell where an instance may go, and why."""

import argparse
import collections
import dataclasses

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import instances
from clr_scheduler.common import exception
from clr_scheduler.labels import keys
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import explain
from clr_scheduler.operations.doctor import finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument_group('a new instance').add_argument
    add('--project', help='a name or an ID')
    add('--flavor', help='a name or an ID')
    add('--image', help='a name or an ID (default: one that asks for nothing)')
    add('--hint', type=_hint, action='append', metavar='clr:KEY=VALUE')
    add('--availability-zone', metavar='ZONE')
    add = parser.add_argument_group('or an existing one').add_argument
    add(
        '--server',
        help='a name or an ID: where would it move, or why has it no host?',
    )


def run(args: argparse.Namespace) -> int:
    """Explain one launch or move, and return the exit status."""
    launch = [
        args.project,
        args.flavor,
        args.image,
        args.hint,
        args.availability_zone,
    ]
    if any(launch) if args.server else not all(launch[:2]):
        raise exception.ClrError(
            'Give --project and --flavor, or else --server alone.'
        )
    deployment = source.deployment(args)
    tenancy = source.tenancy(args, deployment, args.project)
    cloud = tenancy.view.cloud
    if args.server:
        server = tenancy.view.server(args.server)
        if server.status == 'ERROR' and not (server.host or args.snapshot):
            server = instances.with_failure(source.connect(args), server)
        query = eligibility.Query.to_move(server)
    else:
        query = eligibility.Query.to_launch(
            cloud,
            args.project,
            args.flavor,
            args.hint or (),
            args.availability_zone,
            tenancy.view.image(args.image) if args.image else None,
        )
    result = explain.explain(tenancy, deployment, query)
    if args.json:
        output.show_json(dataclasses.asdict(result))
    else:
        _show(result, args.limit)
    return main.FINDINGS if result.refusal else main.FINE


def _show(result: explain.Explanation, limit: int) -> None:
    if result.unplaced:
        if result.unplaced.fault:
            output.say(f"Nova's fault for it: {result.unplaced.fault}")
        output.say(result.unplaced.summary)
    if result.label:
        output.say(f'Its label is {result.label}.')
    if result.on_probation:
        output.say('Its tenant is on probation.')
    if result.current:
        fault = result.current.finding or 'nothing forbids that'
        output.say(f'It is on {result.current.host}: {fault}.')
    if result.spills:
        output.say('It would spill: its host would hold another shard too.')
    elif result.spills is not None:
        output.say('It would not spill.')
    output.say('')
    if result.refusal:
        output.say(f'It can go nowhere: {result.refusal.rstrip(".")}.', '')
    else:
        output.show_table(
            'Where it may go',
            ['Host', 'Node', 'Chance', 'Step'],
            (
                [
                    each.host,
                    each.node,
                    'unknown' if each.chance is None else f'{each.chance:.1%}',
                    each.step or '',
                ]
                for each in result.hosts
                if each.reason is None
            ),
            limit,
        )
    by_reason = collections.defaultdict(list)
    for each in result.hosts:
        if each.reason:
            by_reason[each.reason, each.step or ''].append(each.node)
    if by_reason:
        output.show_table(
            'Why not elsewhere',
            ['Reason', 'Step', 'Count', 'Nodes'],
            (
                [reason, step, len(nodes), finding.listed(nodes, limit)]
                for (reason, step), nodes in by_reason.items()
            ),
            limit,
        )
    if result.doubts:
        output.say(
            *result.doubts,
            'So there are no chances, and more hosts may be ruled out.',
        )
    output.say(*result.notes, f'Not seen here: {"; ".join(result.unseen)}.')


def _hint(typed: str) -> tuple[str, str]:
    key, equals, value = typed.partition('=')
    if not (equals and keys.is_ours(key)):
        raise argparse.ArgumentTypeError(
            f'{typed!r} must be a clr: hint, such as clr:level=secret'
        )
    return key, value
