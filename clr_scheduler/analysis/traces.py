"""Read a workload from a CSV trace, one row per instance."""

from collections.abc import Callable
from collections.abc import Iterator
import csv
import gzip
import itertools
import math
import pathlib
import re
from typing import NamedTuple
import zlib

from clr_scheduler.analysis import cells
from clr_scheduler.analysis import vmtable
from clr_scheduler.analysis import workload
from clr_scheduler.common import exception

COLUMNS = ('arrival_s', 'tenant', 'vcpus', 'memory_mb', 'lifetime_s')
#: How far down the header may stand, below a title or notes.
HEADER_LINES = 50
MAX_LINE_CHARACTERS = 65536


class _Layout(NamedTuple):
    #: Where the header stands, or the first row if there is no header.
    line: int
    delimiter: str
    header: list[str]
    columns: tuple[str, ...]
    first_row: str = '\n'


def read(path: pathlib.Path) -> Iterator[workload.Launch]:
    """Yield launches in order. Only a vmtable is read ahead, to sort it."""
    opener = gzip.open if path.suffix.lower() == '.gz' else open
    try:
        with opener(path, 'rt', encoding='utf-8-sig', newline='') as file:
            yield from _launches(
                iter(lambda: _bounded(file.readline(MAX_LINE_CHARACTERS)), '')
            )
    except UnicodeDecodeError:
        raise exception.InvalidTrace(
            f'{path} is not UTF-8 text. Save it as UTF-8 CSV, and name it '
            f'*.gz if it is compressed.'
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise exception.InvalidTrace(f'Cannot read {path}: {error}') from None
    except ValueError as error:
        raise exception.InvalidTrace(f'{path}: {error}') from None


def _bounded(line: str) -> str:
    if len(line) == MAX_LINE_CHARACTERS:
        raise ValueError(
            f'a line has {MAX_LINE_CHARACTERS} characters or more. A trace '
            f'has one short line per instance.'
        )
    return line


def _launches(lines: Iterator[str]) -> Iterator[workload.Launch]:
    layout = _find_layout(lines)
    lines = itertools.chain([layout.first_row], lines)
    if layout.columns == vmtable.COLUMNS:
        yield from sorted(
            each for _, each in _rows(lines, layout, vmtable.launch)
        )
        return
    latest = 0.0
    for line, launch in _rows(lines, layout, _launch):
        if launch.arrival_s < latest:
            raise ValueError(
                f'line {line}: time runs backwards. Sort by arrival_s.'
            )
        latest = launch.arrival_s
        yield launch


def _rows(
    lines: Iterator[str],
    layout: _Layout,
    parse: Callable[..., workload.Launch],
) -> Iterator[tuple[int, workload.Launch]]:
    header = layout.header
    places = [header.index(name) for name in layout.columns]
    rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    found = False
    for row in rows:
        if not ''.join(row).strip():
            continue
        line = layout.line + rows.line_num - 1
        try:
            if ''.join(row[len(header) :]).strip():
                raise ValueError(
                    'it has more cells than the header. Write numbers with no '
                    'thousands separator.'
                )
            padded = row + [''] * (len(header) - len(row))
            launch = parse(*(padded[place].strip() for place in places))
        except ValueError as error:
            # Files that were joined repeat their header.
            if list(map(_name, row)) == header:
                continue
            raise ValueError(f'line {line}: {error}') from None
        found = True
        yield line, launch
    if not found:
        raise ValueError('there are no rows below the header. Add some.')


def _find_layout(lines: Iterator[str]) -> _Layout:
    for number, line in enumerate(itertools.islice(lines, HEADER_LINES), 1):
        for delimiter in ',;\t|':
            (row,) = csv.reader(
                [line], delimiter=delimiter, skipinitialspace=True
            )
            names = list(map(_name, row))
            for columns in COLUMNS, vmtable.COLUMNS:
                if all(names.count(name) == 1 for name in columns):
                    return _Layout(number, delimiter, names, columns)
            if vmtable.is_row(names):
                return _Layout(
                    number, delimiter, vmtable.HEADER, vmtable.COLUMNS, line
                )
    raise ValueError(
        f'there is no header in the first {HEADER_LINES} lines. It must name '
        f'each of {", ".join(COLUMNS)} once, unless the file is a vmtable '
        f'from Azure.'
    )


def _name(cell: str) -> str:
    # The vmtable of 2019 adds "bucket" to two names.
    return re.sub(r'[\s-]+', '_', cell.strip().lower()).removesuffix('bucket')


def _launch(
    arrival: str, tenant: str, vcpus: str, memory: str, lifetime: str
) -> workload.Launch:
    return workload.Launch(
        cells.number('arrival_s', arrival),
        cells.name('tenant', tenant),
        cells.count('vcpus', vcpus),
        cells.count('memory_mb', memory),
        cells.number('lifetime_s', lifetime) if lifetime else math.inf,
    )
