"""Tell a table's header from the titles above it and the data below."""

from collections.abc import Sequence
import itertools

from clr_scheduler.common import text
from clr_scheduler.common.table import model
from clr_scheduler.common.table import notation
from clr_scheduler.common.table import records


def find(
    rows: list[model.Row], first: int, width: int, options: model.Options
) -> tuple[int, model.Row | None]:
    """Return the first row of data, and the header if there is one.

    ``first`` is the first row that has numbers wherever the later ones do.
    """
    wide = [
        number
        for number, row in enumerate(rows[:first])
        # R's header has no cell for the row names.
        if filled(row) >= max(width - 1, min(width, 2))
        or (len(row) == width and row[-1])
    ]
    named = [
        number
        for number in wide
        if not any(map(notation.is_number, rows[number]))
        and not all(map(notation.is_value, rows[number]))
    ]
    if named and options.header is not False:
        # What stands between the header and the numbers is a faulty row.
        return named[-1] + 1, rows[named[-1]]
    if first - 1 in wide:
        first, verdict = first - 1, None
        # With no header, these are faulty rows of data, and not titles.
        while options.header is False and first - 1 in wide:
            first -= 1
    else:
        below = list(filter(any, rows[first + 1 :]))
        verdict = _numbers_are_header(rows[first], below)
    if options.header is not None:
        verdict = options.header
    if verdict is None:
        raise header_doubt(rows[first])
    return first + verdict, rows[first] if verdict else None


def header_doubt(row: model.Row) -> ValueError:
    """Return the error for a first row that may or may not be a header."""
    return ValueError(
        f'the first row, {text.quote(", ".join(row))}, may be a header or '
        f'data. Give --header or --no-header.'
    )


def _numbers_are_header(row: model.Row, below: list[model.Row]) -> bool | None:
    """Return whether a row such as 0,1,2 is a header. None means ask."""
    places = [n for n, cell in enumerate(row) if notation.is_number(cell)]
    if not (below and places and all(row[n].isdecimal() for n in places)):
        return False
    names = [int(row[place]) for place in places]
    rows = [[r[place] for place in places if place < len(r)] for r in below]
    cells = list(itertools.chain.from_iterable(rows))
    if all(map(_is_year, names)):
        if len(names) > 1:
            dates = all(c.isdecimal() and _is_year(int(c)) for c in cells)
            return False if dates else None
        # One year is a name only if it is out of place among the values.
        values = notation.read(cells, notation.evident_mark(cells) or '.')
        return False if ((values >= 1000) & (values < 4000)).any() else None
    if not counts_up([row[place] for place in places]):
        return False
    unlike = len(below) > 1 and not any(c.lstrip('-').isdigit() for c in cells)
    # pandas numbers the columns from 0, and leaves its index unnamed.
    if names[0] == 0 and len(names) == filled(row):
        return True if unlike or (places[0] and len(names) > 1) else None
    if len(names) == 1:
        return False
    # 1,2 is plainly data above 3,4 and 5,6, or above 2,7 and 3,5.
    continued = all(map(counts_up, rows)) or (
        len(below) > 1 and counts_up([each[0] for each in [row, *below]])
    )
    return None if unlike or (names[0] <= 1 and not continued) else False


def counts_up(cells: Sequence[str]) -> bool:
    """Return whether each cell is a whole number, one above the last."""
    return all(map(str.isdecimal, cells)) and all(
        int(b) - int(a) == 1 for a, b in itertools.pairwise(cells)
    )


def aligned(head: records.Head, delimiter: str, number: int) -> model.Row:
    """Return the header that is in a row, with a cell for R's row names.

    R writes those first in each row, and nothing above them.
    """
    rows = head.rows(delimiter)
    header, below = rows[number], list(filter(any, rows[number + 1 :]))
    names = [row[0] for row in below]
    if not (
        all(len(row) == len(header) + 1 for row in below)
        and any(row[-1] for row in below)
        and len(set(names)) == len(names)
    ):
        return header
    # Without quotes, the extra cell may be the end of 52,000 or of 52 000.
    quoted = all(
        line.startswith(f'"{name}"')
        for line, name in zip(
            head.lines[number:], [header[0], *names], strict=False
        )
    )
    counted = len(names) > 1 and names[0] in ('0', '1') and counts_up(names)
    if quoted or (counted and delimiter not in ', '):
        return ['', *header]
    return header


def _is_year(number: int) -> bool:
    return 1900 <= number <= 2100


def filled(row: model.Row) -> int:
    """Return how many of a row's cells are not empty."""
    return sum(map(bool, row))
