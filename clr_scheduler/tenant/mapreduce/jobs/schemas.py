"""Which columns of a table the built-in jobs take."""

import collections
from collections.abc import Sequence
import dataclasses
import itertools
import re

import numpy as np

from clr_scheduler.common import table
from clr_scheduler.tenant.mapreduce import tables

_ID = re.compile(r'(.*[ _-])?id|index|row|no\.?|#', re.I)
#: Fewer rows than this may count up by chance, in a column with a name and in
#: one without.
_COUNTING_ROWS, _COUNTING_ROWS_UNNAMED = 5, 3
_LABELS = {'label', 'class', 'category', 'target', 'sentiment', 'topic'}
_TEXTS = {'text', 'message', 'document', 'body', 'content', 'review'}


def _find_points(head: table.Head, names: Sequence[str]) -> table.Layout:
    if names:
        return table.by_name(head, dict.fromkeys(names, table.Kind.NUMBER))
    shape = table.shape(head)
    header = shape.header or []
    # A named column may start to have values below the sample.
    is_cut = len(head.lines) > len(head.rows(shape.delimiter))
    places = [
        place
        for place in range(shape.width)
        if any(shape.cells(place)) or (is_cut and any(header[place:][:1]))
    ]
    if shape.names_index and len(places) > 1:
        places = [each for each in places if each]
    columns = [shape.column(n, table.Kind.NUMBER) for n in places]
    doubts = {
        each.name: doubt
        for each in columns
        if (doubt := _doubt(each, shape, len(columns)))
    }
    if doubts:
        name, doubt = next(iter(doubts.items()))
        others = [e.name for e in columns if e.name not in doubts]
        advice = ' '.join(f'--column {each}' for each in others[:3])
        raise ValueError(
            f'column {name} {doubt}. Choose the coordinates, as in '
            f'{advice or "--column NAME"}, or check --delimiter.'
        )
    return shape.layout(columns or [shape.column(0, table.Kind.NUMBER)])


def _doubt(
    column: table.Column, shape: table.Shape, columns: int
) -> str | None:
    """Return why a column may be no coordinate."""
    cells = shape.cells(column.place)
    least = _COUNTING_ROWS if shape.header else _COUNTING_ROWS_UNNAMED
    if not any(map(table.is_number, cells)):
        return 'has no numbers'
    # The last row may be a total.
    counted = list(map(int, itertools.takewhile(str.isdecimal, cells)))
    counts = (
        not column.place
        and len(counted) >= max(least, len(cells) - 1)
        and counted[0] in (0, 1)
        and set(np.diff(counted)) == {1}
    )
    if columns > 1 and (counts or _ID.fullmatch(column.name)):
        return 'seems to number the rows'
    return None


def _check_points(part: table.Table) -> None:
    for name, values in part.numbers.items():
        if (large := np.abs(values) >= 1e100).any():
            raise part.error(
                int(large.argmax()), f'{name} is over 1e100. Scale it down.'
            )


def _find_documents(head: table.Head, names: Sequence[str]) -> table.Layout:
    if names and len(set(names)) != 2:
        raise ValueError('give --column twice: the label, and then the text.')
    if names := names or _usual_header(head):
        layout = table.by_name(head, dict.fromkeys(names, table.Kind.TEXT))
    else:
        layout = _two_columns(head)
    is_last = layout.columns[1].place == layout.width - 1
    return dataclasses.replace(layout, open_ended=is_last)


def _usual_header(head: table.Head) -> list[str]:
    """Return the names in a header such as "label, text", if there is one."""
    if head.options.header is not False:
        shape = table.shape(head)
        for row in [*shape.above, *shape.sample[:3]]:
            labels = [each for each in row if each.lower() in _LABELS]
            texts = [each for each in row if each.lower() in _TEXTS]
            if len(labels) == len(texts) == 1:
                return labels + texts
    return []


def _two_columns(head: table.Head) -> table.Layout:
    shape = table.shape(head)
    rows = shape.sample
    if shape.width < 2 or all(any(row[2:]) for row in rows):
        raise ValueError(
            'each row must be a label and a text. Choose those two with '
            '--column, or check --delimiter.'
        )
    # Labels repeat and texts are long, but not in a header.
    counts = collections.Counter(shape.cells(0))
    if (
        not shape.header
        and head.options.header is None
        and rows
        and counts[rows[0][0]] == 1
        and max(counts.values()) > 1
        and len(' '.join(rows[0][1:]).split()) <= 2
    ):
        raise table.header_doubt(rows[0])
    if len(set(shape.cells(1))) * 2 <= len(counts) and len(counts) > 3:
        raise ValueError(
            'the second column looks like the labels. Give --column for the '
            'label, and again for the text, as in --column 2 --column 1.'
        )
    columns = [shape.column(place, table.Kind.TEXT) for place in (0, 1)]
    return shape._replace(width=2).layout(columns)


def _check_documents(part: table.Table) -> None:
    labels, _ = part.texts.values()
    if '' in labels:
        raise part.error(labels.index(''), 'the label is empty. Fill it in.')


POINTS = tables.Schema(_find_points, _check_points)
DOCUMENTS = tables.Schema(_find_documents, _check_documents)
