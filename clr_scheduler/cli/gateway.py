"""``clr gateway``: run a gateway, check its file and manage its tasks.

What is slow to import is imported where it is used.
"""

import argparse
import dataclasses
import logging

import msgspec
from oslo_config import cfg
from oslo_log import log

from clr_scheduler.cli import federation
from clr_scheduler.cli import keys
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.demo import gateway as demo_gateway
from clr_scheduler.federation import config_file
from clr_scheduler.federation.gateway import admin
from clr_scheduler.federation.gateway import database


def add_actions(add: main.AddAction) -> None:
    """Add the verb's actions and their options."""
    keys.add_action(add, 'gateway.key')
    federation.add_file(add(check))
    federation.add_file(add(serve)).add_argument(
        '--config-file',
        action='append',
        default=[],
        metavar='FILE',
        help="for oslo.log's options",
    )
    parser = federation.add_file(add(tasks))
    parser.add_argument('--peer', metavar='NAME')
    parser.add_argument('--all', action='store_true', help='ended ones too')
    which = federation.add_file(add(revoke)).add_mutually_exclusive_group(
        required=True
    )
    which.add_argument('handle', nargs='?', metavar='HANDLE')
    which.add_argument('--peer', metavar='NAME', help='all of its tasks')
    federation.add_file(add(forget)).add_argument('child', metavar='CHILD')
    add(openapi)
    add(demo)


def check(args: argparse.Namespace) -> int:
    """check the file against each child, and show what each peer gets"""
    from clr_scheduler.federation.gateway import preview

    settings = config_file.load(args.file)
    report = preview.check(settings)
    if args.json:
        output.show_json(dataclasses.asdict(report))
    else:
        output.show_table(
            'Certificates', ['Of', 'Fingerprint'], report.fingerprints.items()
        )
        if report.hosts_shown:
            output.show_table(
                f'Hosts that are shown, in classes of {settings.min_hosts} or '
                f'more (min_hosts). Smaller classes take tasks too.',
                ['Peer', 'Hosts'],
                report.hosts_shown.items(),
            )
        output.say(
            *report.findings or ['Every child answers, and nothing is amiss.']
        )
    return main.FINDINGS if report.findings else main.FINE


def serve(args: argparse.Namespace) -> int:
    """run the gateway until it is stopped"""
    from clr_scheduler.federation.gateway import server

    settings = config_file.load(args.file)
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf.set_default('use_stderr', True)
    try:
        conf([], default_config_files=args.config_file, default_config_dirs=[])
        log.setup(conf, 'clr-gateway')
    except (cfg.Error, OSError) as error:
        raise exception.ClrError(f'{error}. Mend --config-file.') from None
    # It would log every poll.
    logging.getLogger('httpx').setLevel(logging.WARNING)
    server.serve(settings)
    return main.FINE


def tasks(args: argparse.Namespace) -> int:
    """list tasks, with where each runs or why it ended"""
    found = admin.list_tasks(_store(args), args.peer, args.all)
    if args.peer and not found:
        federation.pick('peer', args.peer, config_file.load(args.file).peers)
    rows = [
        {
            'handle': task.handle,
            'peer': task.peer,
            'created': output.utc(task.created),
            'state': task.state,
            'size': msgspec.to_builtins(task.size) if args.json else task.size,
            'child': last.child if last else None,
            'instance': last.remote if last else None,
            'reason': task.reason,
        }
        for task, last in found
    ]
    if args.json:
        output.show_json({'tasks': rows})
    elif rows:
        output.show_table(
            'Tasks',
            map(str.capitalize, rows[0]),
            [[cell or '' for cell in each.values()] for each in rows],
        )
    elif args.all:
        output.say('There are no tasks.')
    else:
        output.say('There are no tasks. --all shows ended ones.')
    return main.FINE


def revoke(args: argparse.Namespace) -> int:
    """end tasks; the running gateway then deletes their instances"""
    store = _store(args)
    if args.peer:
        handles = admin.revoke_peer(store, args.peer)
    else:
        handles = admin.revoke_task(store, args.handle)
    if args.json:
        output.show_json({'revoked': handles})
    else:
        output.show_table('Revoked', ['Handle'], [[each] for each in handles])
    return main.FINE


def forget(args: argparse.Namespace) -> int:
    """give up on what a child holds, once it is out of the file"""
    names = admin.forget_child(config_file.load(args.file), args.child)
    if args.json:
        output.show_json({'forgotten': names})
    else:
        output.show_table(
            'Not deleted, and now forgotten',
            ['Instance'],
            [[each] for each in names],
        )
    return main.FINE


def openapi(args: argparse.Namespace) -> int:
    """print the OpenAPI description"""
    from clr_scheduler.federation.gateway import web

    output.show_json(web.description())
    return main.FINE


def demo(args: argparse.Namespace) -> int:
    """run two levels of gateways over embedded Nova"""
    try:
        with output.progress() as progress:
            vectors_seen, events = demo_gateway.run(progress)
    except ModuleNotFoundError:
        raise exception.ClrError(
            'The demo needs Nova. In a checkout of clr-scheduler, run: pip '
            "install '.[gateway,demo]'"
        ) from None
    if args.json:
        seen = [
            vars(each) | {'vector': each.vector and each.vector.readable()}
            for each in vectors_seen
        ]
        output.show_json({'sights': seen, 'events': list(map(vars, events))})
        return main.FINE
    output.show_table(
        'What there is. Gateway osr is a child of gateway department.',
        ['Gateway', 'Cloud', 'Rack', 'Hosts', 'vCPUs each', 'Note'],
        demo_gateway.rack_rows(),
    )
    output.show_table(
        'What each caller sees',
        ['Caller', 'Gateway', 'Hosts, by vCPUs', 'Fields', 'Labels'],
        map(_vector_row, vectors_seen),
    )
    output.show_table(
        'What each caller asks of gateway department',
        ['Caller', 'Asks', 'Answer'],
        [list(vars(each).values()) for each in events],
    )
    return main.FINE


def _vector_row(seen: demo_gateway.VectorSeen) -> list[object]:
    if (vector := seen.vector) is None:
        return [seen.caller, seen.gateway, 'nothing: it hangs up', '', '']
    return [
        seen.caller,
        seen.gateway,
        ', '.join(f'{c.count} of {c.stats[0].most}' for c in vector.classes),
        len(vector.fields),
        '; '.join(federation.labels_of(vector)),
    ]


def _store(args: argparse.Namespace) -> database.Store:
    return database.Store(config_file.load(args.file).database)
