"""Read hosts' labels from their aggregates."""

import collections
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
import functools
from typing import Protocol
from typing import TypeVar

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice

#: A label, or the reason why it can't be read.
Reading = lattice.HostLabel | str

_parse = functools.lru_cache(maxsize=4096)(keys.host_label)


class Aggregate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...


class Member(Protocol):
    @property
    def aggregates(self) -> Iterable[Aggregate]: ...


_Host = TypeVar('_Host', bound=Member)


def group(
    hosts: Iterable[_Host], levels: lattice.Levels
) -> Iterator[tuple[Reading, list[_Host]]]:
    """Group hosts whose aggregates say the same, to judge each group once."""
    # Each distinct reading has a bit. Hosts share Aggregate objects, and
    # Nova replaces one when it changes, so identity tells them apart.
    bit_of_reading: dict[Reading, int] = {lattice.HostLabel(): 0}
    bit_of_aggregate: dict[int, int] = {}
    groups = collections.defaultdict(list)
    for host in hosts:
        mask = 0
        for aggregate in host.aggregates:
            if (bit := bit_of_aggregate.get(id(aggregate))) is None:
                bit = bit_of_aggregate[id(aggregate)] = (
                    bit_of_reading.setdefault(
                        read(aggregate, levels), 1 << len(bit_of_reading)
                    )
                )
            mask |= bit
        groups[mask].append(host)

    readings = list(bit_of_reading)
    for mask, members in groups.items():
        yield _join(readings, mask), members


def read(aggregate: Aggregate, levels: lattice.Levels) -> Reading:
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
