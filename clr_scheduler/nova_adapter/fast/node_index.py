"""Keep every hypervisor's last report at hand, and whose it is.

The index only tells which hosts are worth a look. A host that is looked at is
judged by its HostState.
"""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses
import datetime
import time

from nova import context as nova_context
from nova import objects
import numpy as np
from oslo_utils import timeutils

from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import census
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import hashing
from clr_scheduler.placement import model

#: A request reads a whole cell itself if nothing else has for so long.
MAX_AGE_SECONDS = 180
#: Changes are read again for so long, since conductors stamp them by their own
#: clocks. With a larger skew, Nova takes compute services for down.
_SKEW = datetime.timedelta(seconds=60)


@dataclasses.dataclass(frozen=True)
class Cell:
    """The nodes of one cell. Threads share it, so nothing changes it."""

    uuid: str
    nodes: dict[str, residents.Node]
    #: Whose each node is, unless that does not matter.
    shards: dict[str, int]
    #: The nodes that hold a project of which Keystone did not tell.
    unknown: frozenset[str]
    #: Each node's row in the arrays, which have the order of ``nodes``.
    rows: dict[str, int]
    node: model.Column
    node_hash: hashing.Hashes
    amounts: model.Amounts
    #: What the shards were worked out with.
    policy: label_policy.Policy
    secret: bytes
    #: When changes were last read, and by ``time.monotonic`` all nodes.
    read_at: datetime.datetime
    loaded_at: float

    def suits(self, shards: census.Shards) -> bool:
        """Return whether reading the changes would bring it up to date."""
        return (
            self.policy is shards.policy
            and self.secret == shards.settings.secret
            and time.monotonic() - self.loaded_at < MAX_AGE_SECONDS
        )

    def hand_to(self, occupancy: host_occupancy.Occupancy) -> None:
        """Tell one request of these nodes."""
        # A probation may have ended since, which makes a host the request's.
        twin = occupancy.shards.own + occupancy.shards.settings.shards
        twins = [n for n, shard in self.shards.items() if shard == twin]
        occupancy.assume(
            self.uuid, self.nodes, self.shards, self.unknown.union(twins)
        )


class NodeIndex:
    """One worker's copy of the cells' nodes."""

    def __init__(self) -> None:
        self._cells: dict[str, Cell] = {}

    def load(
        self,
        context: nova_context.RequestContext,
        cells: Iterable[objects.CellMapping],
        shards: census.Shards,
    ) -> list[Cell]:
        """Read all nodes, and return the cells that answered."""
        now, clock = timeutils.utcnow(), time.monotonic()
        return self._keep(
            _cell(uuid, nodes, shards, now, clock)
            for uuid, nodes in residents.nodes(context, cells).items()
        )

    def kept(
        self, cells: Iterable[objects.CellMapping], shards: census.Shards
    ) -> list[Cell]:
        """Return the cells as they were last read, if that is of any use."""
        found = [self._cells.get(each.uuid) for each in cells]
        return [each for each in found if each and each.suits(shards)]

    def current(
        self,
        context: nova_context.RequestContext,
        cells: Sequence[objects.CellMapping],
        shards: census.Shards,
    ) -> list[Cell]:
        """Read what has changed, and return the cells that answered."""
        kept = {each.uuid: each for each in self.kept(cells, shards)}
        found = []
        if stale := [each for each in cells if each.uuid not in kept]:
            found = self.load(context, stale, shards)
        if fresh := [each for each in cells if each.uuid in kept]:
            now = timeutils.utcnow()
            since = min(kept[each.uuid].read_at for each in fresh) - _SKEW
            changes = residents.nodes(context, fresh, since)
            found += self._keep(
                _changed(kept[uuid], nodes, shards, now)
                for uuid, nodes in changes.items()
            )
        return found

    def _keep(self, cells: Iterable[Cell]) -> list[Cell]:
        found = list(cells)
        self._cells = self._cells | {each.uuid: each for each in found}
        return found


def vectors(cells: Iterable[Cell]) -> tuple[model.Amounts, model.Amounts]:
    """Return the nodes' capacity and usage, as they reported them.

    A report does not tell of pinned CPUs, so any number seem to be free.
    """
    capacity, used = np.hsplit(np.concatenate([c.amounts for c in cells]), 2)
    pinned = model.RESOURCES.index('PCPU')
    return (
        np.insert(capacity, pinned, np.inf, axis=1),
        np.insert(used, pinned, 0, axis=1),
    )


def _cell(
    uuid: str,
    nodes: Sequence[residents.Node],
    shards: census.Shards,
    read_at: datetime.datetime,
    loaded_at: float,
) -> Cell:
    names = np.array([each.uuid for each in nodes], dtype=np.bytes_)
    return Cell(
        uuid,
        {each.uuid: each for each in nodes},
        *_judge(nodes, shards),
        {each.uuid: row for row, each in enumerate(nodes)},
        names,
        hashing.of_nodes(shards.settings.secret, names),
        np.array([each.amounts for each in nodes], float).reshape(-1, 6),
        shards.policy,
        shards.settings.secret,
        read_at,
        loaded_at,
    )


def _changed(
    cell: Cell,
    nodes: Sequence[residents.Node],
    shards: census.Shards,
    now: datetime.datetime,
) -> Cell:
    nodes = [each for each in nodes if cell.nodes.get(each.uuid) != each]
    if not nodes:
        return dataclasses.replace(cell, read_at=now)
    joined = cell.nodes | {each.uuid: each for each in nodes}
    if len(joined) > len(cell.nodes):
        everything = list(joined.values())
        return _cell(cell.uuid, everything, shards, now, cell.loaded_at)
    amounts = cell.amounts.copy()
    amounts[[cell.rows[n.uuid] for n in nodes]] = [n.amounts for n in nodes]
    whose, unknown = _judge(nodes, shards)
    return dataclasses.replace(
        cell,
        nodes=joined,
        shards=cell.shards | whose,
        unknown=cell.unknown | unknown,
        amounts=amounts,
        read_at=now,
    )


def _judge(
    nodes: Sequence[residents.Node], shards: census.Shards
) -> tuple[dict[str, int], frozenset[str]]:
    """Return whose each node is, and the nodes of which that is not sure."""
    if not shards.matter:
        return {}, frozenset()
    shards.learn(p for each in nodes for p in each.projects)
    return (
        {each.uuid: shards.of_host(each.projects) for each in nodes},
        frozenset(
            each.uuid
            for each in nodes
            if not all(map(shards.tenants.get, each.projects))
        ),
    )
