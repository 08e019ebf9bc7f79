"""Options and output that ``advertise``, ``gateway`` and ``borrow`` share."""

import argparse
from collections.abc import Mapping
import pathlib
from typing import TypeVar

from clr_scheduler.cli import output
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import vectors

DEFAULT_FILE = pathlib.Path('gateway.yaml')

_T = TypeVar('_T')


def add_file(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add the option --file, and return the parser."""
    parser.add_argument(
        '--file',
        type=pathlib.Path,
        default=DEFAULT_FILE,
        help='default: gateway.yaml',
    )
    return parser


def pick(kind: str, name: str, known: Mapping[str, _T]) -> _T:
    """Look up a name from the command line, or raise with the known ones."""
    if text.normalize(name) not in known:
        raise exception.ClrError(
            f'The file has no {kind} {text.quote(name)}. '
            + (f'Use {" or ".join(known)}.' if known else 'Add one.')
        )
    return known[text.normalize(name)]


def show_vector(title: str, vector: vectors.Vector) -> None:
    """Print a vector as a table, and then its labels."""
    rows = []
    for each in vector.readable()['classes']:
        head = [each['class'], each['count']]
        for field in vector.fields:
            rows.append([*head, field, *each[field].values()])
            head = ['', '']
    columns = (
        'Class',
        'Hosts',
        'Field',
        'Min',
        'Max',
        'Mean',
        'Stddev',
        'Total',
    )
    if rows:
        output.show_table(f'{title}: {vector.count} hosts', columns, rows)
    else:
        output.say(f'{title}: no hosts are shown.')
    output.say(*labels_of(vector))


def labels_of(vector: vectors.Vector) -> list[str]:
    """Return one line of text for each of a vector's labels."""
    return [f'{k}: {", ".join(v)}' for k, v in vector.labels.items()]
