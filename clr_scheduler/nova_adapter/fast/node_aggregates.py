"""Give each node an aggregate of its own in Placement.

A query for candidates can name only one node, but many aggregates. So these
let it name any nodes. They say nothing of shards, and need no change when the
key or the settings do. Nova's own aggregates are not touched.
"""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterator
import dataclasses
import json
import math
import threading
import time
from typing import Any
import uuid

from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import allocations

LOG = logging.getLogger(__name__)

#: So many UUIDs keep a URL under 4 KiB, which any web server takes.
MOST_IN_QUERY = 100
#: How often the nodes are looked over, and every so often all are checked.
PERIOD_SECONDS = 60
CHECK_SECONDS = 600
#: One round stops adding nodes after so long. The next goes on.
_WORK_SECONDS = 20
_ATTEMPTS = 3
_NAMESPACE = uuid.UUID('7d1c9a52-3b0e-4f6a-9c84-5e2b7a10d3f6')


@dataclasses.dataclass(frozen=True)
class Record:
    """What was last found in Placement."""

    #: The providers that have their aggregate.
    members: frozenset[str] = frozenset()
    #: Those that share storage or the like, which every query must name too.
    sharing: frozenset[str] = frozenset()
    #: How many special resource classes each node has.
    classes: dict[str, int] = dataclasses.field(default_factory=dict)


class NodeAggregates:
    """Keeps the aggregates, for all workers. Make it before the fork."""

    def __init__(self) -> None:
        self._times = shared_value.SharedJson({})
        self._shared = shared_value.SharedValue(b'[[], [], {}]')
        self._lock = threading.Lock()
        self._version, self._record = self._shared.version, Record()

    @property
    def record(self) -> Record:
        """The latest that any worker has found."""
        if self._shared.version != self._version:
            with self._lock, self._shared.locked():
                members, sharing, classes = json.loads(self._shared.read())
                self._record = Record(
                    frozenset(members), frozenset(sharing), classes
                )
                self._version = self._shared.version
        return self._record

    def maintain(self, nodes: Collection[str]) -> None:
        """Add the aggregates that are missing, unless another worker does.

        Raises Unavailable.
        """
        if not self._is_due('round', PERIOD_SECONDS - 1):
            return
        record, sharing = self.record, sharing_providers()
        wanted = {*nodes, *sharing}
        members, classes = wanted & record.members, record.classes
        if self._is_due('check', CHECK_SECONDS):
            members = set()
        if new := wanted - members:
            # Full nodes are not in the answer, and keep what was known.
            classes = (
                classes
                | allocations.fresh_summaries(
                    new - sharing, thorough=False
                ).special_classes()
            )
            members |= with_aggregate(new)
        end = time.monotonic() + _WORK_SECONDS
        # No query can be narrowed until every sharing provider has its own.
        for provider in sorted(
            wanted - members, key=lambda u: u not in sharing
        ):
            if time.monotonic() < end and _change(provider, set.add):
                members.add(provider)
        if len(members) > len(record.members):
            LOG.info(
                '%d of %d providers have an aggregate of their own.',
                *(len(members), len(wanted)),
            )
        special = {n: classes[n] for n in wanted if classes.get(n)}
        self._write(members, sharing, special)

    def forget(self, nodes: Collection[str]) -> None:
        """Note that some nodes have lost their aggregates."""
        record = self.record
        self._write(record.members - {*nodes}, record.sharing, record.classes)

    def _write(
        self,
        members: Collection[str],
        sharing: Collection[str],
        classes: dict[str, int],
    ) -> None:
        value = json.dumps([list(members), list(sharing), classes]).encode()
        with self._lock, self._shared.locked():
            self._shared.write(value)

    def _is_due(self, job: str, seconds: float) -> bool:
        with self._times.editing() as times:
            now = time.monotonic()
            if due := now - times.get(job, -math.inf) >= seconds:
                times[job] = now
        return bool(due)


def aggregate_of(provider: str) -> str:
    """Return the UUID of a provider's own aggregate."""
    return str(uuid.uuid5(_NAMESPACE, provider))


def sharing_providers() -> set[str]:
    """Ask which providers share their resources with others."""
    return _listed('required=MISC_SHARES_VIA_AGGREGATE')


def member_of(providers: Collection[str]) -> str:
    """Return the query parameter that selects these providers."""
    return f'member_of=in:{",".join(map(aggregate_of, providers))}'


def with_aggregate(providers: Collection[str]) -> set[str]:
    """Ask which of some providers have their aggregate."""
    uuids, found = list(providers), set()
    for start in range(0, len(uuids), MOST_IN_QUERY):
        found |= _listed(member_of(uuids[start : start + MOST_IN_QUERY]))
    return found.intersection(uuids)


def remove_all() -> Iterator[str]:
    """Take away every provider's own aggregate, and yield the provider."""
    for provider in sorted(with_aggregate(_listed(''))):
        if not _change(provider, set.discard) and with_aggregate([provider]):
            raise exception.Unavailable(f'Provider {provider} kept changing.')
        yield provider


def _listed(query: str) -> set[str]:
    found = allocations.get(f'/resource_providers?{query}')
    return {each['uuid'] for each in found['resource_providers']}


def _change(provider: str, edit: Callable[[set[str], str], Any]) -> bool:
    """Edit a provider's aggregates. False if it is gone, or keeps changing."""
    path = f'/resource_providers/{provider}/aggregates'
    # A claim between reading and writing makes the change fail.
    for _ in range(_ATTEMPTS):
        if (body := allocations.get(path, unless=404)) is None:
            break
        aggregates = set(body['aggregates'])
        edit(aggregates, aggregate_of(provider))
        body['aggregates'] = sorted(aggregates)
        if allocations.put(path, body, unless=409) is not None:
            return True
    return False
