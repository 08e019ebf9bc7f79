"""The options of every command that reads a table."""

import argparse

from clr_scheduler.common import table

_DELIMITER_NAMES = {'tab': '\t', r'\t': '\t', 'space': ' '}


def add(
    parser: argparse.ArgumentParser,
    column_help: str,
    column_metavar: str = 'NAME',
    skip_missing: bool = True,
    header: bool = True,
) -> None:
    """Add the options as a group. ``args.column`` becomes a list."""
    add = parser.add_argument_group('reading a table').add_argument
    add(
        '--column',
        action='append',
        default=[],
        metavar=column_metavar,
        help=column_help,
    )
    add(
        '--delimiter',
        type=_delimiter,
        metavar='MARK',
        help='between cells: a character, tab or space (default: detect it)',
    )
    add(
        '--decimal',
        choices=['.', ','],
        metavar='MARK',
        help='. or , for numbers that can be read both ways, such as 1,234',
    )
    add(
        '--totals',
        choices=['drop', 'keep'],
        help='for rows that may be totals (default: drop sums that say so, '
        'and ask about the rest)',
    )
    parser.set_defaults(header=None, skip_missing=None)
    if header:
        add(
            '--header',
            action=argparse.BooleanOptionalAction,
            help='whether the first row names the columns, if that is unclear',
        )
    if skip_missing:
        add(
            '--skip-missing',
            action='store_true',
            default=False,
            help='leave out rows that lack a number',
        )


def options(args: argparse.Namespace) -> table.Options:
    """Return what the options that ``add`` added say."""
    return table.Options(
        args.delimiter,
        args.decimal,
        args.header,
        args.totals,
        args.skip_missing,
    )


def _delimiter(text: str) -> str:
    mark = _DELIMITER_NAMES.get(text.lower(), text)
    if len(mark) != 1 or mark.isalnum() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(
            f'{text!r} must be one mark, such as ";", or tab or space'
        )
    return mark
