"""Turn unseen hosts into HostStates, asking Placement as seldom as it can."""

from __future__ import annotations

from nova import objects
from nova.scheduler import host_manager
import numpy as np

from clr_scheduler.nova_adapter import batch
from clr_scheduler.nova_adapter import pool
from clr_scheduler.nova_adapter.fast import builder as host_builder
from clr_scheduler.nova_adapter.fast import candidates as host_candidates
from clr_scheduler.nova_adapter.fast import unseen as unseen_hosts
from clr_scheduler.placement import model

HostStates = list[host_manager.HostState]

#: Placement is asked about so many hosts beyond the need, and about a few of
#: each kind. That costs it far less than another query.
_SPARE_IN_QUERY = 20
_SPARE_OF_EACH_KIND = 3


class Loader:
    """Takes hosts out of ``unseen``, and keeps the batch's counts true."""

    def __init__(
        self,
        unseen: unseen_hosts.Unseen,
        candidates: host_candidates.Candidates,
        state: batch.Batch,
        builder: host_builder.Builder,
    ) -> None:
        self._unseen, self._candidates = unseen, candidates
        self._state, self._builder = state, builder
        #: The nodes that have been taken, and that Placement offered.
        self.taken: set[str] = set()
        #: A host that is unseen, or wrongly left out, might be no spill.
        self.may_avoid_a_spill = True

    def begin(self, likely: model.Indexes, spec: objects.RequestSpec) -> None:
        """Take in the first answer, and build some hosts while it is due."""
        unseen, candidates = self._unseen, self._candidates
        if candidates.is_pending:
            self._builder.build(self._uuids(likely[unseen.fits[likely]]), spec)
            candidates.wait()
        self._take_in_answer(np.flatnonzero(unseen.marked(candidates.asked)))

    @property
    def saw_all(self) -> bool:
        """Whether the long way would show the filters no other host."""
        return self._candidates.complete and not self._unseen.left.any()

    def take(self, rows: model.Indexes) -> list[str]:
        """Strike off rows, and return those nodes that Placement offers."""
        unseen, knows = self._unseen, self._candidates.knows
        if new := [r for r in rows.tolist() if not knows(unseen.uuids[r])]:
            self._ask(new)
        nodes = self._uuids(rows[unseen.left[rows]])
        self.taken.update(nodes)
        self.strike(rows)
        return nodes

    def load(
        self, rows: model.Indexes, spec: objects.RequestSpec
    ) -> HostStates:
        """Strike off rows, and return the HostStates of those that pass."""
        return self._builder.passing(self.take(rows), spec)

    def strike(self, rows: model.Column) -> None:
        """Strike off rows without a look at them."""
        unseen = self._unseen
        unseen.strike(rows)
        self._state.maybe = pool.Pool.of(
            unseen.hosts, unseen.left & unseen.fits
        )
        self.may_avoid_a_spill = bool(
            (unseen.left & ~unseen.spill).any() or self._doubts()
        )

    def check_absent(self) -> None:
        """Bring back any host that was left out for lack of an aggregate."""
        unseen, candidates = self._unseen, self._candidates
        if (doubts := self._doubts()) and not candidates.confirm(doubts):
            unseen.left = unseen.marked(
                candidates.by_provider.keys() - self.taken
            )
        self.strike(~unseen.left)

    def _doubts(self) -> set[str]:
        """Return the absent nodes that would have been no spill."""
        rows = np.flatnonzero(~(self._unseen.spill | self._unseen.left))
        return self._candidates.doubts(self._uuids(rows))

    def _ask(self, rows: list[int]) -> None:
        """Ask Placement about some rows, and those that may be next."""
        unseen, candidates = self._unseen, self._candidates
        count = self._state.request.count
        # A second query means that most hosts are of no use to the request.
        ahead = len(unseen.uuids) if self.taken else _SPARE_IN_QUERY + count
        later = np.append(
            unseen.best_of_each_kind(_SPARE_OF_EACH_KIND + count // 8),
            unseen.first(unseen.left, ahead),
        )
        asked = [
            row
            for row in dict.fromkeys([*rows, *later.tolist()])
            if not candidates.knows(unseen.uuids[row])
        ][: max(len(rows), candidates.room)]
        candidates.ask([unseen.nodes[row] for row in asked])
        self._take_in_answer(np.array(asked))

    def _take_in_answer(self, rows: model.Indexes) -> None:
        """Note what Placement said of some rows, or of all if it was asked."""
        unseen, candidates = self._unseen, self._candidates
        if candidates.complete:
            rows = unseen.in_order(unseen.left)
        offered = [n in candidates.by_provider for n in self._uuids(rows)]
        unseen.strike(rows[~np.array(offered, dtype=bool)])
        unseen.fits[rows] = True
        self._state.learn(candidates.summaries)

    def _uuids(self, rows: model.Indexes) -> list[str]:
        return [self._unseen.uuids[row] for row in rows.tolist()]
