"""The arguments and the output of ``clr mapreduce``.

An action's docstring is its help. What is slow to import is imported where it
is used.
"""

import argparse
import contextlib
import dataclasses
import functools
import heapq
import json
import pathlib
import sys
from typing import Any

from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import results
from clr_scheduler.tenant.mapreduce import roster
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import worker_pool

_LOCAL_WORKERS = 6
_SHOWN = 20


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
    add = parser.add_argument_group('checking').add_argument
    add('--scheme', choices=master.SCHEMES, default='default')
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
    _add_fleet(parser.add_argument_group('a real fleet'), required=False)

    parser = add_action(enrol)
    _add_fleet(parser, required=True)
    parser.add_argument('folder', type=pathlib.Path, metavar='FOLDER')

    _add_broker(add_action(worker), required=True)

    add = add_action(experiment).add_argument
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
    add('--plot', type=arguments.new_file, metavar='FILE', help='PNG')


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
    overrides = {
        n: v
        for n in ('credit', 'audit')
        if (v := getattr(args, n)) is not None
    }
    sources = [pathlib.Path(each) for each in (args.job, *args.inputs)]
    if args.output and args.output.resolve() in map(
        pathlib.Path.resolve, sources
    ):
        raise exception.ClrError('--output names an input. Name another file.')
    spec = runner.JobSpec(
        job_loader.find(args.job),
        args.inputs,
        dict(args.set),
        dataclasses.replace(master.SCHEMES[args.scheme], **overrides),
        runner.default_state_folder(),
        fleet_roster.storage if fleet_roster else None,
        args.fresh,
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
        _fleet(args, fleet_roster, job_run.folder) as fleet,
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
    workers = [name for name, cloud in fleet.clouds.items() if cloud]
    if 2 * len(report['caught']) > len(workers):
        output.warn(
            'Most workers were caught. Before you blame them, check that the '
            'job gives the same result on every machine.'
        )
    if isinstance(fleet, local.LocalFleet) and args.cheaters:
        report['cheaters'] = sorted(fleet.adversary.members)
    if args.json:
        output.show_json(
            {'output' if args.output else 'result': result} | report
        )
    else:
        _show(args, result, report)
    return main.FINE


def _check_fleet_options(args: argparse.Namespace) -> None:
    if args.broker:
        names, needs = ['workers', 'cheaters', 'cheat_rate'], 'without'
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
    fleet_roster: roster.Roster | None,
    folder: pathlib.Path,
) -> contextlib.AbstractContextManager[worker_pool.Fleet]:
    if fleet_roster:
        from clr_scheduler.tenant.mapreduce import broker
        from clr_scheduler.tenant.mapreduce import remote

        return remote.RemoteFleet(
            broker.parse(args.broker), fleet_roster.clouds
        )
    return contextlib.closing(
        local.LocalFleet(
            folder / 'shelf',
            args.workers or _LOCAL_WORKERS,
            args.cheaters or 0,
            args.cheat_rate or 1,
        )
    )


def _show(
    args: argparse.Namespace, result: Any, report: dict[str, Any]
) -> None:
    if args.output:
        output.say(f'The result is in {result}.')
    elif isinstance(result, dict):
        rows = list(result.items())
        if all(isinstance(each, int | float) for each in result.values()):
            rows = heapq.nlargest(_SHOWN, rows, key=lambda pair: pair[1])
        output.show_table(
            'Result',
            ['Key', 'Value'],
            [(k, f'{v!s:.400}') for k, v in rows[:_SHOWN]],
        )
        if len(result) > _SHOWN:
            output.say(
                f'These are {_SHOWN} of {len(result)}. --json gives all.'
            )
    else:
        output.say(str(result))
    for name, why in report['caught'].items():
        output.say(f'Caught {name}: {why}.')
    for name, why in report['replaced'].items():
        output.say(f'Replaced {name}, not blacklisted: {why}.')
    if not report['caught']:
        output.say('No worker was caught.')
    if 'cheaters' in report:
        names = ', '.join(report['cheaters']) or 'none'
        output.say(f'The cheaters were {names}.')
    output.say(
        '{tasks} tasks took {worker_runs} runs on workers and '
        '{verifier_runs} on verifiers, an overhead of '
        '{overhead:.0%}.'.format(**report['cost'])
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
    from clr_scheduler.tenant.mapreduce import (
        experiment as mapreduce_experiment,
    )
    from clr_scheduler.tenant.mapreduce import plot

    if args.plot and args.plot.suffix.lower() not in ('.png', '.svg', '.pdf'):
        raise exception.ClrError('Give --plot a .png, .svg or .pdf file.')
    with output.progress() as progress:
        outcomes = mapreduce_experiment.run(
            args.tasks,
            args.runs,
            args.seed,
            lambda part: progress('Running', part),
        )
    if args.json:
        output.show_json({'outcomes': list(map(dataclasses.asdict, outcomes))})
    else:
        span = '{0.value:.1%} ({0.low:.1%} to {0.high:.1%})'.format
        output.show_table(
            f'{args.runs} runs of {args.tasks} tasks each, with 95% intervals',
            [
                *('Malicious', 'Cheating', 'Scheme', 'N', 'Errors'),
                *('Runs with any', 'Overhead', 'On verifiers'),
            ],
            (
                [
                    f'{e.malicious:.0%}',
                    f'{e.rate:.0%}',
                    e.scheme,
                    e.credit,
                    e.errors,
                    *map(span, [e.spoilt, e.overhead, e.on_verifiers]),
                ]
                for e in outcomes
            ),
        )
    if args.plot:
        plot.save(outcomes, args.plot)
    return main.FINE
