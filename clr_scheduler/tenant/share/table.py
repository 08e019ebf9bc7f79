"""Read columns of numbers from a CSV file, as spreadsheets save them."""

from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import csv
import dataclasses
import itertools
import pathlib
import re
from typing import TextIO

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.tenant.share import numbers

#: How far down the header may stand, below a title or notes.
HEADER_LINES = 50
MAX_LINE_CHARACTERS = 2**20

_MISSING = {'', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-'}
_TOTAL = re.compile(r'(grand |sub)?totals?\b.*|(sum|mean|average):?')
_GROUPING = " '\u2019\u00a0\u202f"


class _Notation:
    def __init__(self, decimal: str, other: str) -> None:
        marks, point = other + _GROUPING, re.escape(decimal)
        whole = rf'\d+|[1-9]\d{{0,2}}(?:[{marks}]\d{{2,3}})*[{marks}]\d{{3}}'
        self.pattern = re.compile(
            rf'[-+\u2212]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)'
            rf'(?:[eE][-+]?\d+)?',
            re.ASCII,
        )
        self._plain = str.maketrans(f'{decimal}\u2212', '.-', marks)

    def read(self, cells: Sequence[str]) -> numbers.Array:
        plain = '\n'.join(cells).translate(self._plain)
        return np.array(plain.split('\n'), float)


_NOTATIONS = {'.': _Notation('.', ','), ',': _Notation(',', '.')}


@dataclasses.dataclass
class Table:
    """Some columns of a CSV file, as text, with each row's line number."""

    path: pathlib.Path
    delimiter: str
    lines: list[int]
    #: By the names that were asked for.
    columns: dict[str, list[str]]

    def numbers(self, name: str, decimal: str | None = None) -> numbers.Array:
        """Parse a column as floats.

        ``decimal`` decides only where the column can be read both ways.
        """
        cells = self.columns[name]
        fitting = (
            mark
            for mark, each in _NOTATIONS.items()
            if all(map(each.pattern.fullmatch, cells))
        )
        if (mark := next(fitting, None)) is None:
            raise self._misfit(name)
        values = _NOTATIONS[mark].read(cells)
        if self._may_group(cells, decimal) and (other := next(fitting, None)):
            if decimal:
                return _NOTATIONS[decimal].read(cells)
            differs = np.flatnonzero(values != _NOTATIONS[other].read(cells))
            if differs.size:
                raise self._error(
                    name,
                    int(differs[0]),
                    'which can be read in two ways. Give --decimal . or ,',
                )
        return values

    def _may_group(self, cells: list[str], decimal: str | None) -> bool:
        """Return whether a number such as 1.234 could mean 1234 here."""
        pointed = [each for each in cells if '.' in each]
        return (
            self.delimiter == ';'
            or (decimal is not None and self.delimiter != ',')
            or ',' in ''.join(cells)
            # A program that writes 950 would write 48.5, not 48.500.
            or (
                len(pointed) < len(cells)
                and any(e[-1] == '0' for e in pointed)
            )
        )

    def _misfit(self, name: str) -> exception.ClrError:
        """Return an error for the first cell that fits no notation."""
        row = max(
            next(
                row
                for row, cell in enumerate(self.columns[name])
                if not _NOTATIONS[mark].pattern.fullmatch(cell)
            )
            for mark in _NOTATIONS
        )
        if self.columns[name][row].lower() in _MISSING:
            return self._error(
                name,
                row,
                'which is no value. Fill it in, or give --skip-missing.',
            )
        return self._error(
            name,
            row,
            'but must be a number with no unit, written like those above it.',
        )

    def _error(self, name: str, row: int, rest: str) -> exception.ClrError:
        cell = text.quote(self.columns[name][row])
        return exception.ClrError(
            f'In {self.path} at line {self.lines[row]}, {name} is {cell}, '
            f'{rest}'
        )


def read(
    path: pathlib.Path, names: Sequence[str], skip_missing: bool = False
) -> Table:
    """Read the named columns of a CSV file."""
    with _opened(path) as lines:
        top = list(itertools.islice(lines, HEADER_LINES))
        start, delimiter, header = _find_header(top, names)
        table = Table(path, delimiter, [], {name: [] for name in names})
        places = [header.index(text.normalize(name)) for name in table.columns]
        rows = csv.reader(
            itertools.chain(top[start:], lines),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        first, last = header[places[0]], []
        for row in rows:
            if not ''.join(row).strip():
                continue
            if len(row) != len(header):
                row = _fitted(row, len(header), start + rows.line_num)
            cells = [row[place].strip() for place in places]
            # Files that were joined repeat their header.
            if cells[0].lower() == first and _names(row) == header:
                continue
            if skip_missing and any(c.lower() in _MISSING for c in cells):
                continue
            last = row
            table.lines.append(start + rows.line_num)
            for column, cell in zip(
                table.columns.values(), cells, strict=True
            ):
                column.append(cell)
        if not table.lines:
            raise ValueError('there are no rows below the header. Add some.')
        others = [c for place, c in enumerate(last) if place not in places]
        if any(map(_TOTAL.fullmatch, _names(others))):
            raise ValueError('the last row seems to be a total. Remove it.')
    return table


@contextlib.contextmanager
def _opened(path: pathlib.Path) -> Iterator[Iterator[str]]:
    try:
        with path.open(encoding='utf-8-sig', newline='') as file:
            yield _lines(file)
    except UnicodeDecodeError:
        raise exception.ClrError(
            f'{path} is not UTF-8 text. Save it as UTF-8 CSV.'
        ) from None
    except OSError as error:
        raise exception.ClrError(
            f'Cannot read {path}: {error.strerror}. Check the name.'
        ) from None
    except csv.Error as error:
        raise exception.ClrError(
            f'{path} is not valid CSV ({error}). Check its quotes.'
        ) from None
    except ValueError as error:
        raise exception.ClrError(f'In {path}, {error}') from None


def _lines(file: TextIO) -> Iterator[str]:
    count = 0
    while line := file.readline(MAX_LINE_CHARACTERS):
        count += 1
        if len(line) == MAX_LINE_CHARACTERS or count > numbers.MAX_ELEMENTS:
            raise ValueError(
                f'line {count} is past the limit of {numbers.MAX_ELEMENTS:,} '
                f'lines of {MAX_LINE_CHARACTERS:,} characters. Split the file.'
            )
        yield line


def _find_header(
    top: Sequence[str], names: Sequence[str]
) -> tuple[int, str, list[str]]:
    wanted = set(map(text.normalize, names))
    # A lone column gets the tab, as its commas belong to its numbers.
    splits = [
        (number, each, _names(row))
        for number, line in enumerate(top, 1)
        for each in '\t;,|'
        for row in csv.reader([line], delimiter=each, skipinitialspace=True)
    ]
    if not (found := [each for each in splits if wanted.issubset(each[2])]):
        widest = max((each[2] for each in splits), key=len, default=[])
        missing = ', '.join(sorted(wanted - set(widest)))
        problem = f'no header in the first {HEADER_LINES} lines has {missing}.'
        if any(widest):
            problem += f' Its columns seem to be {", ".join(widest):.300}.'
        raise ValueError(problem)
    # A title may be the very name of a column.
    start, delimiter, header = max(
        found, key=lambda e: sum(map(bool, e[2])) > 1
    )
    if twice := [each for each in wanted if header.count(each) > 1]:
        raise ValueError(f'two columns are named {twice[0]}. Rename one.')
    return start, delimiter, header


def _names(row: Sequence[str]) -> list[str]:
    return list(map(text.normalize, row))


def _fitted(row: list[str], width: int, line: int) -> list[str]:
    # 52,000 may have pushed an empty last cell out.
    split = any(
        re.fullmatch(r'\d{3}(\.\d*)?', b) and a[-1:].isdigit()
        for a, b in itertools.pairwise(row)
    )
    if ''.join(row[width:]).strip() or (split and len(row) > width):
        raise ValueError(
            f'line {line} has more cells than the header. Put quotes around '
            f'a value that holds the separator.'
        )
    return row[:width] + [''] * (width - len(row))
