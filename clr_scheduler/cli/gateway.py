"""``clr gateway``. What is slow to import is imported where it is used."""

import argparse
import logging

import msgspec
from oslo_config import cfg
from oslo_log import log

from clr_scheduler.cli import federation
from clr_scheduler.cli import keys
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.common import tls
from clr_scheduler.demo import gateway as demos
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import settings_file
from clr_scheduler.federation import store as stores


def add_actions(add: main.AddAction) -> None:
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
    from clr_scheduler.federation import preview
    from clr_scheduler.federation import system as systems

    settings = settings_file.load(args.file)
    system = systems.System.of(settings)
    preview.refresh(system)
    parties = {'this gateway': tls.read_certificate(settings.key)}
    findings = []
    for name, child in settings.children.items():
        findings += [
            f'Child {name}: {e}' for e in system.children[name].faults
        ]
        if isinstance(child, all_settings.Remote):
            parties[f'child {name}'] = child.certificate
    for name, peer in settings.peers.items():
        findings += [f'Peer {name}: {e}' for e in preview.faults(system, peer)]
        parties[f'peer {name}'] = peer.certificate
    prints = {name: tls.fingerprint(each) for name, each in parties.items()}
    shown = {
        name: preview.advert(system, peer).vector.count
        for name, peer in settings.peers.items()
    }
    if args.json:
        output.show_json(
            {
                'fingerprints': prints,
                'hosts_shown': shown,
                'findings': findings,
            }
        )
    else:
        output.show_table(
            'Certificates', ['Of', 'Fingerprint'], prints.items()
        )
        if shown:
            output.show_table(
                f'Hosts that are shown, in classes of {settings.min_hosts} or '
                f'more (min_hosts). Others take tasks too.',
                ['Peer', 'Hosts'],
                shown.items(),
            )
        output.say(*findings or ['Every child answers, and nothing is amiss.'])
    return main.FINDINGS if findings else main.FINE


def serve(args: argparse.Namespace) -> int:
    """run the gateway until it is stopped"""
    from clr_scheduler.federation import server

    settings = settings_file.load(args.file)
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
    store = _store(args)
    latest = {each.task: each for each in store.attempts()}
    found = store.tasks(args.peer and text.normalize(args.peer), args.all)
    if args.peer and not found:
        federation.pick('peer', args.peer, settings_file.load(args.file).peers)
    rows = [
        {
            'handle': task.handle,
            'peer': task.peer,
            'created': output.utc(task.created),
            'state': task.state,
            'size': task.size
            if not args.json
            else msgspec.to_builtins(task.size),
            'child': last.child if last else None,
            'instance': last.remote if last else None,
            'reason': task.reason,
        }
        for task in found
        for last in [latest.get(task.handle)]
    ]
    if args.json:
        output.show_json({'tasks': rows})
    elif rows:
        output.show_table(
            'Tasks',
            map(str.capitalize, rows[0]),
            [[cell or '' for cell in each.values()] for each in rows],
        )
    else:
        output.say(
            'There are no tasks.' + ' --all shows ended ones.' * (not args.all)
        )
    return main.FINE


def revoke(args: argparse.Namespace) -> int:
    """end tasks; the running gateway then deletes their instances"""
    store = _store(args)
    if args.peer:
        found = store.tasks(text.normalize(args.peer))
    else:
        found = list(filter(None, [store.task(args.handle.strip().lower())]))
    live = [each.handle for each in found if each.state in stores.LIVE]
    if not live:
        raise exception.ClrError(
            'No such task is pending or running. "clr gateway tasks" lists '
            'them.'
        )
    for handle in live:
        store.end(handle, messages.State.REVOKED, 'by the owner')
    if args.json:
        output.show_json({'revoked': live})
    else:
        output.show_table('Revoked', ['Handle'], [[each] for each in live])
    return main.FINE


def forget(args: argparse.Namespace) -> int:
    """give up on what a child holds, once it is out of the file"""
    name = text.normalize(args.child)
    if name in settings_file.load(args.file).children:
        raise exception.ClrError(
            f'Child {name} is in the file, so the gateway can still clear it. '
            f'Use "clr gateway revoke", or take it out first.'
        )
    store = _store(args)
    left = store.attempts(child=name)
    if not left:
        raise exception.ClrError(
            f'No child {name} holds anything. "clr gateway tasks" lists '
            f'those that do.'
        )
    for attempt in left:
        store.move(attempt, stores.Step.GONE, 'the child was forgotten')
    names = [each.name for each in left]
    if args.json:
        output.show_json({'forgotten': names})
    else:
        output.show_table(
            'Not deleted, and now forgotten', ['Instance'], zip(names)
        )
    return main.FINE


def openapi(args: argparse.Namespace) -> int:
    """print the OpenAPI description"""
    from clr_scheduler.federation import web

    output.show_json(web.description())
    return main.FINE


def demo(args: argparse.Namespace) -> int:
    """run two levels of gateways over embedded Nova"""
    try:
        with output.progress() as tell:
            sights, events = demos.play(tell)
    except ModuleNotFoundError:
        raise exception.ClrError(
            'The demo needs Nova. In a checkout of clr-scheduler, run: pip '
            "install '.[gateway,demo]'"
        ) from None
    if args.json:
        seen = [
            vars(each) | {'vector': each.vector and each.vector.readable()}
            for each in sights
        ]
        output.show_json({'sights': seen, 'events': list(map(vars, events))})
        return main.FINE
    output.show_table(
        'What there is. Gateway osr is a child of gateway department.',
        ['Gateway', 'Cloud', 'Rack', 'Hosts', 'vCPUs each', 'Note'],
        demos.cast(),
    )
    output.show_table(
        'What each caller sees',
        ['Caller', 'Gateway', 'Hosts, by vCPUs', 'Fields', 'Labels'],
        map(_sight, sights),
    )
    output.show_table(
        'What each caller asks of gateway department',
        ['Caller', 'Asks', 'Answer'],
        [list(vars(each).values()) for each in events],
    )
    return main.FINE


def _sight(sight: demos.Sight) -> list[object]:
    if (vector := sight.vector) is None:
        return [sight.caller, sight.gateway, 'nothing: it hangs up', '', '']
    return [
        sight.caller,
        sight.gateway,
        ', '.join(f'{c.count} of {c.stats[0].most}' for c in vector.classes),
        len(vector.fields),
        '; '.join(federation.labels_of(vector)),
    ]


def _store(args: argparse.Namespace) -> stores.Store:
    return stores.Store(settings_file.load(args.file).database)
