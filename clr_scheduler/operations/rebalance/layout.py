"""Track where the instances are, shard by shard, while moves are planned."""

import collections
from collections.abc import Sequence
import dataclasses
from typing import NamedTuple

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.labels import lattice
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.rebalance import scope as plan_scope
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants

#: The side of an instance that its host's label forbids. It is a stranger to
#: every shard, until it has moved.
MISPLACED = -9
#: How much more a dedicated or a misplaced instance counts than another.
_WEIGHT = 100


@dataclasses.dataclass(eq=False, slots=True)
class Guest:
    """An instance, where the plan has it now."""

    server: state.Server
    query: eligibility.Query
    shard: int
    #: Its shard, or MISPLACED.
    side: int
    row: int
    #: From ``Usage.size``.
    size: model.Amounts
    label: lattice.Label
    #: The nodes that may ever take it. Instances share these.
    permitted: model.Mask
    #: How much its exposure counts. 0 if it is not to be protected.
    weight: int
    #: Why it can't be moved, if it can't.
    obstacle: moves.Step | None = None
    has_moved: bool = False

    @property
    def is_fixed(self) -> bool:
        """Whether it stays where it is. No instance moves twice."""
        return self.has_moved or self.obstacle is not None

    @property
    def memory(self) -> int:
        """Its RAM, in MiB."""
        return self.server.resources.get('MEMORY_MB', 0)

    @property
    def is_dedicated(self) -> bool:
        """Whether its project is dedicated."""
        return self.shard >= tenants.FIRST_DEDICATED


class Move(NamedTuple):
    """A planned move."""

    guest: Guest
    source: int
    row: int
    #: The guest's side before it.
    side: int
    #: How many strangers it comes beside.
    strangers: int
    #: ``Layout.exposure`` after it.
    exposure: int
    #: After it, no instance that has moved is beside a stranger.
    is_settled: bool


