"""The description vector of a virtual system, and how vectors combine.

All of it is whole numbers, so merging is exact and its order does not matter.
"""

import collections
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
import functools
import math
from typing import Annotated
from typing import Any

import msgspec

from clr_scheduler.labels import vectors as label_vectors

FIELDS = (
    *label_vectors.AMOUNTS,
    *(f'free_{name}' for name in label_vectors.AMOUNTS),
)
#: Class n has hosts of 2**n to 2**(n + 1) - 1 vCPUs. The end classes are open.
LOWEST_CLASS, HIGHEST_CLASS = 2, 10
#: The fewest hosts that are shown together, by default.
MIN_HOSTS = 5
MAX_AMOUNT, MAX_HOSTS = 2**40, 2**40
#: The most values that one label may have.
MAX_VALUES = 4096

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
Labels = dict[str, list[str]]


class Stats(msgspec.Struct, frozen=True, array_like=True):
    """Statistics of one field over a group of hosts."""

    least: int
    most: int
    total: int
    #: The sum of the squares, from which the deviation follows.
    squares: int

    def __add__(self, other: 'Stats') -> 'Stats':
        return Stats(
            min(self.least, other.least),
            max(self.most, other.most),
            self.total + other.total,
            self.squares + other.squares,
        )

    def could_describe(self, count: int) -> bool:
        """Tell whether ``count`` hosts could have these statistics."""
        return (
            0 <= self.least <= self.most <= MAX_AMOUNT
            and count * self.least <= self.total <= count * self.most
            and self.total**2 <= count * self.squares
            and self.squares <= count * self.most**2
        )


class SizeClass(msgspec.Struct, frozen=True, array_like=True):
    """The count and statistics of hosts with a similar number of vCPUs."""

    order: Annotated[int, msgspec.Meta(ge=LOWEST_CLASS, le=HIGHEST_CLASS)]
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_HOSTS)]
    #: One for each of the vector's fields.
    stats: list[Stats]

    def __add__(self, other: 'SizeClass') -> 'SizeClass':
        return SizeClass(
            min(self.order, other.order),
            self.count + other.count,
            [a + b for a, b in zip(self.stats, other.stats, strict=True)],
        )


class Vector(msgspec.Struct, frozen=True):
    """A summary of hosts, by size class, and the labels that they offer."""

    fields: tuple[str, ...] = FIELDS
    classes: list[SizeClass] = []
    labels: Annotated[
        dict[Name, Annotated[list[Name], msgspec.Meta(max_length=MAX_VALUES)]],
        msgspec.Meta(max_length=256),
    ] = {}

    def __post_init__(self) -> None:
        if list(self.fields) != [f for f in FIELDS if f in self.fields]:
            raise ValueError(f'fields must be some of {FIELDS}, in order')
        orders = [each.order for each in self.classes]
        if orders != sorted(set(orders)):
            raise ValueError('classes must be in rising order')
        for each in self.classes:
            if len(each.stats) != len(self.fields) or not all(
                stats.could_describe(each.count) for stats in each.stats
            ):
                raise ValueError('no hosts have these statistics')

    @property
    def count(self) -> int:
        """The number of hosts in all classes."""
        return sum(each.count for each in self.classes)

    @property
    def capacity(self) -> list[int]:
        """The total vCPUs, memory and disk, with 0 for any that is hidden."""
        found = map(self.overall, FIELDS[: len(FIELDS) // 2])
        return [each.total if each else 0 for each in found]

    def overall(self, field: str) -> Stats | None:
        """Combine one field over all classes. None if it is not shown."""
        if not self.classes or field not in self.fields:
            return None
        column = self.fields.index(field)
        return functools.reduce(
            Stats.__add__, (each.stats[column] for each in self.classes)
        )

    def showing(self, fields: Iterable[str]) -> 'Vector':
        """Return a copy that has only these fields."""
        wanted = set(fields)
        kept = [n for n, name in enumerate(self.fields) if name in wanted]
        # Classes are by vCPUs, so they are merged if vCPUs are hidden.
        hidden = 'vcpus' not in wanted
        return _assemble(
            tuple(self.fields[n] for n in kept),
            (
                SizeClass(
                    LOWEST_CLASS if hidden else each.order,
                    each.count,
                    [each.stats[n] for n in kept],
                )
                for each in self.classes
            ),
            self.labels,
        )

    def hiding(self, min_hosts: int) -> 'Vector':
        """Return a copy in which no class has fewer than ``min_hosts``.

        A class that is too small is merged with a neighbour, or dropped if it
        has none.
        """
        kept: list[SizeClass] = []
        for each in reversed(self.classes):
            if kept and kept[-1].count < min_hosts:
                kept[-1] += each
            else:
                kept.append(each)
        if kept and kept[-1].count < min_hosts:
            rest = kept.pop()
            if kept:
                kept[-1] += rest
        return Vector(self.fields, kept[::-1], self.labels)

    def labelled(self, labels: Mapping[str, Iterable[str]]) -> 'Vector':
        """Return a copy with these labels in place of its own."""
        return Vector(self.fields, self.classes, unite([labels]))

    def readable(self) -> dict[str, Any]:
        """Return it as plain data for output, with means and deviations."""
        return {
            'hosts': self.count,
            'classes': [
                {
                    'class': each.order,
                    'count': each.count,
                    **{
                        field: _readable(stats, each.count)
                        for field, stats in zip(
                            self.fields, each.stats, strict=True
                        )
                    },
                }
                for each in self.classes
            ],
            'labels': self.labels,
        }


def condense(hosts: Iterable[Sequence[int]]) -> Vector:
    """Build a vector from hosts, each given as a row of FIELDS."""
    groups = collections.defaultdict(list)
    for row in hosts:
        order = row[0].bit_length() - 1
        groups[min(max(order, LOWEST_CLASS), HIGHEST_CLASS)].append(row)
    return Vector(
        FIELDS,
        [
            SizeClass(
                order,
                len(rows),
                [
                    Stats(min(c), max(c), sum(c), sum(x * x for x in c))
                    for c in zip(*rows, strict=True)
                ],
            )
            for order, rows in sorted(groups.items())
        ],
    )


def merge(parts: Sequence[Vector]) -> Vector:
    """Add vectors together.

    A field that any part hides is left out, as its sum would be wrong.
    """
    filled = [each for each in parts if each.classes]
    fields = tuple(f for f in FIELDS if all(f in v.fields for v in filled))
    return _assemble(
        fields,
        (each for part in filled for each in part.showing(fields).classes),
        unite(each.labels for each in parts),
    )


def unite(labels: Iterable[Mapping[str, Iterable[str]]]) -> Labels:
    """Return the union of sets of labels, sorted and without empty keys."""
    united: dict[str, set[str]] = collections.defaultdict(set)
    for each in labels:
        for key, values in each.items():
            united[key].update(values)
    return {key: sorted(united[key]) for key in sorted(united) if united[key]}


def _assemble(
    fields: tuple[str, ...], classes: Iterable[SizeClass], labels: Labels
) -> Vector:
    """Build a vector, adding up classes of the same order."""
    merged: dict[int, SizeClass] = {}
    for each in classes:
        known = merged.get(each.order)
        merged[each.order] = known + each if known else each
    return Vector(fields, [merged[order] for order in sorted(merged)], labels)


def _readable(stats: Stats, count: int) -> dict[str, float]:
    spread = math.sqrt(count * stats.squares - stats.total**2)
    return {
        'min': stats.least,
        'max': stats.most,
        'mean': round(stats.total / count, 2),
        'stddev': round(spread / count, 2),
        'total': stats.total,
    }
