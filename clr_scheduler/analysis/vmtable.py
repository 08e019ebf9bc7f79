"""Parse the rows of the vmtable in Azure's data sets of 2017 and 2019."""

from collections.abc import Sequence
import sys

from clr_scheduler.analysis import cells
from clr_scheduler.analysis import workload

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
COLUMNS = 'vmcreated', 'subscriptionid', 'vmcorecount', 'vmmemory', 'vmdeleted'

#: Azure sampled every five minutes, so no VM is known to have lived less.
_STEP_S = 300
#: The largest buckets of 2019 have no size. Analyses commonly take these.
_OPEN_BUCKETS = {'>24': '30', '>64': '70'}


def is_row(names: Sequence[str]) -> bool:
    """Return whether a line's cells look like a row of a vmtable."""
    # One flaw must not make the first row pass for a title, and be skipped.
    numbers = sum(each[:1].isdigit() for each in names[3:11])
    return len(names) >= len(HEADER) - 1 and numbers >= 3


def launch(
    created: str, subscription: str, cores: str, memory: str, deleted: str
) -> workload.Launch:
    """Convert the cells of ``COLUMNS`` to a launch."""
    start = cells.number('vmcreated', created)
    if (end := cells.number('vmdeleted', deleted)) < start:
        raise ValueError(
            'vmdeleted is before vmcreated. Mend or drop the row.'
        )
    return workload.Launch(
        start,
        sys.intern(cells.name('subscriptionid', subscription)),
        cells.count('vmcorecount', _OPEN_BUCKETS.get(cores, cores)),
        cells.count('vmmemory', _OPEN_BUCKETS.get(memory, memory), 1024),
        max(end - start, _STEP_S),
    )
