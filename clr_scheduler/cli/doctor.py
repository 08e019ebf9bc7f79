"""``clr doctor``"""

import argparse
import dataclasses

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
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
    if doctor.can_go_on and args.snapshot:
        doctor.check_snapshot(source.cloud(args))
    elif doctor.can_go_on and source.names_a_cloud(args):
        with output.progress() as tell:
            doctor.check_cloud(source.connect(args), tell)
    elif doctor.can_go_on:
        doctor.check_policy_alone()
    checked, found = doctor.checked, doctor.findings
    if args.json:
        output.show_json(
            {
                'checked': checked,
                'findings': list(map(dataclasses.asdict, found)),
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
    return main.FINDINGS if found else main.FINE
