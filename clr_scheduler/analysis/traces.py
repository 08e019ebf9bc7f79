"""Read a workload from a CSV trace, one row per instance."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
import dataclasses
import math
import pathlib
import sys

import numpy as np
import numpy.typing as npt

from clr_scheduler.analysis import vmtable
from clr_scheduler.analysis import workload
from clr_scheduler.common import exception
from clr_scheduler.common import table

_KINDS = {
    'arrival_s': table.Kind.NUMBER,
    'tenant': table.Kind.TEXT,
    'vcpus': table.Kind.NUMBER,
    'memory_mb': table.Kind.NUMBER,
    'lifetime_s': table.Kind.NUMBER_OR_EMPTY,
}
COLUMNS = tuple(_KINDS)


@dataclasses.dataclass(frozen=True)
class Format:
    """What the user says about how a trace is written."""

    #: The file's own names for any of ``COLUMNS``.
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    options: table.Options = dataclasses.field(default_factory=table.Options)


def read(
    path: pathlib.Path,
    form: Format | None = None,
    tell: Callable[[str], object] = lambda _: None,
) -> Iterator[workload.Launch]:
    """Yield launches in order, and ``tell`` the reader's notes.

    Only a vmtable is read whole first, to sort it.
    """
    form = form or Format()
    names = [form.names.get(each, each) for each in COLUMNS]

    if len(set(names)) < len(names):
        raise exception.InvalidTable(
            'Two columns of the trace have one name. Check --column.'
        )

    def find(head: table.Head) -> table.Layout:
        kinds = dict(zip(names, _KINDS.values(), strict=True))
        try:
            layout = table.by_name(head, kinds)
        except ValueError:
            if form.names or not (azure := vmtable.layout(head)):
                raise
            layout = azure
        return dataclasses.replace(layout, whole_totals=True)

    latest = 0.0
    unsorted: list[workload.Launch] = []
    with table.open_file(path) as file:
        for part in table.chunks(file, str(path), find, form.options):
            for note in part.notes:
                tell(note)
            if names[0] not in part.numbers:
                unsorted += _launches(vmtable.convert(part), vmtable.COLUMNS)
                continue
            launches = _launches(part, names)
            arrivals = part.numbers[names[0]]
            _require(
                part,
                np.diff(arrivals, prepend=latest) >= 0,
                f'time runs backwards. Sort by {names[0]}.',
            )
            latest = arrivals.max(initial=latest)
            yield from launches
    yield from sorted(unsorted)


def _launches(
    part: table.Table, names: list[str]
) -> Iterator[workload.Launch]:
    """Check the columns that stand for ``COLUMNS``, and make launches."""
    arrival, tenant, vcpus, memory, lifetime = names
    numbers, tenants = part.numbers, part.texts[tenant]
    for name in arrival, lifetime:
        _require(
            part,
            ~((numbers[name] < 0) | (numbers[name] >= 1e15)),
            f'{name} must be from 0 to below 1e15. Mend the row.',
        )
    for name in vcpus, memory:
        values = numbers[name]
        _require(
            part,
            (values % 1 == 0) & (values >= 1) & (values < 1e9),
            f'{name} must be a whole number, 1 to 999999999. Mend the row.',
        )
    if '' in tenants:
        raise part.error(
            tenants.index(''),
            f'{tenant} is empty. Name who launches the instance.',
        )
    return map(
        workload.Launch,
        numbers[arrival].tolist(),
        map(sys.intern, tenants),
        numbers[vcpus].astype(int).tolist(),
        numbers[memory].astype(int).tolist(),
        np.nan_to_num(numbers[lifetime], nan=math.inf).tolist(),
    )


def _require(
    part: table.Table, valid: npt.NDArray[np.bool_], problem: str
) -> None:
    if not valid.all():
        raise part.error(int(valid.argmin()), problem)
