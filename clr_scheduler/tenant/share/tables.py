"""Turn a tenant's columns into stored shares, and name them in a program."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import fractions
import re
import time

import msgspec
import numpy as np
import numpy.typing as npt

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import manifest
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import transaction
from clr_scheduler.tenant.share import wide
from clr_scheduler.tenant.share import wire

#: Enough that every double above 6e-14 comes back as it was.
FRACTION_BITS = 96
MAX_COLUMNS = 10_000
#: A batch of about this many cells is dealt and written at a time.
_BATCH_CELLS = 2**16

Columns = Mapping[str, npt.ArrayLike]
Progress = Callable[[float], object]


@dataclasses.dataclass(frozen=True)
class Stored:
    """Stands for a stored table's columns, as an input to a function."""

    table: str
    #: One name gives a vector, and a list a matrix. None means all.
    columns: str | Sequence[str] | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """What is known of a stored table."""

    name: str
    rows: int | None = None
    columns: Sequence[str] = ()
    #: The Unix time of the last put or refresh.
    dealt: float | None = None
    #: Why it cannot be read, if so. Then the rest is unknown.
    fault: str | None = None

    @classmethod
    def of(cls, name: str, found: manifest.Manifest) -> 'Table':
        """Return the part of a manifest that is fit to show."""
        return cls(name, found.rows, found.columns, found.dealt)


def check_name(name: str) -> None:
    """Raise ClrError if a table cannot have this name."""
    if not re.fullmatch(r'\w[\w.-]{0,254}', name):
        raise exception.ClrError(
            f'{text.quote(name)} cannot name a table. Use up to 255 letters, '
            f'digits and _.-'
        )


def describe(
    columns: Columns, bound: float, fraction_bits: int, workers: int
) -> manifest.Manifest:
    """Return the manifest of a new table for these columns, with no rows."""
    names = list(columns)
    if not 0 < len(names) <= MAX_COLUMNS or len(names) != len(
        {text.normalize(each) for each in names if isinstance(each, str)}
    ):
        raise exception.ClrError(
            f'A table takes 1 to {MAX_COLUMNS:,} columns. Give each a name of '
            f'its own.'
        )
    kinds = {numbers.as_array(each).dtype.kind for each in columns.values()}
    return manifest.Manifest(
        columns=names,
        rows=0,
        bound=np.asarray(bound).item(),
        fraction_bits=int(fraction_bits) if 'f' in kinds else None,
        workers=workers,
        mac_key=dealer.new_mac_key(),
        dealt=time.time(),
        changed=0,
    )


def places(
    found: manifest.Manifest, table: str, names: Sequence[str]
) -> list[int]:
    """Return the indexes of a table's columns, whose names have any case."""
    known = {text.normalize(n): place for place, n in enumerate(found.columns)}
    for name in names:
        if text.normalize(name) not in known:
            raise exception.ClrError(
                f'{table} has no column {text.quote(name)}. Its columns are '
                f'{", ".join(found.columns):.300}.'
            )
    return [known[text.normalize(name)] for name in names]


def stand_in(found: manifest.Manifest, stored: Stored) -> tracing.Secret:
    """Return the secret on which to trace a function of stored columns."""
    names = found.columns if stored.columns is None else stored.columns
    shape: tuple[int, ...] = (found.rows, len(names))
    if isinstance(names, str):
        names, shape = [names], shape[:1]
    axes = tuple(places(found, stored.table, names))
    node = graph.Node(wire.Op.COLUMNS, shape, axes=axes)
    whole = found.fraction_bits is None
    return tracing.Secret(node, found.limit, found.unit, whole)


def decode(
    found: manifest.Manifest, by_prime: Mapping[int, field.Residues]
) -> numbers.Array:
    """Rebuild a stored column from its residues, a batch at a time."""
    bits = found.fraction_bits
    column = np.empty(found.rows, np.int64 if bits is None else np.float64)
    for start in range(0, found.rows, _BATCH_CELLS):
        batch = slice(start, start + _BATCH_CELLS)
        # As the stored integers, so that no number of refreshes moves a bit.
        column[batch] = numbers.decode(
            {prime: each[batch] for prime, each in by_prime.items()},
            fractions.Fraction(1),
            True,
        )
    return np.ldexp(column, -bits) if bits else column


