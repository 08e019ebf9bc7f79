"""Parse numbers, with either decimal mark and any thousands separator."""

from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Sequence
import contextlib
import re

import numpy as np

from clr_scheduler.common.table import model

MISSING = {'', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-'}
_GROUPING = " '\u2019\u00a0\u202f"
_PLAIN = re.compile(r'[-+0-9.eE]*')
_BELOW_THOUSAND = re.compile(r'-?\d{2,3}')
_DECIMAL_COMMA = re.compile(r'-?[\d.]+,\d\d?')


class _Notation:
    def __init__(self, decimal: str, other: str) -> None:
        marks, point = other + _GROUPING, re.escape(decimal)
        whole = rf'\d+|[1-9]\d{{0,2}}(?:[{marks}]\d{{2,3}})*[{marks}]\d{{3}}'
        self.fits = re.compile(
            rf'[-+\u2212]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)'
            rf'(?:[eE][-+]?\d+)?',
            re.ASCII,
        ).fullmatch
        self._other = other
        self._plain = str.maketrans(f'{decimal}\u2212', '.-', marks)

    def read(self, cells: Sequence[str]) -> model.Floats:
        """Return the cells' values, with NaN for those that don't fit."""
        joined = ''.join(cells)
        if self._other not in joined and _PLAIN.fullmatch(joined):
            with contextlib.suppress(ValueError):
                return np.array(cells, float)
        fitting = '\n'.join([c if self.fits(c) else 'nan' for c in cells])
        return np.array(fitting.translate(self._plain).split('\n'), float)


_NOTATIONS = {'.': _Notation('.', ','), ',': _Notation(',', '.')}


def is_number(cell: str) -> bool:
    """Return whether a cell is a number in any notation."""
    return any(each.fits(cell) for each in _NOTATIONS.values())


def is_value(cell: str) -> bool:
    """Return whether a cell is a number, or says that one is missing."""
    return is_number(cell) or cell.lower() in MISSING


def read(cells: Sequence[str], mark: str) -> model.Floats:
    """Parse cells that have this decimal mark. What is no number is NaN."""
    return _NOTATIONS[mark].read(cells)


def evident_mark(cells: Sequence[str]) -> str | None:
    """Return the mark of the first cell that fits only one notation."""
    joined = ''.join(cells)
    if '.' not in joined and ',' not in joined:
        return None
    point, comma = _NOTATIONS['.'].fits, _NOTATIONS[','].fits
    for cell in cells:
        if (point(cell) is None) != (comma(cell) is None):
            return '.' if point(cell) else ','
    return None


def first_ambiguous(cells: Sequence[str]) -> int | None:
    """Return the first number that holds a mark, where none is evident."""
    joined = ''.join(cells)
    if '.' not in joined and ',' not in joined:
        return None
    marked = (
        row
        for row, cell in enumerate(cells)
        if ('.' in cell or ',' in cell) and is_number(cell)
    )
    return next(marked, None)


def likely_mark(
    cells: Sequence[str],
    delimiter: str,
    given: str | None,
    neighbours: Collection[str],
    others: Iterable[str],
) -> str | None:
    """Return the mark of a column whose numbers all fit both, like 1.234.

    ``neighbours`` are the marks of the other columns that are read, and
    ``others`` the cells of all columns. None means ask.
    """
    if given:
        return given
    others = list(others)
    pointed = [each for each in cells if '.' in each]
    beside_whole = (
        # Rounding to three decimals seldom leaves none, but grouping does.
        any(map(_BELOW_THOUSAND.fullmatch, cells))
        # A program that writes 5 would write 48.5, not 48.500.
        or (
            len(pointed) < sum(map(is_number, cells))
            and any(each[-1] == '0' for each in pointed)
        )
    )
    may_group = (
        delimiter == ';'
        or ',' in ''.join(cells)
        or ',' in neighbours
        or (not neighbours and any(map(_DECIMAL_COMMA.fullmatch, others)))
        or (
            beside_whole
            and not (delimiter == ',' and evident_mark(others) == '.')
        )
    )
    if not may_group:
        return '.'
    return min(neighbours) if len(neighbours) == 1 else None
