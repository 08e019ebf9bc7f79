"""The actions of ``clr mapreduce``.

An action's docstring is its help. What is slow to import is imported where it
is used.
"""

import argparse
import contextlib
import dataclasses
import functools
import pathlib
import random
import sys

from clr_scheduler.cli import main
from clr_scheduler.cli import mapreduce_options
from clr_scheduler.cli import mapreduce_output
from clr_scheduler.cli import output
from clr_scheduler.cli import table_options
from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import results
from clr_scheduler.tenant.mapreduce import roster
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import tables
from clr_scheduler.tenant.mapreduce import worker_pool


def add_actions(add_action: main.AddAction) -> None:
    """Add the actions of ``clr mapreduce``, and their options."""
    mapreduce_options.add_run(add_action(run))
    parser = add_action(enrol)
    mapreduce_options.add_fleet(parser, required=True)
    parser.add_argument('folder', type=pathlib.Path, metavar='FOLDER')
    mapreduce_options.add_broker(add_action(worker), required=True)
    mapreduce_options.add_experiment(add_action(experiment))


def _roster(args: argparse.Namespace) -> roster.Roster:
    return roster.load(args.fleet or pathlib.Path('fleet.yaml'))


def run(args: argparse.Namespace) -> int:
    """run a job, and catch the workers that cheat"""
    fleet_roster = _roster(args) if args.broker else None
    _check_fleet_options(args)
    clouds = (
        fleet_roster.clouds
        if fleet_roster
        else local.local_clouds(
            args.workers or mapreduce_options.LOCAL_WORKERS
        )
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
    if 2 * len(report['caught']) > report['risk']['workers']:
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
        # Whoever takes only the result from the JSON must still see this.
        if report['risk']['at_most']:
            output.warn(mapreduce_output.describe_risk(report))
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
    workers = args.workers or mapreduce_options.LOCAL_WORKERS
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
