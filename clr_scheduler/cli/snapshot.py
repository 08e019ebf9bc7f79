"""``clr snapshot``"""

import argparse

from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('file', type=arguments.new_file, metavar='FILE')
    source.add_cloud(parser, offline=False)


def run(args: argparse.Namespace) -> int:
    cloud = source.look(source.connect(args))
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
