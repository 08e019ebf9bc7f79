"""Apply task filters: vetoes and scores.

A filter's result is an error if negative, no match if 0, and otherwise a
score. True is 1.
"""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses
import math
import numbers

from clr_scheduler.labels import vectors

#: Gives the results for some rows. An exception among them is an error.
Function = Callable[
    [vectors.Task, vectors.Columns, Sequence[int]], list[object]
]


@dataclasses.dataclass(frozen=True)
class TaskFilter:
    """One entry of the policy's ``task_filters``."""

    name: str
    function: Function
    #: It applies only to the hosts of the aggregate with this name.
    aggregate: str | None = None
    #: It may give numbers, and not only true or false.
    scores: bool = True
    #: It may look at the names of a host's aggregates.
    reads_aggregates: bool = True


@dataclasses.dataclass
class Result:
    """What the task filters made of some hosts."""

    #: The summed score of each row that passed.
    scores: dict[int, float]
    #: The reason for each row that did not.
    vetoes: dict[int, str] = dataclasses.field(default_factory=dict)
    #: Those of the reasons that are errors.
    errors: set[str] = dataclasses.field(default_factory=set)


def apply(
    filters: Iterable[TaskFilter],
    task: vectors.Task,
    columns: vectors.Columns,
    rows: Iterable[int],
) -> Result:
    """Run the filters in turn, each on the rows that are still left."""
    # A filter counts 1 where it does not apply, as if true. Otherwise a
    # department's veto would draw every request to the department's hosts.
    result = Result(dict.fromkeys(rows, 0.0))
    for each in filters:
        covered = list(result.scores)
        if each.aggregate is not None:
            names = columns('aggregates')
            covered = [row for row in covered if each.aggregate in names[row]]
        if not covered:
            continue
        values = each.function(task, columns, covered)
        for row, value in zip(covered, values, strict=True):
            if value is True:
                continue
            if isinstance(value, numbers.Real) and 0 < float(value) < math.inf:
                result.scores[row] += float(value) - 1
                continue
            del result.scores[row]
            if isinstance(value, numbers.Real) and value == 0:
                result.vetoes[row] = f'task filter {each.name} said no'
            else:
                reason = f'task filter {each.name} failed with {value!r:.200}'
                result.vetoes[row] = reason
                result.errors.add(reason)
    return result
