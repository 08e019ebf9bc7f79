"""Look at more hosts only while one of them could change the decision."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses
import itertools

from nova import objects
from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import preferences
from clr_scheduler.nova_adapter import weighers
from clr_scheduler.nova_adapter.fast import candidates as host_candidates
from clr_scheduler.nova_adapter.fast import unseen as unseen_hosts
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import shards
from clr_scheduler.placement import tenants

HostStates = list[host_manager.HostState]
#: Builds the HostStates of some nodes, and returns those that pass.
Look = Callable[[list[str], 'objects.RequestSpec'], HostStates]

#: Built beyond the need, so that a few hosts that fail cost no new query.
_SPARE = 3
#: Placement is asked about so many more, which costs it little.
_SPARE_IN_QUERY = 20


class Search:
    """Shows the filter the hosts that one request needs, and few others.

    Before each decision, the hosts that passed are ordered together with the
    best of the unseen. Any of those that would be open is looked at.
    """

    def __init__(
        self,
        unseen: unseen_hosts.Unseen,
        candidates: host_candidates.Candidates,
        state: batch.Batch,
        operators: weighers.Weighers,
        look: Look,
    ) -> None:
        self._unseen, self._candidates = unseen, candidates
        self._state, self._weighers, self._look = state, operators, look
        self._settings = settings = state.occupancy.shards.settings
        self._sharded = settings.draw is placement.Draw.SHARDED
        self._open = (
            settings.hosts_per_project
            if self._sharded
            else settings.open_hosts
        )
        self._built: set[str] = set()
        self._versions: set[int] = set()
        self._is_bound = False
        self.partial = self.look_further = True

    def first(self, spec: objects.RequestSpec) -> list[str]:
        """Ask Placement, and return the nodes to begin with."""
        unseen, request = self._unseen, self._state.request
        if self._candidates.complete:
            self._strike_absent(unseen.in_order(unseen.left))
        self._keep_to_group(spec)
        count = self._open + request.alternates + _SPARE
        count += self._state.conditions.ahead
        if request.group in placement.APART:
            count += request.count
        wanted = unseen.first(unseen.left, count)
        if request.group in placement.TOGETHER:
            members = unseen.on(spec.instance_group.hosts or ())
            wanted = np.union1d(wanted, unseen.in_order(members))
        if self._sharded:
            wanted = np.union1d(wanted, unseen.in_order(self._telling()))
        nodes = self._take(wanted)
        while unseen.left.any() and not nodes:
            nodes = self._take(unseen.first(unseen.left, count))
        return nodes

    def next(self, spec: objects.RequestSpec) -> HostStates:
        """Look down the order until some hosts pass, or none is left."""
        passed: HostStates = []
        self._keep_to_group(spec)
        while self._unseen.left.any() and self.partial and not passed:
            rows = self._unseen.first(self._unseen.left, self._step)
            passed = self._look(self._take(rows), spec)
        return self.note(passed)

    def note(self, passed: HostStates) -> HostStates:
        """Take in hosts that have passed the filters."""
        self._state.occupancy.add_hosts(passed)
        if self._sharded:
            self._versions.update(map(_version, passed))
            self._state.conditions.weighed = self._weighers.matter(
                self._versions
            )
        return passed

    def more(
        self,
        hosts: Sequence[host_manager.HostState],
        columns: placement.Hosts,
        request: placement.Request,
        spec: objects.RequestSpec,
        claiming: bool,
    ) -> HostStates | None:
        """Look at more hosts, and return those that pass the filters.

        None means that no other host can change the decision.
        """
        unseen, liked = self._unseen, preferences.OF[spec]
        self._keep_to_group(spec)
        if liked.scored and unseen.left.any():
            wanted = unseen.in_order(unseen.left)
        elif unseen.left.any() or self.look_further:
            joined = unseen.after(
                columns, list(map(_version, hosts)), liked.tiered
            )
            wanted = self._wanted(joined, columns, request, claiming)
        else:
            return None
        if not len(wanted):
            return None
        return self.note(self._look(self._take(wanted), spec))

    def _wanted(
        self,
        joined: placement.Hosts,
        seen: placement.Hosts,
        request: placement.Request,
        claiming: bool,
    ) -> model.Indexes:
        """Return the unseen rows that the next decision may hang on."""
        unseen, size = self._unseen, self._open + request.ahead
        request = dataclasses.replace(request, ahead=0)
        cases = list(self._cases(joined, seen))
        order, head = self._head(cases[0], request, size)
        needed = head if claiming else head[:0]
        if request.count == 1 or not claiming:
            needed = np.append(
                needed, self._alternates(joined, order, needed, request)
            )
        if len(
            rows := unseen.frontier[needed[needed >= len(seen)] - len(seen)]
        ):
            return np.union1d(
                rows, unseen.first(unseen.like(rows), self._step)
            )
        if not claiming:
            return rows

        steady = self._sharded and shards.ignores_scarcity(
            cases[0], order, head
        )
        if any(
            (other.open_count, theirs.tolist())
            != (order.open_count, head.tolist())
            for each in cases[1:]
            if not (steady and each.weigh is cases[0].weigh)
            for other, theirs in [self._head(each, request, size)]
        ):
            return self._to_settle(seen)
        if self._sharded and _is_last_resort(joined, order):
            return self._before_a_spill()
        if self._may_hoard() and request.shard not in seen.shard:
            # The limit on hoarding asks whether the shard has room.
            return unseen.in_order(unseen.hosts.shard == request.shard)
        return rows

    def _alternates(
        self,
        hosts: placement.Hosts,
        order: open_set.Order,
        choosable: model.Indexes,
        request: placement.Request,
    ) -> model.Indexes:
        """Return the rows that Nova may take as alternates, in each cell."""
        assert hosts.cell is not None and hosts.placed is not None
        state, steps, cells = self._state, order.steps, hosts.cell.tolist()
        only_spills = state.only_spills and (
            steps is None or all(steps[choosable] >= placement.Step.MIXED)
        )
        # One of the choosable hosts will be taken, and so be no alternate.
        wanted = {
            state.occupancy.nodes[node].cell_uuid.encode(): request.alternates
            for node in state.taken
        } | {cells[row]: request.alternates + 1 for row in choosable}
        free = hosts.placed == 0
        if hosts.promised is not None:
            free &= ~(hosts.promised & (hosts.shard == tenants.EMPTY))
        found = []
        for row in order.rows[free[order.rows]].tolist():
            if wanted.get(cells[row]) and (
                steps is None
                or placement.suits_alternate(
                    placement.Step(steps[row]),
                    self._settings,
                    only_spills,
                    request.is_hoarding,
                )
            ):
                wanted[cells[row]] -= 1
                found.append(row)
        return np.array(found, dtype=np.intp)

    def _head(
        self, hosts: placement.Hosts, request: placement.Request, size: int
    ) -> tuple[open_set.Order, model.Indexes]:
        """Return the order, and the rows that its open set comes from."""
        order, _ = placement.allowed(hosts, request, self._settings)
        return order, order.rows[: min(size, order.best)]

    def _cases(
        self, joined: placement.Hosts, seen: placement.Hosts
    ) -> Iterator[placement.Hosts]:
        """Yield the hosts in each kind of pool that the unseen may make up.

        Empty hosts may be scarce or not, and versions may differ or not. Where
        both may be so, plenty comes first.
        """
        if not self._sharded:
            yield joined
            return
        unseen = self._unseen
        scarce = [(seen.empty_share or 0) < shards.SCARCE]
        if min(self._shortfalls(seen)) > 0:
            scarce = [False, True]
        versions = self._versions.union(unseen.versions[unseen.frontier])
        weighed = dict.fromkeys(
            [self._state.conditions.weighed, self._weighers.matter(versions)]
        )
        for few, differ in itertools.product(scarce, weighed):
            yield dataclasses.replace(
                joined,
                empty_share=float(not few),
                weigh=joined.weigh if differ else None,
            )

    def _shortfalls(self, seen: placement.Hosts) -> tuple[float, float]:
        """Count how far the search is from proving plenty, or scarcity.

        They are how many more empty hosts, or running ones, must pass.
        """
        empty, running = _usual(seen, seen.rows, seen.usual_devices)
        more_empty, more_running = _usual(
            self._unseen.hosts, self._possible, seen.usual_devices
        )
        odds = shards.SCARCE / (1 - shards.SCARCE)
        return (
            (running + more_running) * odds - empty,
            (empty + more_empty) // odds + 1 - running,
        )

    def _to_settle(self, seen: placement.Hosts) -> model.Indexes:
        """Return rows that will tell which kind of pool this is."""
        unseen, (plenty, scarcity) = self._unseen, self._shortfalls(seen)
        if min(plenty, scarcity) <= 0:
            among, count = ~np.isin(unseen.versions, [*self._versions]), 1.0
        elif (seen.empty_share or 0) < shards.SCARCE:
            among, count = unseen.fits & ~unseen.empty, scarcity
        else:
            among, count = unseen.fits & unseen.empty, plenty
        rows = unseen.first(among, int(count) + self._step)
        return rows if len(rows) else unseen.in_order(unseen.left)

    def _before_a_spill(self) -> model.Indexes:
        """Make sure that no host is missed which would be no spill."""
        unseen, candidates = self._unseen, self._candidates
        if len(rows := unseen.in_order(~unseen.spill)):
            return rows
        if (doubts := self._doubts()) and not candidates.confirm(doubts):
            found = unseen.marked(candidates.by_provider.keys() - self._built)
            unseen.left |= found
            unseen.strike(~found)
        self._count_unseen()
        return unseen.in_order(~unseen.spill)

    def _doubts(self) -> set[str]:
        rows = np.flatnonzero(~(self._unseen.spill | self._unseen.left))
        return self._candidates.doubts(self._uuids(rows))

    def _may_hoard(self) -> bool:
        lone = self._state.lone_hosts
        return lone is not None and len(lone[0]) > 0

    def _telling(self) -> model.Mask:
        """Mark the hosts that change the order of others, if they pass."""
        unseen, request = self._unseen, self._state.request
        hosts, settings = unseen.hosts, self._settings
        assert hosts.builds is not None and hosts.own is not None
        busy = (hosts.builds >= settings.concurrent_builds) & ~unseen.spill
        own = (hosts.own > 0) & (hosts.shard == request.shard)
        own[own] = hoarding.is_sparse(
            load.comfortable(
                unseen.capacity[own],
                None if hosts.cores is None else hosts.cores[own],
                settings,
            ),
            unseen.used[own],
        )
        return np.asarray(busy | own)

    def _keep_to_group(self, spec: objects.RequestSpec) -> None:
        """Strike off all but the host that an affinity group has taken."""
        if (
            self._state.request.group is placement.GroupPolicy.AFFINITY
            and spec.instance_group.hosts
            and not self._is_bound
        ):
            self._is_bound = True
            self._unseen.strike(~self._unseen.on(spec.instance_group.hosts))
            self._count_unseen()

    @property
    def _step(self) -> int:
        """How many hosts to look at next. It doubles the number so far."""
        return max(len(self._built), 2 * _SPARE)

    def _take(self, rows: model.Indexes) -> list[str]:
        """Strike off rows, and return those nodes that Placement offers."""
        unseen, candidates = self._unseen, self._candidates
        new = [
            r for r in rows.tolist() if not candidates.knows(unseen.uuids[r])
        ]
        if new:
            self._ask(new)
        nodes = self._uuids(rows[unseen.left[rows]])
        unseen.strike(rows)
        self._built.update(nodes)
        self._count_unseen()
        return nodes

    def _ask(self, rows: list[int]) -> None:
        """Ask Placement about some rows, and those that may be next."""
        unseen, candidates = self._unseen, self._candidates
        count = self._state.request.count
        # A second query means that most hosts are of no use to the request.
        ahead = len(unseen.uuids) if self._built else _SPARE_IN_QUERY + count
        later = np.append(
            unseen.best_of_each_kind(_SPARE + count // 8),
            unseen.first(unseen.left, ahead),
        )
        asked = [
            row
            for row in dict.fromkeys([*rows, *later.tolist()])
            if not candidates.knows(unseen.uuids[row])
        ][: max(len(rows), candidates.room)]
        candidates.ask([unseen.uuids[row] for row in asked])
        self._strike_absent(
            unseen.in_order(unseen.left)
            if candidates.complete
            else np.array(asked)
        )

    def _strike_absent(self, rows: model.Indexes) -> None:
        """Take in Placement's answer about some rows."""
        candidates, state = self._candidates, self._state
        offered = [
            each in candidates.by_provider for each in self._uuids(rows)
        ]
        self._unseen.strike(rows[~np.array(offered, dtype=bool)])
        self._unseen.fits[rows] = True
        state.conditions.classes |= candidates.summaries.special_classes()
        state.occupancy.unclaimed = candidates.summaries.unclaimed()

    def _count_unseen(self) -> None:
        unseen = self._unseen
        #: The rows that are left, and may be in the pool.
        self._possible = np.flatnonzero(unseen.left & unseen.fits)
        self._state.leave_out(unseen.hosts, self._possible, anew=True)
        self.partial &= bool(
            unseen.left.any() or not self._candidates.complete
        )
        self.look_further = bool(
            (unseen.left & ~unseen.spill).any() or self._doubts()
        )

    def _uuids(self, rows: model.Indexes) -> list[str]:
        return [self._unseen.uuids[row] for row in rows.tolist()]


def _version(host: host_manager.HostState) -> int:
    return int(host.hypervisor_version or 0)


def _usual(
    hosts: placement.Hosts, rows: model.Indexes, devices: int
) -> tuple[int, int]:
    """Count the empty and the running hosts that have no special devices."""
    if hosts.devices is not None:
        rows = rows[hosts.devices[rows] <= devices]
    empty = int(np.count_nonzero(hosts.shard[rows] == tenants.EMPTY))
    return empty, len(rows) - empty


def _is_last_resort(hosts: placement.Hosts, order: open_set.Order) -> bool:
    """Return whether the first host is a spill, is failing, or is none."""
    if not len(order.rows):
        return True
    first = order.rows[0]
    return bool(
        (
            order.steps is not None
            and order.steps[first] >= placement.Step.MIXED
        )
        or (hosts.health is not None and hosts.health[first])
    )
