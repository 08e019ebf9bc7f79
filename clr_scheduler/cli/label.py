"""``clr label``: list, set or clear hosts' labels."""

import argparse

from clr_scheduler.cli import findings
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.labels import keys
from clr_scheduler.operations import relabel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    add = parser.add_argument
    add('action', nargs='?', choices=['list', 'set', 'clear'], default='list')
    add(
        'hosts',
        nargs='*',
        metavar='HOST',
        help='the name of a host or of its hypervisor',
    )
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument_group(
        'for set', 'The label replaces the whole of the old one.'
    ).add_argument
    add('--level')
    add('--max-level', metavar='LEVEL')
    add('--compartments', action='append', metavar='A,B')
    add('--tiers', action='append', metavar='A,B')
    add = parser.add_argument_group('for set and clear').add_argument
    add('--dry-run', action='store_true', help='only show what would change')
    add('--force', action='store_true', help='even if it strands instances')


def run(args: argparse.Namespace) -> int:
    """List or change labels, and return the exit status."""
    asked = [
        (key, value)
        for key, values in (
            (keys.LEVEL, [args.level]),
            (keys.MAX_LEVEL, [args.max_level]),
            (keys.COMPARTMENTS, args.compartments or []),
            (keys.TIERS, args.tiers or []),
        )
        for value in values
        if value is not None
    ]
    if bool(asked) != (args.action == 'set') or not (
        args.hosts or args.action == 'list'
    ):
        raise exception.ClrError(
            'Write "clr label", "clr label set HOST --level secret" or "clr '
            'label clear HOST".'
        )
    deployment = source.deployment(args)
    policy = deployment.policy
    if why := deployment.why_idle(startup.LABEL_FILTER):
        output.warn(f'{why}, so labels protect nothing.')
    label = keys.host_label(asked, policy.levels)
    changing = args.action != 'list' and not args.dry_run
    if args.snapshot and not changing:
        api, cloud = None, snapshot.load(args.snapshot)
    else:
        api = source.connect(args)
        cloud = survey.hosts_alone(api, args.hosts)
    view = cloud_view.View(cloud, policy)
    hosts = [view.host(each) for each in args.hosts]
    if args.action == 'list':
        return _list(view, sorted(set(hosts or view.hosts)), args)

    planned = relabel.changes(view, list(dict.fromkeys(hosts)), label)
    if api and planned:
        with output.progress() as tell:
            changed = {each.host for each in planned}
            cloud = survey.with_instances(api, cloud, changed, tell)
        view = cloud_view.View(cloud, policy)
    stranded = relabel.stranded(view, planned)
    if stranded and not args.json:
        findings.show('This strands instances', view, stranded, args.limit)
    applied = changing and (args.force or not stranded)
    if api and applied:
        with output.progress() as tell:
            relabel.apply(api, planned, tell)
    rows: list[dict[str, object]] = [
        {
            'host': each.host,
            'from': view.describe(each.host),
            'to': label.describe(policy.levels),
            'joins': [aggregate.name for aggregate in each.joins],
            'leaves': [aggregate.name for aggregate in each.leaves],
        }
        for each in planned
    ]
    if args.json:
        output.show_json(
            {
                'applied': applied,
                'changes': rows,
                'stranded': [findings.as_json(view, f) for f in stranded],
            }
        )
    else:
        _show_changes(rows, applied, bool(stranded), args.limit)
    return main.FINDINGS if stranded and not applied else main.FINE


def _list(
    view: cloud_view.View, hosts: list[str], args: argparse.Namespace
) -> int:
    levels = view.policy.levels
    rows: list[dict[str, object]] = []
    for host in hosts:
        label = view.labels[host]
        rows.append(
            {
                'host': host,
                'label': view.describe(host),
                'aggregates': [
                    each.name
                    for each in view.hosts[host].aggregates
                    if any(map(keys.is_ours, each.metadata))
                ],
                'problem': label if isinstance(label, str) else None,
            }
        )
        if not isinstance(label, str):
            rows[-1] |= {
                'level': levels[label.level],
                'max_level': levels[label.max_level],
                'compartments': sorted(label.compartments),
                'tiers': sorted(label.tiers),
            }
    if args.json:
        output.show_json({'hosts': rows})
    else:
        output.show_table(
            'Labels',
            ['Host', 'Label', 'From aggregates', 'Problem'],
            (
                _cells(row)[:4]
                for row in sorted(
                    rows, key=lambda r: (not r['problem'], not r['aggregates'])
                )
            ),
            args.limit,
        )
    return main.FINDINGS if any(row['problem'] for row in rows) else main.FINE


def _show_changes(
    rows: list[dict[str, object]], applied: bool, strands: bool, limit: int
) -> None:
    if not rows:
        output.say('The label is that already.')
        return
    output.show_table(
        'Changed' if applied else 'Not changed',
        map(str.capitalize, rows[0]),
        map(_cells, rows),
        limit,
    )
    if strands:
        output.say(
            '"clr enforce" moves the stranded instances.'
            if applied
            else 'Move those instances first, or give --force and then run '
            '"clr enforce".'
        )


def _cells(row: dict[str, object]) -> list[object]:
    return [
        ', '.join(each)
        if isinstance(each, list)
        else ''
        if each is None
        else each
        for each in row.values()
    ]
