"""Read the inputs of a shared computation from CSV files."""

from collections.abc import Callable
from collections.abc import Sequence
import pathlib

from clr_scheduler.common import exception
from clr_scheduler.common import table
from clr_scheduler.common import text
from clr_scheduler.common.table import layout
from clr_scheduler.tenant.share import numbers

_INTERCEPT = 'intercept'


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


def _header(path: pathlib.Path, options: table.Options) -> list[str]:
    names: list[str] = []

    def find(head: table.Head) -> table.Layout:
        shape = layout.shape(head)
        full = {tuple(row) for row in shape.above if len(row) > 1 and all(row)}
        if sum(len(row) == shape.width for row in full) > 1:
            raise ValueError(
                'two rows could be the header. Give --column for each column '
                'to store.'
            )
        for place, name in enumerate(shape.header or [''] * shape.width):
            if name:
                names.append(name)
            elif any(shape.cells(place)):
                raise ValueError(
                    f'column {place + 1} has no name. Give it one, or give '
                    f'--column for each column to store.'
                )
        return table.by_name(head, dict.fromkeys(names, table.Kind.TEXT))

    with table.open_file(path) as file:
        next(table.chunks(file, str(path), find, options))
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
