"""``clr snapshot``: save the cloud's state to a file."""

import argparse

from clr_scheduler import placement
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import history
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    parser.add_argument('file', type=arguments.new_file, metavar='FILE')
    source.add_cloud(parser, offline=False)
    parser.add_argument(
        '--probation-days',
        type=arguments.whole(0, 3650),
        default=placement.Settings().probation_days,
        metavar='N',
        help="the scheduler's, rounded up: deleted instances are looked up "
        'for projects that seem younger (default: %(default)s)',
    )
    parser.add_argument(
        '--since',
        type=arguments.duration,
        metavar='TIME',
        help='keep the launches, moves and deletions of so long, such as 24h, '
        'for "clr audit --since" (default: only the latest)',
    )


def run(args: argparse.Namespace) -> int:
    """Save a snapshot, and return the exit status."""
    api, listed = source.connect(args), history.Listed()
    with output.progress() as tell:
        cloud = survey.survey(api, tell, listed.add)
        cloud = history.with_deleted(api, cloud, args.probation_days, tell)
        cloud = history.with_recent(api, cloud, listed, args.since, tell)
    snapshot.save(cloud, args.file)
    summary = {
        'file': str(args.file),
        'version': snapshot.VERSION,
        'taken': source.time_of(cloud),
        'hosts': len(cloud.nodes),
        'instances': len(cloud.servers),
        'projects': len(cloud.projects),
    }
    output.show_record('Saved', summary, args.json)
    return main.FINE
