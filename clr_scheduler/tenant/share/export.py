"""Write a fetched table as text, a batch of rows at a time."""

from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import csv
import io
import json

from clr_scheduler.common.table import formulas
from clr_scheduler.tenant.share import numbers

_BATCH_CELLS = 2**16


def as_csv(
    names: Sequence[str], columns: Sequence[numbers.Array]
) -> Iterator[str]:
    """Yield CSV in which no name is a formula to a spreadsheet."""
    # With this line end, a name that holds either character gets quotes.
    csv.writer(header := io.StringIO()).writerow(map(formulas.escape, names))
    yield header.getvalue().removesuffix('\r\n') + '\n'
    for batch in _batches(len(columns[0]), _BATCH_CELLS // len(columns)):
        cells = [map(repr, each[batch].tolist()) for each in columns]
        yield '\n'.join(map(','.join, zip(*cells, strict=True))) + '\n'


def as_json(columns: Mapping[str, numbers.Array]) -> Iterator[str]:
    """Yield a JSON object that has a list for each column."""
    for place, (name, values) in enumerate(columns.items()):
        yield f'{", " if place else "{"}{json.dumps(name)}: ['
        for batch in _batches(len(values), _BATCH_CELLS):
            items = json.dumps(values[batch].tolist())[1:-1]
            yield f', {items}' if batch.start else items
        yield ']'
    yield '}\n'


def _batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
