"""Read the inputs of a shared computation from CSV files."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import pathlib

from clr_scheduler.common import exception
from clr_scheduler.common import table
from clr_scheduler.common import text
from clr_scheduler.common.table import formulas
from clr_scheduler.common.table import layout
from clr_scheduler.common.table import notation
from clr_scheduler.tenant.share import numbers

_INTERCEPT = 'intercept'
#: From here on, a double does not hold every integer.
_EXACT_INTEGERS = 2**53


def columns(
    path: pathlib.Path,
    names: Sequence[str],
    options: table.Options,
    note: Callable[[str], object],
) -> dict[str, numbers.Array]:
    """Return the named columns. ``note`` is told of skipped rows."""
    data = table.read(path, names, (), options, numbers.MAX_ELEMENTS)
    for each in data.notes:
        note(each)
    return data.numbers


def columns_to_store(
    path: pathlib.Path,
    names: Sequence[str],
    options: table.Options,
    note: Callable[[str], object],
) -> dict[str, numbers.Array]:
    """Return the named columns, or all, under the names to store them by."""
    advice = ''

    def find(head: table.Head) -> table.Layout:
        nonlocal advice
        if names:
            return _under_header_names(head, names)
        found = _layout(head, _header(head))
        advice = ' To store only some columns, give --column for each.'
        return found

    try:
        data = table.read_layout(path, find, options, numbers.MAX_ELEMENTS)
    except exception.InvalidTable as error:
        raise exception.InvalidTable(f'{error}{advice}') from None
    for each in data.notes:
        note(each)
    for name, values in data.numbers.items():
        if abs(values).max() >= _EXACT_INTEGERS:
            note(
                f'Column {text.quote(name)} has values over 9e15, of which '
                f'about 16 digits are kept. To keep whole numbers exact, put '
                f'them from Python.'
            )
    return data.numbers


def _layout(head: table.Head, names: Sequence[str]) -> table.Layout:
    return table.by_name(head, dict.fromkeys(names, table.Kind.NUMBER))


def _under_header_names(
    head: table.Head, given: Sequence[str]
) -> table.Layout:
    """Find columns, and give those chosen by number the header's names.

    A number would take whatever a later file has in that place.
    """
    found = _layout(head, given)
    if any(each.name != str(each.place + 1) for each in found.columns):
        return found
    header = dict(
        enumerate(map(formulas.unescape, table.shape(head).header or []))
    )
    named = [
        each._replace(name=header.get(each.place) or each.name)
        for each in found.columns
    ]
    if len({layout.key(each.name) for each in named}) < len(named):
        return found
    return dataclasses.replace(found, columns=named)


def _header(head: table.Head) -> list[str]:
    """Return the names of all columns, but for a row index."""
    shape = table.shape(head)
    full = {tuple(r) for r in shape.above if len(r) == shape.width and all(r)}
    # Above a lone column's name is a title, unless the name is NA or such.
    if len(full) > 1 and (
        shape.width > 1
        or ''.join(shape.header or []).lower() in notation.MISSING
    ):
        raise ValueError(
            'two rows could be the header. Give --column for each column to '
            'store.'
        )
    if not any(table.is_number(c) for row in shape.sample for c in row):
        raise ValueError('there are no rows of numbers. Add some.')
    names = []
    for place, name in enumerate(shape.header or [''] * shape.width):
        if not place and shape.has_index:
            continue
        if name:
            names.append(formulas.unescape(name))
        elif any(shape.cells(place)):
            raise ValueError(
                f'column {place + 1} has no name. Give it one, or give '
                f'--column for each column to store.'
            )
    return names


def model(
    path: pathlib.Path, decimal: str | None
) -> tuple[dict[str, float], float]:
    """Return a linear model's weight for each column, and its intercept."""
    # A weight may well be the sum of others.
    options = table.Options(decimal=decimal, totals='keep')
    found = table.read(path, ['weight'], ['column'], options)
    names = list(map(text.normalize, found.texts['column']))
    weights = dict(zip(names, found.numbers['weight'], strict=True))
    if len(weights) < len(names) or set(names) == {_INTERCEPT}:
        raise exception.ClrError(
            f'{path} must name some columns, each once. Mend it.'
        )
    intercept = weights.pop(_INTERCEPT, 0.0)
    return weights, intercept