def add_rows(
    table: transaction.Transaction,
    before: manifest.Manifest,
    columns: Columns,
    progress: Progress,
) -> Table:
    """Deal rows to the workers. If ``before`` has none, they replace all."""
    order = places(before, table.name, list(columns))
    if sorted(order) != list(range(len(before.columns))):
        raise exception.ClrError(
            f'Give each column of {table.name} once: '
            f'{", ".join(before.columns):.300}.'
        )
    by_place = dict(zip(order, columns.values(), strict=True))
    values = [
        _checked(before, by_place[place], f'Column {text.quote(name)}')
        for place, name in enumerate(before.columns)
    ]
    if len({each.shape for each in values}) > 1 or values[0].ndim != 1:
        raise numbers.Unsupported('Give columns as vectors of one length.')
    after = msgspec.structs.replace(
        before,
        rows=before.rows + len(values[0]),
        changed=max(time.time(), before.changed + 1e-3),
    )
    numbers.check_size((after.rows, len(values)))
    table.commit(after, _batches(after, values, progress), not before.rows)
    return Table.of(table.name, after)


def _checked(
    found: manifest.Manifest, given: npt.ArrayLike, name: str
) -> numbers.Array:
    """Return a column in the table's type, if it is within its limits."""
    values, bits = numbers.as_array(given), found.fraction_bits
    with np.errstate(invalid='ignore'):
        cast = values.astype(np.int64 if bits is None else np.float64)
        if (cast.astype(values.dtype) != values).any() or (
            cast != values
        ).any():
            raise numbers.Overflow(
                f"{name} does not fit the table's type, which is "
                f'{cast.dtype}. Put the table with every column as floats.'
            )
    try:
        numbers.check(cast, found.bound, bits or 0, name)
        if bits and bits >= FRACTION_BITS:
            _check_each_value(cast, bits, name)
    except numbers.Overflow as error:
        if not found.rows:
            raise
        raise numbers.Overflow(
            f"{error} To change a table's limits, get it and put it again."
        ) from None
    return cast


def _check_each_value(values: numbers.Array, bits: int, name: str) -> None:
    """Refuse to lose a small value, as the table may be its only copy."""
    if least := numbers.faintest(values, bits):
        raise numbers.Overflow(
            f'{name} has a value so small that {bits} fraction bits would '
            f'lose most of its digits. {numbers.precision_advice(least)} To '
            f'let such values be rounded, use under {FRACTION_BITS} bits.'
        )


def _batches(
    found: manifest.Manifest, values: list[numbers.Array], progress: Progress
) -> Iterator[list[list[wire.Part]]]:
    rows, bits = len(values[0]), found.fraction_bits or 0
    step = max(_BATCH_CELLS // len(values), 256)
    largest = max(found.limit, 1) ** 2 * rows
    sums = dict.fromkeys(numbers.primes(largest), np.zeros((), np.uint64))

    def deal(
        columns: Mapping[int, numbers.Array], bound: int
    ) -> list[list[wire.Part]]:
        dealt = [
            wide.deal(place, each, bound, found.mac_key, found.workers)
            for place, each in columns.items()
        ]
        return list(map(list, zip(*dealt, strict=True)))

    for start in range(0, rows, step):
        progress(start / rows)
        block = np.stack([each[start : start + step] for each in values])
        yield deal(dict(enumerate(numbers.rounded(block, bits))), found.limit)
        if found.has_moments:
            encoded = numbers.encode(block, found.bound, bits)
            for prime, total in sums.items():
                x = np.insert(encoded.residues(prime), 0, 1, axis=0)
                products = field.matmul(x, x.T, prime)
                sums[prime] = field.reduce(total + products, prime)
    if found.has_moments:
        moments = numbers.decode(sums, fractions.Fraction(1), True)
        yield deal({wire.MOMENTS: moments.ravel()}, largest)
