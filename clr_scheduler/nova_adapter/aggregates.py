"""Read hosts' aggregates from Nova's API database.

Those on a HostState come from a copy that each worker keeps. It misses any
update whose message is lost, and a worker that is forked again starts from the
copy of the scheduler's start-up.
"""

from __future__ import annotations

import collections
from collections.abc import Collection
from typing import NamedTuple

from nova.db.api import models
from nova.scheduler import host_manager
import sqlalchemy

from clr_scheduler.common import exception
from clr_scheduler.labels import host_labels
from clr_scheduler.nova_adapter import databases

# One statement sees one moment, also while a host is being relabelled.
_OF_HOSTS = (
    sqlalchemy.select(
        models.AggregateHost.host,
        *(models.Aggregate.id, models.Aggregate.name),
        *(models.AggregateMetadata.key, models.AggregateMetadata.value),
    )
    .join(
        models.Aggregate,
        models.Aggregate.id == models.AggregateHost.aggregate_id,
    )
    .outerjoin(
        models.AggregateMetadata,
        models.AggregateMetadata.aggregate_id == models.Aggregate.id,
    )
    .where(models.AggregateHost.host.in_(sqlalchemy.bindparam('names')))
)


class _Aggregate(NamedTuple):
    name: str
    metadata: dict[str, str]


def members(
    hosts: Collection[host_manager.HostState],
) -> dict[host_manager.HostState, host_labels.Member]:
    """Return each host with its aggregates. Raises Refused if it can't."""
    if not databases.configured():
        return {h: host_labels.Member(h.host, h.aggregates) for h in hosts}
    try:
        by_host = _read({host.host for host in hosts})
    except exception.Refused as error:
        raise exception.Unavailable(
            f'the aggregates could not be read: {error}'
        ) from None
    return {h: host_labels.Member(h.host, by_host[h.host]) for h in hosts}


def _read(names: set[str]) -> dict[str, list[_Aggregate]]:
    rows = databases.api_rows(_OF_HOSTS, names=list(names))
    by_id: dict[int, _Aggregate] = {}
    ids = collections.defaultdict(set)
    for host, number, name, key, value in rows:
        if number not in by_id:
            by_id[number] = _Aggregate(name or '', {})
        if key is not None:
            by_id[number].metadata[key] = value
        ids[host].add(number)
    return {name: [by_id[n] for n in sorted(ids[name])] for name in names}
