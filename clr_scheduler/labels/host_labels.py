"""Read hosts' labels from their aggregates."""

import collections
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import functools
from typing import NamedTuple
from typing import Protocol

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice

#: A label, or the reason why it can't be read.
Reading = lattice.HostLabel | str

_parse = functools.lru_cache(maxsize=4096)(keys.host_label)


class Aggregate(Protocol):
    """What labels need of a host aggregate."""

    @property
    def name(self) -> str: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...


class Member(NamedTuple):
    """A compute host, and the aggregates that it is in."""

    host: str
    aggregates: Sequence[Aggregate]


def group(
    hosts: Iterable[Member], levels: lattice.Levels
) -> Iterator[tuple[Reading, list[int]]]:
    """Yield each host label with its rows, so that it is judged only once."""
    # Each distinct reading has a bit. Hosts share Aggregate objects.
    bit_of_reading: dict[Reading, int] = {lattice.HostLabel(): 0}
    bit_of_aggregate: dict[int, int] = {}
    groups = collections.defaultdict(list)
    for row, host in enumerate(hosts):
        mask = 0
        for aggregate in host.aggregates:
            if (bit := bit_of_aggregate.get(id(aggregate))) is None:
                bit = bit_of_aggregate[id(aggregate)] = (
                    bit_of_reading.setdefault(
                        read(aggregate, levels), 1 << len(bit_of_reading)
                    )
                )
            mask |= bit
        groups[mask].append(row)

    readings = list(bit_of_reading)
    for mask, rows in groups.items():
        yield _join(readings, mask), rows


def refusal(
    reading: Reading, label: lattice.Label, tier: str | None
) -> str | None:
    """Return why such a host does not take an instance, or None if it does."""
    return (
        reading if isinstance(reading, str) else reading.refusal(label, tier)
    )


def read(aggregate: Aggregate, levels: lattice.Levels) -> Reading:
    """Return the label that one aggregate gives its hosts."""
    try:
        return _parse(tuple(keys.ours(aggregate.metadata.items())), levels)
    except exception.InvalidLabel as error:
        return f'in aggregate {text.quote(aggregate.name)}, {error}'


def _join(readings: list[Reading], mask: int) -> Reading:
    label = None
    while mask:
        top = mask.bit_length() - 1
        mask ^= 1 << top
        if isinstance(reading := readings[top], str):
            return reading
        label = reading if label is None else label.join(reading)
    return label or lattice.HostLabel()
