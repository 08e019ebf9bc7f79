"""Read the inputs of a shared computation from CSV files."""

from collections.abc import Callable
from collections.abc import Sequence
import pathlib

from clr_scheduler.common import exception
from clr_scheduler.common import table
from clr_scheduler.common import text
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
    """Return the named columns, or all. ``note`` is told of skipped rows."""
    wanted = names or _header(path, options)
    try:
        data = table.read(path, wanted, (), options, numbers.MAX_ELEMENTS)
    except exception.InvalidTable as error:
        if names:
            raise
        raise exception.InvalidTable(
            f'{error} To store only some columns, give --column for each.'
        ) from None
    for each in data.notes:
        note(each)
    return data.numbers


def columns_to_store(
    path: pathlib.Path,
    names: Sequence[str],
    options: table.Options,
    note: Callable[[str], object],
) -> dict[str, numbers.Array]:
    """Return ``columns``, under the header's names if chosen by number.

    A number would take whatever a later file has in that place.
    """
    found = columns(path, names, options, note)
    if names and all(map(str.isdecimal, names)):
        named = _names_of_numbers(path, list(found), options)
        found = dict(zip(named, found.values(), strict=True))
    for name, values in found.items():
        if abs(values).max() >= _EXACT_INTEGERS:
            note(
                f'Column {text.quote(name)} has values over 9e15, of which '
                f'about 16 digits are kept. To keep whole numbers exact, put '
                f'them from Python.'
            )
    return found


def _names_of_numbers(
    path: pathlib.Path, given: list[str], options: table.Options
) -> list[str]:
    """Return the header's names for columns, unless two would have one."""
    names = list(given)

    def find(head: table.Head) -> table.Layout:
        found = table.by_name(head, dict.fromkeys(given, table.Kind.TEXT))
        places = [each.place for each in found.columns]
        if places == [int(each) - 1 for each in given]:
            header = dict(enumerate(layout.shape(head).header or []))
            names[:] = [header.get(n) or str(n + 1) for n in places]
        return found

    _read_head(path, find, options)
    return names if len(set(map(layout.key, names))) == len(given) else given


def _header(path: pathlib.Path, options: table.Options) -> list[str]:
    names: list[str] = []

    def find(head: table.Head) -> table.Layout:
        shape = layout.shape(head)
        full = {
            tuple(r) for r in shape.above if len(r) == shape.width and all(r)
        }
        # Above a lone column's name is a title, unless the name is NA or such.
        if len(full) > 1 and (
            shape.width > 1
            or ''.join(shape.header or []).lower() in notation.MISSING
        ):
            raise ValueError(
                'two rows could be the header. Give --column for each column '
                'to store.'
            )
        if not any(table.is_number(c) for row in shape.sample for c in row):
            raise ValueError('there are no rows of numbers. Add some.')
        for place, name in enumerate(shape.header or [''] * shape.width):
            if name:
                names.append(name)
            elif any(shape.cells(place)):
                raise ValueError(
                    f'column {place + 1} has no name. Give it one, or give '
                    f'--column for each column to store.'
                )
        return table.by_name(head, dict.fromkeys(names, table.Kind.TEXT))

    _read_head(path, find, options)
    return names


def _read_head(
    path: pathlib.Path,
    find: Callable[[table.Head], table.Layout],
    options: table.Options,
) -> None:
    with table.open_file(path) as file:
        next(table.chunks(file, str(path), find, options))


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
