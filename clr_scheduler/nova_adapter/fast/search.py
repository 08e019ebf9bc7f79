"""Look at more hosts only while one of them could change the decision."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
from typing import NamedTuple

from nova import objects
from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import pool
from clr_scheduler.nova_adapter import preferences
from clr_scheduler.nova_adapter import weighers
from clr_scheduler.nova_adapter.fast import loader as host_loader
from clr_scheduler.nova_adapter.fast import unseen as unseen_hosts
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import shards
from clr_scheduler.placement import tenants

HostStates = list[host_manager.HostState]

#: Built beyond the need, so that a few hosts that fail cost no new query.
_SPARE = 3


class _Case(NamedTuple):
    """What a pool is like, as far as the order of its hosts hangs on that."""

    usual_devices: int
    scarce: bool
    #: Its hypervisors are of several versions.
    weighed: bool

    def apply(self, hosts: placement.Hosts) -> placement.Hosts:
        return dataclasses.replace(
            hosts,
            usual_devices=self.usual_devices,
            empty_share=float(not self.scarce),
            weigh=hosts.weigh if self.weighed else None,
        )


class Search:
    """Shows the filter the hosts that one request needs, and few others.

    Before each decision, the hosts that passed are ordered together with the
    best of the unseen. Any of those that would be open is looked at.
    """

    def __init__(
        self,
        unseen: unseen_hosts.Unseen,
        loader: host_loader.Loader,
        state: batch.Batch,
        operators: weighers.Weighers,
    ) -> None:
        self._unseen, self._loader = unseen, loader
        self._state, self._weighers = state, operators
        self._settings = settings = state.occupancy.shards.settings
        self._sharded = settings.draw is placement.Draw.SHARDED
        self._open = (
            settings.hosts_per_project
            if self._sharded
            else settings.open_hosts
        )
        #: The hypervisor versions of the hosts that have passed.
        self._versions: set[int] = set()
        self._has_group_host = self._given_up = False

    @property
    def may_retry(self) -> bool:
        """Whether a request that fails should go the long way."""
        return not (self._given_up or self._loader.saw_all)

    @property
    def look_further(self) -> bool:
        """Whether a host that was not seen might be no spill."""
        return self._loader.may_avoid_a_spill

    def give_up(self) -> None:
        """Note that the request is refused, whatever other hosts there are."""
        self._given_up = True

    def first(self, spec: objects.RequestSpec) -> list[str]:
        """Ask Placement, and return the nodes to begin with."""
        unseen, loader = self._unseen, self._loader
        loader.begin(self._first_rows(spec), spec)
        self._keep_to_group(spec)
        nodes = loader.take(self._first_rows(spec))
        while unseen.left.any() and not nodes:
            nodes = loader.take(unseen.first(unseen.left, self._step))
        return nodes

    def _first_rows(self, spec: objects.RequestSpec) -> model.Indexes:
        """Return the head of the order, and the hosts that may change it."""
        unseen, request = self._unseen, self._state.request
        count = self._open + request.alternates + _SPARE
        count += self._state.conditions.ahead
        # Each member takes a host, and other batches take one for a few.
        count += request.count // (
            1 if request.group in placement.APART else 4
        )
        wanted = unseen.first(unseen.left, count)
        if request.group in placement.TOGETHER:
            members = unseen.on(spec.instance_group.hosts or ())
            wanted = np.union1d(wanted, unseen.in_order(members))
        if self._sharded:
            wanted = np.union1d(
                wanted, unseen.in_order(self._busy_or_sparse())
            )
        return wanted

    def next(self, spec: objects.RequestSpec) -> HostStates:
        """Look down the order until some hosts pass, or none is left."""
        passed: HostStates = []
        self._keep_to_group(spec)
        while self._unseen.left.any() and self.may_retry and not passed:
            rows = self._unseen.first(self._unseen.left, self._step)
            passed = self._loader.load(rows, spec)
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
            wanted = self._rows_that_matter(joined, columns, request, claiming)
        else:
            return None
        if not len(wanted):
            return None
        return self.note(self._loader.load(wanted, spec))

    def _rows_that_matter(
        self,
        joined: placement.Hosts,
        seen: placement.Hosts,
        request: placement.Request,
        claiming: bool,
    ) -> model.Indexes:
        """Return the unseen rows that the next decision may hang on."""
        unseen, size = self._unseen, self._open + request.ahead
        request = dataclasses.replace(request, ahead=0)
        known = self._state.dropped + pool.Pool.of(seen, seen.rows)
        cases = self._cases(known)
        order, head = self._head(cases[0].apply(joined), request, size)
        needed = head if claiming else head[:0]
        if request.count == 1 or not claiming:
            alternates = self._alternates(joined, order, needed, request)
            needed = np.append(needed, alternates)
        rows = unseen.frontier[needed[needed >= len(seen)] - len(seen)]
        if len(rows):
            return np.union1d(
                rows, unseen.first(unseen.like(rows), self._step)
            )
        if not claiming:
            return rows

        for case in cases[1:]:
            plenty = case._replace(scarce=False)
            hosts = case.apply(joined)
            if (
                case.scarce
                and plenty in cases
                and shards.ignores_scarcity(hosts, order, head)
            ):
                continue
            other, its_head = self._head(hosts, request, size)
            if other.open_count != order.open_count or not np.array_equal(
                head, its_head
            ):
                return self._rows_that_tell_the_case(known)
        if self._sharded and _is_last_resort(joined, order):
            return self._rows_that_avoid_a_spill()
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

    def _cases(self, known: pool.Pool) -> list[_Case]:
        """Return each kind of pool that the unseen hosts may make up."""
        if not self._sharded:
            return [_Case(0, False, False)]
        unseen, state = self._unseen, self._state
        versions = self._versions.union(unseen.versions[unseen.frontier])
        weighed = {state.conditions.weighed, self._weighers.matter(versions)}
        return [
            _Case(usual, scarce, each)
            for usual, scarce in known.cases(state.maybe)
            for each in weighed
        ]

    def _rows_that_tell_the_case(self, known: pool.Pool) -> model.Indexes:
        """Return rows that will tell which kind of pool this is."""
        unseen, maybe = self._unseen, self._state.maybe
        likely, cases = known + maybe, list(known.cases(maybe))
        plenty, scarcity = known.shortfalls(maybe, likely.usual_devices)
        if len(cases) == 1:
            among, count = ~np.isin(unseen.versions, [*self._versions]), 0
        elif min(plenty, scarcity) <= 0:
            among, count = unseen.fits, 0
        elif likely.empty_share < shards.SCARCE:
            among, count = unseen.fits & ~unseen.empty, scarcity
        else:
            among, count = unseen.fits & unseen.empty, plenty
        rows = unseen.first(among, max(count + _SPARE, self._step))
        return rows if len(rows) else unseen.in_order(unseen.left)

    def _rows_that_avoid_a_spill(self) -> model.Indexes:
        """Return every unseen row that would be no spill."""
        unseen = self._unseen
        if not (unseen.left & ~unseen.spill).any():
            self._loader.check_absent()
        return unseen.in_order(~unseen.spill)

    def _may_hoard(self) -> bool:
        lone = self._state.lone_hosts
        return lone is not None and len(lone[0]) > 0

    def _busy_or_sparse(self) -> model.Mask:
        """Mark the hosts that, if they pass, hold back the empty ones."""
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
            and not self._has_group_host
        ):
            self._has_group_host = True
            self._loader.strike(~self._unseen.on(spec.instance_group.hosts))

    @property
    def _step(self) -> int:
        """How many hosts to look at next. It doubles the number so far."""
        return max(len(self._loader.taken), 2 * _SPARE)


def _version(host: host_manager.HostState) -> int:
    return int(host.hypervisor_version or 0)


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
