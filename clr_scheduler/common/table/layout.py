"""Tell a table's delimiter, its header and its columns from its first rows."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import re
from typing import NamedTuple

from clr_scheduler.common import text
from clr_scheduler.common.table import headers
from clr_scheduler.common.table import model
from clr_scheduler.common.table import notation
from clr_scheduler.common.table import records

#: A larger number is taken for a column's name, such as a year.
_MAX_PLACE = 999
#: What pandas and R call the row index, as written and when read back.
_INDEX = re.compile(r'|unnamed: 0|\.\.\.1', re.I)
_SPACED = re.compile(r'-?\d+(,\d+)?( +-?\d+(,\d+)?)+')


class Shape(NamedTuple):
    """A table's layout, before any column is chosen."""

    delimiter: str
    above: list[model.Row]
    header: model.Row | None
    #: The first rows of data, without empty ones.
    sample: list[model.Row]
    width: int

    @property
    def names_index(self) -> bool:
        """Whether the header begins as pandas and R head a row index."""
        name, *others = self.header or ['']
        return any(others) and bool(_INDEX.fullmatch(name))

    @property
    def has_index(self) -> bool:
        """Whether the first column is so headed, and numbers the rows."""
        cells = self.cells(0)
        return (
            self.names_index
            and cells[:1] in (['0'], ['1'])
            and headers.counts_up(cells)
        )

    def layout(self, columns: Sequence[model.Column]) -> model.Layout:
        """Return the layout that reads these columns."""
        return model.Layout(self.delimiter, self.above, self.width, columns)

    def column(self, place: int, kind: model.Kind) -> model.Column:
        """Return a column, under its own name or else its number."""
        names = [each for each in self.header or [] if each]
        name = ''.join((self.header or [])[place : place + 1])
        if not name or len(set(names)) < len(names) or name.isdecimal():
            name = str(place + 1)
        return model.Column(name, place, kind)

    def cells(self, place: int) -> list[str]:
        """Return a column of the sample."""
        return [row[place] if place < len(row) else '' for row in self.sample]


def key(name: str) -> str:
    """Return a column's name without its case, quotes or kind of gaps."""
    bare = name.strip('\ufeff"').replace("'", '')
    return re.sub(r'[\s_-]+', '_', text.normalize(bare))


def by_name(
    head: records.Head, kinds: Mapping[str, model.Kind]
) -> model.Layout:
    """Find columns by their names, or by their numbers, counted from 1."""
    if not all(n.isdecimal() and int(n) <= _MAX_PLACE for n in kinds):
        return _below_header(head, kinds)
    found = shape(head)
    if found.header and set(kinds) <= set(found.header):
        places = [found.header.index(name) for name in kinds]
    else:
        places = [int(name) - 1 for name in kinds]
    if not all(0 <= place < found.width for place in places):
        raise ValueError(
            f'the columns are numbered from 1 to {found.width}. Give '
            f'--column one of those, or a name from the header.'
        )
    return found.layout(list(map(model.Column, kinds, places, kinds.values())))


def _below_header(
    head: records.Head, kinds: Mapping[str, model.Kind]
) -> model.Layout:
    wanted = set(map(key, kinds))
    # A lone column gets the tab, as its commas belong to its numbers.
    splits = sorted(
        (
            (number, delimiter, row)
            for delimiter in head.delimiters(f'{records.DELIMITERS} ')
            for number, row in enumerate(head.rows(delimiter))
            if number < records.HEADER_LINES
        ),
        key=lambda each: each[0],
    )
    found = [each for each in splits if wanted <= set(map(key, each[2]))]
    # Any sentence has words between spaces, so the rows below must agree.
    found = [each for each in found if each[1] != ' '] or [
        (number, delimiter, row)
        for number, delimiter, row in found
        if head.options.delimiter
        or (len(headers.aligned(head, ' ', number)), ' ')
        == width_and_delimiter(head)
    ]
    if not found:
        rows = (row for _, delimiter, row in splits if delimiter != ' ')
        widest = max(rows, key=headers.filled, default=[])
        missing = [n for n in kinds if key(n) not in map(key, widest)]
        problem = (
            f'no header in the first {records.HEADER_LINES} lines has '
            f'{", ".join(missing)}.'
        )
        if any(widest):
            problem += f' Its columns seem to be {", ".join(widest):.300}.'
        raise ValueError(f'{problem} Check --column and --delimiter.')
    # A title may be the very name of a column.
    number, delimiter, header = max(
        found, key=lambda e: headers.filled(e[2]) > 1
    )
    header = headers.aligned(head, delimiter, number)
    columns = [
        model.Column(name, _place(header, name), kind)
        for name, kind in kinds.items()
    ]
    above = head.rows(delimiter)[: number + 1]
    return model.Layout(delimiter, above, len(header), columns)


