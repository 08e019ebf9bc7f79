"""Read the vmtable in Azure's data sets of 2017 and 2019."""

import numpy as np

from clr_scheduler.common import table

#: The file has no header of its own. These are Azure's names.
HEADER = [
    'vmid',
    'subscriptionid',
    'deploymentid',
    'vmcreated',
    'vmdeleted',
    'maxcpu',
    'avgcpu',
    'p95maxcpu',
    'vmcategory',
    'vmcorecount',
    'vmmemory',
]
#: In the order of a trace's columns.
COLUMNS = [
    'vmcreated',
    'subscriptionid',
    'vmcorecount',
    'vmmemory',
    'vmdeleted',
]

#: Azure sampled every five minutes, so no VM is known to have lived less.
_STEP_S = 300
#: The largest buckets of 2019 have no size. Analyses commonly take these.
_OPEN_BUCKETS = {'>24': '30', '>64': '70'}


def layout(head: table.Head) -> table.Layout | None:
    """Return the layout of a vmtable, or None if the file is not one."""
    for delimiter in head.delimiters():
        rows = head.rows(delimiter)
        for number, row in enumerate(rows):
            # The vmtable of 2019 adds "bucket" to two names.
            names = [each.lower().removesuffix('bucket') for each in row]
            if set(COLUMNS) <= set(names):
                return _layout(delimiter, rows[: number + 1], names)
            if _is_row(row):
                return _layout(delimiter, rows[:number], HEADER)
    return None


def _is_row(cells: list[str]) -> bool:
    # One flaw must not make the first row pass for a title, and be skipped.
    numbers = sum(each[:1].isdigit() for each in cells[3:11])
    return len(cells) >= len(HEADER) - 1 and numbers >= 3


def _layout(
    delimiter: str, above: list[list[str]], header: list[str]
) -> table.Layout:
    columns = [
        table.Column(
            name,
            header.index(name),
            table.Kind.TEXT if name == 'subscriptionid' else table.Kind.NUMBER,
        )
        for name in COLUMNS
    ]
    return table.Layout(
        delimiter, above, len(header), columns, aliases=_OPEN_BUCKETS
    )


def convert(part: table.Table) -> table.Table:
    """Turn GiB into MiB, and the time of deletion into a lifetime."""
    numbers = part.numbers
    lifetimes = numbers['vmdeleted'] - numbers['vmcreated']
    if (lifetimes < 0).any():
        raise part.error(
            int((lifetimes < 0).argmax()),
            'vmdeleted is before vmcreated. Mend or drop the row.',
        )
    numbers['vmdeleted'] = np.maximum(lifetimes, _STEP_S)
    numbers['vmmemory'] = np.round(numbers['vmmemory'] * 1024)
    return part
