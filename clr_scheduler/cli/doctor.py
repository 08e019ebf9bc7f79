"""``clr doctor``"""

import argparse
import dataclasses

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import snapshot
from clr_scheduler.common import exception
from clr_scheduler.operations.doctor import examination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)


def run(args: argparse.Namespace) -> int:
    """Run the checks, and show the findings."""
    doctor = examination.Examination(
        args.config_file, args.config_dir, args.policy_file
    )
    try:
        if doctor.can_go_on:
            _go_on(doctor, args)
    except exception.ClrError as error:
        if not doctor.findings:
            raise
        doctor.failed['the cloud'] = str(error)
    checked, found = doctor.checked, doctor.findings
    if args.json:
        output.show_json(
            {
                'checked': checked,
                'findings': list(map(dataclasses.asdict, found)),
                'failed': doctor.failed,
            }
        )
    else:
        if found:
            output.show_table(
                'Findings',
                ['Check', 'Problem', 'Remedy'],
                map(dataclasses.astuple, found),
                args.limit,
            )
        output.say(
            f'Checked: {", ".join(checked)}. Findings: {len(found)}.'
            + ('' if 'cloud' in checked else ' The cloud was not checked.')
        )
    if doctor.failed:
        raise exception.ClrError(
            ' '.join(
                f'Could not check {subject}: {error}'
                for subject, error in doctor.failed.items()
            )
        )
    return main.FINDINGS if found else main.FINE


def _go_on(doctor: examination.Examination, args: argparse.Namespace) -> None:
    if args.snapshot:
        doctor.check_snapshot(snapshot.load(args.snapshot))
    elif source.names_a_cloud(args):
        with output.progress() as tell:
            doctor.check_cloud(source.connect(args), tell)
    else:
        doctor.check_policy_alone()
