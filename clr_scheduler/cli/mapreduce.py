"""The arguments and the actions of ``clr mapreduce``.

An action's docstring is its help. What is slow to import is imported where it
is used.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import pathlib
import random
import sys
from typing import Any

from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import mapreduce_output
from clr_scheduler.cli import output
from clr_scheduler.cli import table_options
from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import results
from clr_scheduler.tenant.mapreduce import risk
from clr_scheduler.tenant.mapreduce import roster
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import tables
from clr_scheduler.tenant.mapreduce import worker_pool

_LOCAL_WORKERS = 6


def add_actions(add_action: main.AddAction) -> None:
    """Add the actions of ``clr mapreduce``, and their options."""
    parser = add_action(run)
    add = parser.add_argument
    add('job', help=f'{", ".join(job_loader.BUILT_IN)}, or a Python file')
    add('inputs', nargs='+', metavar='FILE', help='a path or a URL')
    add(
        '--set',
        type=_option,
        action='append',
        default=[],
        metavar='NAME=VALUE',
        help='an option of the job, such as k=3; read as JSON if it can be',
    )
    add(
        '--output',
        type=arguments.new_file,
        metavar='FILE',
        help='write the result there, a line of JSON for each key',
    )
    add('--fresh', action='store_true', help='do not resume')
    add(
        '--timeout',
        type=arguments.number(1, 86400),
        default=worker_pool.TIMEOUT_SECONDS,
        metavar='SECONDS',
        help=f'for a worker to do a task '
        f'(default: {worker_pool.TIMEOUT_SECONDS})',
    )
    table_options.add(
        parser,
        'of a built-in job: once for each coordinate, or for bayes the label '
        'and then the text',
    )
    add = parser.add_argument_group('checking').add_argument
    add(
        '--risk',
        type=_part,
        metavar='CHANCE',
        help='of a wrong result that you tolerate, such as 1%%',
    )
    add(
        '--colluders',
        type=arguments.share,
        default=risk.COLLUDERS,
        metavar='PART',
        help='of the workers, for which the risk is stated (default: 1/3)',
    )
    add(
        '--verify-seconds',
        type=arguments.number(0, 10**7),
        metavar='SECONDS',
        help=f'verify the whole job if it takes no longer '
        f'(default: {schemes.Scheme.verify_seconds})',
    )
    add('--scheme', choices=schemes.SCHEMES, default='default')
    add(
        '--credit',
        type=arguments.whole(1, 1000),
        metavar='N',
        help='default: 9',
    )
    add(
        '--audit',
        type=_part,
        metavar='PART',
        help='of the matches, that a verifier does again (default: 0.05)',
    )
    add = parser.add_argument_group('local workers').add_argument
    add(
        '--workers',
        type=arguments.whole(2, roster.MAX_WORKERS),
        metavar='N',
        help=f'default: {_LOCAL_WORKERS}',
    )
    add('--cheaters', type=_part, metavar='PART', help='that collude')
    add(
        '--cheat-rate',
        type=arguments.share,
        metavar='PART',
        help='of the tasks, that they cheat on (default: 1)',
    )
    add(
        '--cheat-tasks',
        type=arguments.whole(1, roster.MAX_WORKERS),
        metavar='N',
        help='cheat on no more than N tasks, and on one for each cheater',
    )
    _add_fleet(parser.add_argument_group('a real fleet'), required=False)

    parser = add_action(enrol)
    _add_fleet(parser, required=True)
    parser.add_argument('folder', type=pathlib.Path, metavar='FOLDER')

    _add_broker(add_action(worker), required=True)

    parser = add_action(experiment)
    add = parser.add_argument
    add(
        '--runs',
        type=arguments.whole(2, 10**5),
        default=200,
        help='default: 200',
    )
    add(
        '--tasks',
        type=arguments.whole(1, 10**5),
        default=200,
        help='default: 200',
    )
    add('--seed', type=arguments.whole(0, 2**32), default=1)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        '--plot',
        type=arguments.plot_file,
        metavar='FILE',
        help='.png, .svg or .pdf',
    )
    add(
        '--risks',
        action='store_true',
        help='only check the reported risk, against very rare cheats',
    )


def _add_broker(parser: argparse._ActionsContainer, required: bool) -> None:
    parser.add_argument(
        '--broker',
        required=required,
        metavar='URL',
        help='or a file that holds it',
    )


def _add_fleet(parser: argparse._ActionsContainer, required: bool) -> None:
    _add_broker(parser, required)
    parser.add_argument(
        '--fleet',
        type=pathlib.Path,
        metavar='FILE',
        help='default: fleet.yaml',
    )


def _roster(args: argparse.Namespace) -> roster.Roster:
    return roster.load(args.fleet or pathlib.Path('fleet.yaml'))


def _part(text: str) -> float:
    return 0 if text in ('0', '0.0', '0%') else arguments.share(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition('=')
    if not equals:
        raise argparse.ArgumentTypeError(f'{text!r} must be NAME=VALUE')
    with contextlib.suppress(ValueError):
        return name, json.loads(f'0{value}' if value[:1] == '.' else value)
    return name, value


def run(args: argparse.Namespace) -> int:
    """run a job, and catch the workers that cheat"""
    fleet_roster = _roster(args) if args.broker else None
    _check_fleet_options(args)
    clouds = (
        fleet_roster.clouds
        if fleet_roster
        else local.local_clouds(args.workers or _LOCAL_WORKERS)
    )
    sources = [pathlib.Path(each) for each in (args.job, *args.inputs)]
    if args.output and args.output.resolve() in map(
        pathlib.Path.resolve, sources
    ):
        raise exception.ClrError('--output names an input. Name another file.')
    spec = runner.JobSpec(
        job_loader.find(args.job),
        args.inputs,
        dict(args.set),
        _scheme(args).fitted(clouds, args.colluders),
        runner.default_state_folder(),
        fleet_roster.storage if fleet_roster else None,
        args.fresh,
        tables.Format(tuple(args.column), table_options.options(args)),
    )
    consume = (
        functools.partial(results.write, args.output)
        if args.output
        else results.collect
    )
    with (
        # What a job prints must not get into the JSON.
        contextlib.redirect_stdout(sys.stderr),
        runner.Run(spec) as job_run,
        _fleet(args, clouds, job_run.folder) as fleet,
        output.progress() as progress,
    ):
        if job_run.resumed:
            output.warn(
                f'Resuming with {job_run.resumed} tasks begun. If what the '
                f'job reads has changed, use --fresh.'
            )
        result, report = job_run.execute(
            fleet, args.timeout, consume, progress
        )
    for note in report.get('notes', ()):
        output.warn(note)
    caught, left = len(report['caught']), report['risk']
    if 2 * caught > left['workers']:
        output.warn(
            'Most workers were caught. Before you blame them, check that the '
            'job gives the same result on every machine.'
        )
    if caught > left['colluders'] and left['unverified_tasks']:
        output.warn(
            'More workers were caught than the risk allows for, so it does '
            'not hold. Run again with more --colluders.'
        )
    if isinstance(fleet, local.LocalFleet) and args.cheaters:
        report['cheaters'] = sorted(fleet.adversary.members)
    if args.json:
        output.show_json(
            {'output' if args.output else 'result': result} | report
        )
        return main.FINE
    if args.output:
        output.say(f'The result is in {result}.')
    else:
        mapreduce_output.show_result(result)
    mapreduce_output.show_report(report)
    return main.FINE


def _scheme(args: argparse.Namespace) -> schemes.Scheme:
    if args.risk is not None and args.scheme != 'default':
        raise exception.ClrError(
            'Only the default scheme can keep to a --risk. Leave out --scheme.'
        )
    overrides = {
        name: value
        for name in ('credit', 'audit', 'risk', 'verify_seconds')
        if (value := getattr(args, name)) is not None
    }
    return dataclasses.replace(schemes.SCHEMES[args.scheme], **overrides)


def _check_fleet_options(args: argparse.Namespace) -> None:
    if args.broker:
        names = ['workers', 'cheaters', 'cheat_rate', 'cheat_tasks']
        needs = 'without'
    else:
        names, needs = ['fleet'], 'with'
    for name in names:
        if getattr(args, name):
            raise exception.ClrError(
                f'--{name.replace("_", "-")} is for a run {needs} --broker. '
                f'Leave it out.'
            )


def _fleet(
    args: argparse.Namespace,
    clouds: dict[str, str | None],
    folder: pathlib.Path,
) -> contextlib.AbstractContextManager[worker_pool.Fleet]:
    if args.broker:
        from clr_scheduler.tenant.mapreduce import broker
        from clr_scheduler.tenant.mapreduce import remote

        return remote.RemoteFleet(broker.parse(args.broker), clouds)
    workers = args.workers or _LOCAL_WORKERS
    adversary = cheating.Adversary(
        clouds,
        round((args.cheaters or 0) * workers) / workers,
        args.cheat_rate or 1,
        random.SystemRandom(),
        args.cheat_tasks,
    )
    return contextlib.closing(
        local.LocalFleet(clouds, folder / 'shelf', adversary)
    )


def enrol(args: argparse.Namespace) -> int:
    """write RabbitMQ's definitions, and each worker's credentials"""
    from clr_scheduler.tenant.mapreduce import broker
    from clr_scheduler.tenant.mapreduce import enrolment

    names = list(_roster(args).clouds)
    enrolment.enrol(names, broker.parse(args.broker), args.folder)
    definitions = args.folder / enrolment.DEFINITIONS
    if args.json:
        output.show_json({'definitions': str(definitions), 'workers': names})
    else:
        output.say(
            f'On the broker: rabbitmqctl import_definitions {definitions}',
            f'Keep {args.folder}/master.url. Give each worker its own .url '
            f'file, and no other.',
        )
    return main.FINE


def worker(args: argparse.Namespace) -> int:
    """serve as a worker or a verifier"""
    from clr_scheduler.tenant.mapreduce import broker
    from clr_scheduler.tenant.mapreduce import worker as mapreduce_worker

    mapreduce_worker.serve(broker.parse(args.broker))
    return main.FINE


def experiment(args: argparse.Namespace) -> int:
    """measure accepted errors and overhead, beside the poster's scheme"""
    from clr_scheduler.tenant.mapreduce import experiment as poster
    from clr_scheduler.tenant.mapreduce import plot
    from clr_scheduler.tenant.mapreduce import risk_experiment

    size = args.tasks, args.runs, args.seed
    with output.progress() as progress:
        step = functools.partial(progress, 'Running')
        outcomes = [] if args.risks else poster.run(*size, step)
        risks = risk_experiment.run(*size, step)
    if args.json:
        output.show_json(
            {
                'outcomes': list(map(dataclasses.asdict, outcomes)),
                'risks': list(map(dataclasses.asdict, risks)),
            }
        )
    else:
        title = (
            f'{args.runs} runs of {args.tasks} tasks each, with 95% intervals'
        )
        if outcomes:
            mapreduce_output.show_poster(title, outcomes)
        mapreduce_output.show_risks(title, risks)
    if args.plot:
        plot.save(outcomes, args.plot)
    return main.FINE