def _place(header: model.Row, name: str) -> int:
    for form in text.normalize, key:
        places = [n for n, e in enumerate(header) if form(e) == form(name)]
        if places:
            break
    if len(places) > 1:
        raise ValueError(f'two columns are named {name}. Rename one.')
    return places[0]


def _lower_half(rows: list[model.Row]) -> list[model.Row]:
    """Return the rows that are least likely to be titles."""
    filled = list(filter(any, rows))
    return filled[min(len(filled) // 2, max(len(filled) - 2, 0)) :]


def width_and_delimiter(head: records.Head) -> tuple[int, str]:
    """Return the delimiter that splits most rows, and their usual width."""

    def split_rows(delimiter: str) -> float:
        rows = _lower_half(head.rows(delimiter))
        # Half a pair of quotes suggests a split inside a quoted cell.
        return sum(
            0.25
            if delimiter != '\t' and any(cell.count('"') % 2 for cell in row)
            else 1
            for row in rows
            if len(row) > 1
        ) / max(len(rows), 1)

    candidates = head.delimiters()
    if not any(map(split_rows, candidates)):
        rows = _lower_half(head.rows(' '))
        if any(
            len(row) > 1 and any(map(notation.is_value, row)) for row in rows
        ):
            candidates = head.delimiters(' ')
    delimiter = max(candidates, key=split_rows)
    # Of widths that are as common as each other, the larger is the table's.
    lengths = collections.Counter(map(len, _lower_half(head.rows(delimiter))))
    width = max(lengths, key=lambda n: (lengths[n], n), default=0)
    return width, delimiter


def shape(head: records.Head) -> Shape:
    """Find a table that may have no header, and whose columns are unknown."""
    width, delimiter = width_and_delimiter(head)
    rows = head.rows(delimiter)
    if not width:
        raise ValueError('there are no rows. Add some.')
    lower = _lower_half(rows)
    numeric = [
        place
        for place in range(width)
        if 2
        * sum(notation.is_number(''.join(r[place : place + 1])) for r in lower)
        >= len(lower)
    ]

    def is_data(row: model.Row) -> bool:
        cells = [row[place] for place in numeric if place < len(row)]
        if not numeric:
            return any(row) and len(row) >= min(width, 2)
        return any(map(notation.is_number, cells)) and all(
            map(notation.is_value, cells)
        )

    first = next((n for n, row in enumerate(rows) if is_data(row)), 0)
    start, header = headers.find(rows, first, width, head.options)
    if header and len(header) < width:
        header = headers.aligned(head, delimiter, start - 1)
        # Any further cell has no name, so it must be empty.
        width = len(header)
    if (
        (delimiter, width, header) == (',', 2, None)
        and not head.options.delimiter
        and (head.options.decimal == ',' or (start and any(rows[start - 1])))
        and all(c.lstrip('-').isdecimal() for r in rows[start:] for c in r)
    ):
        raise ValueError(
            'the rows may be two numbers, or one with a decimal comma. Give '
            '--delimiter , for two, or --delimiter tab for one.'
        )
    sample = list(filter(any, rows[start:]))
    if (
        delimiter == ','
        and not head.options.delimiter
        and len(numeric) + 1 >= width
        and sample
        and all(_SPACED.fullmatch(','.join(row)) for row in sample)
    ):
        raise ValueError(
            'the rows have both commas and spaces between digits. Give '
            '--delimiter space or , for several numbers, or tab for one.'
        )
    return Shape(delimiter, rows[:start], header, sample, width)
