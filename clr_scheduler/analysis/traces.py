"""Read a workload from a CSV trace, one row per instance."""

from collections.abc import Iterator
import csv
import gzip
import itertools
import math
import pathlib
import re
import zlib

from clr_scheduler import exception
from clr_scheduler.analysis import workload

COLUMNS = ('arrival_s', 'tenant', 'vcpus', 'memory_mb', 'lifetime_s')
#: How far down the header may stand, below a title or notes.
HEADER_LINES = 50
MAX_LINE_CHARACTERS = 65536

_NUMBER = re.compile(r'\d{1,15}([.,]\d+)?([eE][+-]?\d\d?)?', re.ASCII)
#: 1.350 and 1,350 are each a thousand apart in different countries.
_AMBIGUOUS = re.compile(r'[1-9]\d{0,2}[.,]\d{3}', re.ASCII)


def read(path: pathlib.Path) -> Iterator[workload.Launch]:
    """Yield launches in order, reading no further than the caller asks."""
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
    header_line, delimiter, header = _find_header(lines)
    places = [header.index(name) for name in COLUMNS]
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    latest = None
    for row in rows:
        if not ''.join(row).strip() or list(map(_name, row)) == header:
            continue
        try:
            if ''.join(row[len(header) :]).strip():
                raise ValueError(
                    'it has more cells than the header. Write numbers with no '
                    'thousands separator.'
                )
            row += [''] * (len(header) - len(row))
            launch = _launch(*(row[place].strip() for place in places))
            if latest is not None and launch.arrival_s < latest:
                raise ValueError('time runs backwards. Sort by arrival_s.')
        except ValueError as error:
            line = header_line + rows.line_num
            raise ValueError(f'line {line}: {error}') from None
        latest = launch.arrival_s
        yield launch
    if latest is None:
        raise ValueError('there are no rows below the header. Add some.')


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(itertools.islice(lines, HEADER_LINES), 1):
        for delimiter in ',;\t|':
            (cells,) = csv.reader(
                [line], delimiter=delimiter, skipinitialspace=True
            )
            header = list(map(_name, cells))
            if all(header.count(name) == 1 for name in COLUMNS):
                return number, delimiter, header
    raise ValueError(
        f'there is no header in the first {HEADER_LINES} lines. It must name '
        f'each of {", ".join(COLUMNS)} once.'
    )


def _name(cell: str) -> str:
    return re.sub(r'[\s-]+', '_', cell.strip().lower())


def _launch(
    arrival: str, tenant: str, vcpus: str, memory: str, lifetime: str
) -> workload.Launch:
    if not tenant:
        raise ValueError('tenant is empty. Name who launches the instance.')
    return workload.Launch(
        _number('arrival_s', arrival),
        tenant,
        _count('vcpus', vcpus),
        _count('memory_mb', memory),
        _number('lifetime_s', lifetime) if lifetime else math.inf,
    )


def _number(column: str, text: str) -> float:
    if _AMBIGUOUS.fullmatch(text) or not _NUMBER.fullmatch(text):
        raise ValueError(
            f'{column} is {text[:40]!r}. Write a plain number, 0 or more, '
            f'with no unit or thousands separator.'
        )
    return float(text.replace(',', '.'))


def _count(column: str, text: str) -> int:
    number = _number(column, text)
    if not (number.is_integer() and 1 <= number < 10**9):
        raise ValueError(
            f'{column} is {text!r}. Write a whole number, 1 to 999999999.'
        )
    return int(number)
