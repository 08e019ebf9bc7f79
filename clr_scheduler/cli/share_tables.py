"""The actions of ``clr share`` on stored tables.

An action's docstring is its help.
"""

import argparse
from collections.abc import Sequence
import dataclasses
import functools
import pathlib
import sys
from typing import Any

from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import share_deploy
from clr_scheduler.cli import table_options
from clr_scheduler.common import exception
from clr_scheduler.common import output_file
from clr_scheduler.common import text
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import export
from clr_scheduler.tenant.share import inputs
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import tables


def add_actions(add_action: main.AddAction) -> None:
    """Add these actions, and their options."""
    parsers = {
        each: add_action(each)
        for each in (put, append, get, list_, delete, refresh)
    }
    for each in put, append, get, delete:
        parsers[each].add_argument('table', metavar='TABLE', help='its name')
    for each in put, append:
        parsers[each].add_argument(
            'file', type=pathlib.Path, metavar='FILE', help='CSV with a header'
        )
        table_options.add(parsers[each], 'one to store (default: all)')
    add_limits(parsers[put], str(tables.FRACTION_BITS))
    parsers[get].add_argument(
        'file',
        nargs='?',
        type=arguments.new_file,
        metavar='FILE',
        help='default: standard output',
    )
    parsers[refresh].add_argument(
        'tables', nargs='*', metavar='TABLE', help='default: all'
    )
    for parser in parsers.values():
        parser.add_argument(
            '--workers',
            type=_listed,
            default='workers',
            metavar='FOLDER',
            help="a deployment's folder, or a list (default: workers)",
        )


def add_limits(parser: argparse.ArgumentParser, default_bits: str) -> None:
    """Add the options for the size and the precision of a file's values."""
    parser.add_argument(
        '--bound',
        type=float,
        help=f'on the magnitude of values (default: {numbers.BOUND:.0e})',
    )
    parser.add_argument(
        '--fraction-bits',
        type=arguments.whole(0, numbers.MAX_FRACTION_BITS),
        metavar='N',
        help=f'default: {default_bits}',
    )


def limits(args: argparse.Namespace) -> dict[str, Any]:
    """Return those of ``add_limits``' options that were given."""
    given = {'bound': args.bound, 'fraction_bits': args.fraction_bits}
    return {key: value for key, value in given.items() if value is not None}


def _read(
    args: argparse.Namespace, names: Sequence[str]
) -> dict[str, numbers.Array]:
    """Return the named columns of the file, or with no names all."""
    options = table_options.options(args)
    return inputs.columns_to_store(args.file, names, options, output.warn)


def connect(path: pathlib.Path) -> share.Fleet:
    """Return the listed workers, with a warning if they protect nothing."""
    fleet = share.connect(path)
    if fleet.roster.is_local:
        output.warn(share_deploy.NO_PROTECTION)
    return fleet


def _listed(given: str) -> pathlib.Path:
    if given.isdigit():
        raise argparse.ArgumentTypeError(
            'tables need workers that last. Give the folder that "clr share '
            'deploy" or "clr share local" made'
        )
    return pathlib.Path(given)


def put(args: argparse.Namespace) -> int:
    """store a file's columns as a table, in place of any of that name"""
    fleet = connect(args.workers)
    with output.progress() as progress:
        progress('Reading', 0)
        table = fleet.put(
            args.table,
            _read(args, args.column),
            progress=functools.partial(progress, 'Dealing'),
            **limits(args),
        )
    return _show('Stored', [table], args.json)


def append(args: argparse.Namespace) -> int:
    """add a file's rows to a table"""
    fleet = connect(args.workers)
    names = args.column or fleet.table(args.table).columns
    with output.progress() as progress:
        progress('Reading', 0)
        table = fleet.append(
            args.table,
            _read(args, names),
            progress=functools.partial(progress, 'Dealing'),
        )
    return _show('Stored', [table], args.json)


def get(args: argparse.Namespace) -> int:
    """fetch a table as CSV"""
    fleet = connect(args.workers)
    with output.progress() as progress:
        found = fleet.get(
            args.table, progress=functools.partial(progress, 'Fetching')
        )
    names = list(found)
    if not args.file and sys.stdout.isatty():
        names = list(map(text.printable, names))
    if args.json:
        parts = export.as_json(found)
    else:
        parts = export.as_csv(names, list(found.values()))
    if args.file:
        output_file.write_parts(args.file, map(str.encode, parts))
    else:
        sys.stdout.writelines(parts)
    return main.FINE


def list_(args: argparse.Namespace) -> int:
    """list the tables"""
    return _show('Tables', connect(args.workers).tables(), args.json)


def delete(args: argparse.Namespace) -> int:
    """delete a table"""
    connect(args.workers).delete(args.table)
    output.show_record('Deleted', {'table': args.table}, args.json)
    return main.FINE


def refresh(args: argparse.Namespace) -> int:
    """check tables and deal them anew, so that old shares are of no use"""
    fleet, done = connect(args.workers), []
    with output.progress() as progress:
        for name in args.tables or [each.name for each in fleet.tables()]:
            report = functools.partial(progress, 'Refreshing')
            # One damaged table must not leave the others' shares to grow old.
            try:
                done.append(fleet.refresh(name, progress=report))
            except exception.ClrError as error:
                if len(args.tables) == 1:
                    raise
                done.append(share.Table(name, fault=str(error)))
    return _show('Refreshed', done, args.json)


def _show(title: str, found: list[share.Table], as_json: bool) -> int:
    if as_json:
        output.show_json({'tables': list(map(dataclasses.asdict, found))})
    else:
        output.show_table(
            title,
            ['Table', 'Rows', 'Columns', 'Dealt'],
            [
                (e.name, e.rows, ', '.join(e.columns), output.utc(e.dealt))
                for e in found
                if e.dealt
            ],
        )
        output.say(*(f'{e.name}: {e.fault}' for e in found if e.fault))
    return main.FINDINGS if any(each.fault for each in found) else main.FINE
