"""Find the members of server groups, also those that no host reports yet."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import time
from typing import Any
from typing import NamedTuple

from nova.db.api import models
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import residents
from clr_scheduler.placement import model

#: How long a worker goes on with the affinity groups that it last read.
KEEP_SECONDS = 10
#: How long it takes its own word for a member that it has drawn.
_DRAWN_SECONDS = 120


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
    group = models.InstanceGroup
    joined = [
        row.instance_uuid for row in _living(group.uuid == request.group_id)
    ]
    place = joined.index(instance) if instance in joined else len(joined)
    earlier = set(joined[:place])
    by_name = {(n.host, n.nodename): uuid for uuid, n in nodes.items()}
    found, waiting = {}, []
    for uuid, state in instances.states(set(joined) - {instance}).items():
        on = [by_name[state.node]] if state.node in by_name else []
        # A batch's own instances come after its first.
        if state.is_busy and (uuid in earlier or request.count == 1):
            claimed = allocations.providers(uuid)
            on += claimed - set(on)
            waiting += [uuid] if uuid in earlier and not claimed else []
        found[uuid] = on
    return Members(found, waiting)


class _Group(NamedTuple):
    node: tuple[str, str]
    project: str
    #: What one more member would take.
    size: model.Amounts
    drawn: float = 0


class Growth:
    """Knows the room that affinity groups need on their hosts."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}
        self._read = -float(KEEP_SECONDS)

    def draw(self, request: placement.Request, node: residents.Node) -> None:
        """Note a member's host, which no database shows until it builds."""
        name = node.host, node.nodename
        group = _Group(name, request.project, request.demand, time.monotonic())
        self._groups = self._groups | {request.group_id: group}

    def on(
        self, nodes: Mapping[str, residents.Node]
    ) -> dict[str, model.Amounts]:
        """Return what one more member of each group takes, by node."""
        stored = databases.configured()
        if stored and time.monotonic() - self._read >= KEEP_SECONDS:
            self._load()
        by_name = {(n.host, n.nodename): uuid for uuid, n in nodes.items()}
        needs: dict[str, model.Amounts] = collections.defaultdict(
            lambda: placement.vector({})
        )
        for group in self._groups.values():
            uuid = by_name.get(group.node)
            if uuid and (stored or group.project in nodes[uuid].projects):
                needs[uuid] += group.size
        return dict(needs)

    def _load(self) -> None:
        self._read = now = time.monotonic()
        policy = models.InstanceGroupPolicy
        rows = _living(
            (policy.group_id == models.InstanceGroup.id)
            & (policy.policy == placement.GroupPolicy.AFFINITY.value)
        )
        states = instances.states([row.instance_uuid for row in rows])
        # The newest member of a group is the best guess at the next.
        stored = {
            row.uuid: _Group(state.node, row.project_id, state.size)
            for row in rows
            if (state := states.get(row.instance_uuid)) and state.node
        }
        self._groups = {
            name: group
            for name, group in self._groups.items()
            if group.drawn and now - group.drawn < _DRAWN_SECONDS
        } | stored


def _living(condition: Any) -> list[Any]:
    """Return some groups' members, in the order in which they joined."""
    group, member = models.InstanceGroup, models.InstanceGroupMember
    mapping = models.InstanceMapping
    return databases.api_rows(
        sqlalchemy.select(member.instance_uuid, group.uuid, mapping.project_id)
        .where(member.group_id == group.id, condition)
        .where(mapping.instance_uuid == member.instance_uuid)
        .where(mapping.queued_for_delete.is_not(True))
        .order_by(member.id)
    )