class Layout:
    """A cloud's instances, and the moves that are planned so far."""

    def __init__(
        self,
        tenancy: cloud_tenancy.Tenancy,
        scope: plan_scope.Scope,
        history: moves.History,
    ) -> None:
        view = self.view = tenancy.view
        self.tenancy, self.scope, self.history = tenancy.copy(), scope, history
        self.checks = eligibility.Checks(self.tenancy)
        self.moves: list[Move] = []
        #: Each node's instances, oldest first.
        self.guests: list[list[Guest]] = [[] for _ in view.nodes]
        #: How many instances and ends of migrations each side has on a node.
        self.sides: list[collections.Counter[int]] = [
            collections.Counter() for _ in view.nodes
        ]
        #: The same for the ends of migrations alone.
        self.held = [collections.Counter[int]() for _ in view.nodes]
        self._weights = [collections.Counter[int]() for _ in view.nodes]
        self._arrivals = [0] * len(view.nodes)
        #: The mixed nodes that instances have moved to.
        self._joined: set[int] = set()
        self._permitted: dict[object, model.Mask] = {}
        # The API names a host, and can't choose among its nodes.
        nodes_of = collections.Counter(node.host for node in view.nodes)
        avoided = history.bad_hosts | scope.avoided
        self._usable = np.array(
            [
                nodes_of[node.host] == 1 and node.host not in avoided
                for node in view.nodes
            ],
            dtype=bool,
        )

        found = {each.server.id: each for each in audit.findings(view)}
        for row, node in enumerate(view.nodes):
            for server in view.on(node):
                self._count(self._guest(server, row, found.get(server.id)), 1)
        for row, project in view.migration_ends:
            self.sides[row][tenancy.shard(project)] += 1
            self.held[row][tenancy.shard(project)] += 1
        #: The pairs of strangers that share a node, by their weights.
        self.exposure = sum(map(self._exposure_of, range(len(view.nodes))))
        self.first_exposure = self.exposure

    def strangers(self, shard: int, row: int) -> int:
        """Count what a node holds of other sides."""
        return self.sides[row].total() - self.sides[row][shard]

    def must_avoid(self, guest: Guest, row: int) -> bool:
        """Return whether a move would mix labels, or a dedicated project."""
        others = self.sides[row].keys() - {guest.shard}
        return bool(others) and (
            guest.is_dedicated
            or MISPLACED in others
            or max(others) >= tenants.FIRST_DEDICATED
        )

    def is_beside_strangers(self, guest: Guest) -> bool:
        """Return whether an instance shares its node with another side."""
        return len(self.sides[guest.row]) > 1

    def is_exposed(self, row: int) -> bool:
        """Return whether a node holds something that the plan should mend."""
        return self._exposure_of(row) > 0

    def move(self, guest: Guest, row: int) -> None:
        """Plan a move."""
        source, side = guest.row, guest.side
        strangers = self.strangers(guest.shard, row)
        self._put(guest, row, guest.shard)
        self.moves.append(
            Move(
                guest,
                source,
                row,
                side,
                strangers,
                self.exposure,
                not self._joined,
            )
        )

    def cut(self, count: int) -> None:
        """Take back all but the first ``count`` moves."""
        while len(self.moves) > count:
            move = self.moves.pop()
            self._put(move.guest, move.source, move.side)

    def restore(self, planned: Sequence[Move]) -> None:
        """Go back to moves that were planned before."""
        self.cut(0)
        for move in planned:
            self.move(move.guest, move.row)

    def _put(self, guest: Guest, row: int, side: int) -> None:
        ends = guest.row, row
        self.exposure -= sum(map(self._exposure_of, ends))
        self._count(guest, -1)
        guest.row, guest.side = row, side
        guest.has_moved = not guest.has_moved
        self._count(guest, 1)
        self.exposure += sum(map(self._exposure_of, ends))
        self.checks.move(guest.server, row)

    def _count(self, guest: Guest, change: int) -> None:
        sides, weights = self.sides[guest.row], self._weights[guest.row]
        sides[guest.side] += change
        weights[guest.side] += change * guest.weight
        if not sides[guest.side]:
            del sides[guest.side], weights[guest.side]
        if change > 0:
            self.guests[guest.row].append(guest)
        else:
            self.guests[guest.row].remove(guest)
        self._arrivals[guest.row] += change * guest.has_moved
        if self._arrivals[guest.row] and len(sides) > 1:
            self._joined.add(guest.row)
        else:
            self._joined.discard(guest.row)

    def _exposure_of(self, row: int) -> int:
        sides, weights = self.sides[row], self._weights[row]
        total = sides.total()
        # A misplaced instance counts even if it is alone.
        return _WEIGHT * weights[MISPLACED] + sum(
            weight * (total - sides[side]) for side, weight in weights.items()
        )

    def _guest(
        self, server: state.Server, row: int, finding: audit.Finding | None
    ) -> Guest:
        view, project = self.view, server.project
        query = eligibility.Query.to_move(server)
        obstacle = self._obstacle(query, server, finding)
        try:
            label = self.checks.label_of(query)
        except exception.Refused as reason:
            label = lattice.Label()
            why = f'no host may take it: {reason}. Correct the policy.'
            obstacle = moves.Step(server, moves.Action.NOWHERE, why)
        shard = self.tenancy.shard(project)
        misplaced = (
            self.scope.mends_labels
            and finding is not None
            and finding.kind is not audit.Kind.UNDETERMINED
            and view.host_refusal(server.host, label, project)
        )
        weight = _WEIGHT if shard >= tenants.FIRST_DEDICATED else 1
        return Guest(
            server,
            query,
            shard,
            MISPLACED if misplaced else shard,
            row,
            self.checks.usage.size(server),
            label,
            self._permitted_for(server, label, row),
            weight * (project in (self.scope.projects or [project])),
            obstacle,
        )

    def _obstacle(
        self,
        query: eligibility.Query,
        server: state.Server,
        finding: audit.Finding | None,
    ) -> moves.Step | None:
        view, group = self.view, self.checks.group_of(query)
        if found := moves.obstacle(view, server) or self.history.obstacle(
            server
        ):
            return found
        zone = view.nodes[view.rows[server.host, server.node]].zone
        if server.id in self.scope.spared:
            why = f'{self.scope.spared[server.id]} keeps it here.'
        elif server.zone and zone not in map(
            str.strip, server.zone.split(',')
        ):
            why = (
                f'it is outside the zone that it is pinned to. First: '
                f'openstack server migrate --live-migration {server.id}'
            )
        elif finding and finding.kind is audit.Kind.UNDETERMINED:
            why = f'it is not known which hosts may take it: {finding.reason}.'
        elif (
            group
            and group.policy == placement.GroupPolicy.AFFINITY
            and self.checks.members(query)
        ):
            why = (
                'Nova moves no member of an affinity group away from the '
                'others. Shelve them all, and unshelve them.'
            )
        else:
            return None
        return moves.Step(server, moves.Action.LEAVE, why)

    def _permitted_for(
        self, server: state.Server, label: lattice.Label, row: int
    ) -> model.Mask:
        # Volumes and the owner's plans may rest on a zone that is not pinned.
        zone = self.view.nodes[row].zone
        allowed, reserved = self.checks.permitted(server, label, zone)
        # An instance on a host of its tier keeps to those.
        mask = reserved if reserved[row] else allowed
        if id(mask) not in self._permitted:
            self._permitted[id(mask)] = mask & self._usable
        return self._permitted[id(mask)]
