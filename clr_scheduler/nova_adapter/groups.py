"""Find the members of server groups, also those that no host reports yet."""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence
import math
import time
from typing import Any
from typing import NamedTuple

from nova.db.api import models
import numpy as np
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.common import shared_value
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import model

#: How long a worker goes on with the affinity groups that it last read.
KEEP_SECONDS = 60
#: How long a drawn member stands in for what the databases will say.
_DRAWN_SECONDS = 300
_MOST_DRAWN = 1024


class Members(NamedTuple):
    """The other members of a request's group."""

    #: The UUIDs of the nodes that each is on, or has claimed.
    nodes: Mapping[str, Sequence[str]] = {}
    #: Those that joined before the request, and have no claim yet.
    waiting: Sequence[str] = ()


def members(
    request: placement.Request,
    instance: str,
    nodes: Mapping[str, residents.Node],
) -> Members:
    """Look up a group's members, for a request that begins with ``instance``.

    Schedulers on other machines leave no other trace of their work.
    """
    member = models.InstanceGroupMember
    query = _living(member.instance_uuid).where(
        models.InstanceGroup.uuid == request.group_id
    )
    joined = [row[0] for row in databases.api_rows(query.order_by(member.id))]
    place = joined.index(instance) if instance in joined else len(joined)
    earlier = set(joined[:place])
    by_name = residents.by_name(nodes.values())
    cells = {each.cell_uuid for each in nodes.values()}
    found, waiting = {}, []
    others = instances.states(set(joined) - {instance}, cells)
    for uuid, state in others.items():
        on = [by_name[state.node]] if state.node in by_name else []
        # A batch's own instances come after its first.
        if state.is_busy and (uuid in earlier or request.count == 1):
            claimed = allocations.providers(uuid)
            on += claimed - set(on)
            waiting += [uuid] if uuid in earlier and not claimed else []
        found[uuid] = on
    return Members(found, waiting)


class Growth:
    """Knows the room that affinity groups need. Make it before the fork."""

    def __init__(self) -> None:
        #: The groups whose members were drawn lately, in any worker.
        self._drawn = shared_value.SharedJson({})
        #: By cell: when it was read, and the first member of each group.
        self._stored: dict[str, tuple[float, dict[str, instances.State]]] = {}

    def draw(self, request: placement.Request, node: str) -> None:
        """Note a member's host, which no database shows until it builds."""
        with self._drawn.editing() as drawn:
            drawn.pop(request.group_id, None)
            drawn[request.group_id] = (
                *(node, request.project),
                *(request.demand.tolist(), time.monotonic()),
            )
            if len(drawn) > _MOST_DRAWN:
                del drawn[next(iter(drawn))]

    def on(
        self, nodes: Mapping[str, residents.Node], but: str = ''
    ) -> dict[str, model.Amounts]:
        """Return what one more member of each other group takes, by node."""
        sizes: dict[str, tuple[str, model.Amounts]] = {}
        if stored := databases.configured():
            firsts = [
                pair
                for cell in {each.cell_uuid for each in nodes.values()}
                for pair in self._in_cell(cell).items()
            ]
            by_name = residents.by_name(nodes.values()) if firsts else {}
            sizes = {
                group: (by_name[state.node], state.size)
                for group, state in firsts
                if state.node in by_name
            }
        with self._drawn.editing() as drawn:
            for group, (node, project, size, when) in list(drawn.items()):
                if stored and time.monotonic() - when > _DRAWN_SECONDS:
                    del drawn[group]
                elif node in nodes and (
                    stored or project in nodes[node].projects
                ):
                    sizes[group] = node, np.array(size)
        sizes.pop(but, None)
        needs: dict[str, model.Amounts] = {}
        for node, size in sizes.values():
            needs[node] = needs.get(node, 0) + size
        return needs

    def _in_cell(self, cell: str) -> dict[str, instances.State]:
        read, found = self._stored.get(cell, (-math.inf, {}))
        if time.monotonic() - read >= KEEP_SECONDS:
            # Other threads go on with the old answer meanwhile.
            self._stored[cell] = time.monotonic(), found
            found = _first_members(cell)
            self._stored[cell] = time.monotonic(), found
        return found


def _first_members(cell: str) -> dict[str, instances.State]:
    """Return the oldest member of each affinity group in a cell."""
    group, member = models.InstanceGroup, models.InstanceGroupMember
    policy, cells = models.InstanceGroupPolicy, models.CellMapping
    firsts = (
        _living(sqlalchemy.func.min(member.id).label('id'), group.uuid)
        .where(policy.group_id == group.id)
        .where(policy.policy == placement.GroupPolicy.AFFINITY.value)
        .where(models.InstanceMapping.cell_id == cells.id, cells.uuid == cell)
        .group_by(group.uuid)
        .subquery()
    )
    rows = databases.api_rows(
        sqlalchemy.select(firsts.c.uuid, member.instance_uuid).where(
            member.id == firsts.c.id
        )
    )
    states = instances.states([instance for _, instance in rows])
    return {name: states[each] for name, each in rows if each in states}


def _living(*columns: Any) -> Any:
    """Begin a query on the members of groups that are not deleted."""
    member, mapping = models.InstanceGroupMember, models.InstanceMapping
    return (
        sqlalchemy.select(*columns)
        .where(member.group_id == models.InstanceGroup.id)
        .where(mapping.instance_uuid == member.instance_uuid)
        .where(mapping.queued_for_delete.is_not(True))
    )
