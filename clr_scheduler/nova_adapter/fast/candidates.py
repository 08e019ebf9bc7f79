"""Ask Placement for one request's candidates, a few nodes at a time."""

from __future__ import annotations

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
from concurrent import futures
import functools
from typing import Any

from keystoneauth1 import exceptions as http_exceptions
from nova import context as nova_context
from nova.scheduler.client import report
from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter.fast import node_aggregates
from clr_scheduler.nova_adapter.fast import pinning
from clr_scheduler.nova_adapter.fast import queries

LOG = logging.getLogger(__name__)

#: After so many narrow queries, one about all nodes is the cheaper.
_MOST_QUERIES = 3

Nodes = Sequence[residents.Node]


class Candidates:
    """Placement's answers so far, in the form that Nova's manager takes.

    :param asked_by_nova: Its queries. Each trait and aggregate in them is
        vouched for by an answer that Placement gives this request.
    """

    def __init__(
        self,
        context: nova_context.RequestContext,
        asked_by_nova: Iterable[str],
        aggregates: node_aggregates.NodeAggregates,
    ) -> None:
        self._context = context
        self._queries = list(map(queries.Query, asked_by_nova))
        self._aggregates, self.record = aggregates, aggregates.record
        #: The allocation requests that use each provider.
        self.requests: dict[str, list[Any]] = collections.defaultdict(list)
        self.by_provider: dict[str, Any] = {}
        self.summaries = pinning.Summaries(self.by_provider)
        self.version: str | None = None
        #: Placement was asked about every node.
        self.complete = False
        #: The nodes that narrow queries have named.
        self.asked: set[str] = set()
        self._pending: futures.Future[bool] | None = None
        self._confirmed: set[str] = set()
        narrow = all(each.can_narrow for each in self._queries)
        self._queries_left = _MOST_QUERIES if narrow else 0

    @property
    def room(self) -> int:
        """How many nodes the next query can name. 0 if it must ask of all."""
        sharing = self.record.sharing
        if not (self._queries_left and sharing <= self.record.members):
            return 0
        return max(node_aggregates.MOST_IN_QUERY - len(sharing), 0)

    def knows(self, node: str) -> bool:
        """Return whether Placement was asked about a node."""
        return self.complete or node in self.asked

    def ask(self, nodes: Nodes) -> None:
        """Ask about these nodes, or about all if they can't be named."""
        if not (self._can_name(nodes) and self._ask_narrowly(nodes)):
            self.ask_all()

    def ask_ahead(self, nodes: Nodes, thread: futures.Executor) -> None:
        """Begin to ask about the first of some nodes, in another thread.

        Nothing else may be asked or read here before ``wait``.
        """
        if (nodes := nodes[: self.room]) and self._can_name(nodes):
            self._pending = thread.submit(self._ask_narrowly, nodes)

    @property
    def is_pending(self) -> bool:
        """Whether ``wait`` is still to be called."""
        return self._pending is not None

    def wait(self) -> None:
        """Wait for what was asked ahead, or ask about all if that failed."""
        pending, self._pending = self._pending, None
        if pending and not pending.result():
            self.ask_all()

    def _can_name(self, nodes: Nodes) -> bool:
        return len(nodes) <= self.room and self.record.members.issuperset(
            each.uuid for each in nodes
        )

    def _ask_narrowly(self, nodes: Nodes) -> bool:
        self._queries_left -= 1
        by_uuid = {each.uuid: each for each in nodes}
        answers = self._answers(functools.partial(self._about, by_uuid))
        if len(answers) < len(self._queries):
            return False
        self._take_in(answers)
        self.asked.update(by_uuid)
        return True

    def _about(
        self, nodes: Mapping[str, residents.Node], query: queries.Query
    ) -> queries.Answer | None:
        """Return the answer to a query for some nodes, leanly if it can."""
        sharing = self.record.sharing
        named = node_aggregates.member_of([*nodes, *sharing])
        plain = not sharing and all(each.largest for each in nodes.values())
        if plain and (lean := queries.Lean.of(query)):
            if not (answer := self._get(lean.query.narrowed(named))):
                return None
            if answer := lean.complete(answer, nodes):
                return answer
        return self._get(query.narrowed(named))

    def ask_all(self) -> None:
        """Ask about every node, as Nova does.

        Raises Unavailable if that fails after a narrow query worked. The hosts
        from that one might all be spills.
        """
        if self.complete:
            return
        answers = self._answers(self._get)
        if self.asked and len(answers) < len(self._queries):
            raise exception.Unavailable('Placement gave no candidates')
        self._take_in(answers)
        self.complete = True

    def doubts(self, nodes: Iterable[str]) -> set[str]:
        """Return those that may be left out for lack of their aggregate."""
        if self.complete:
            return set()
        absent = self.asked.intersection(nodes) - self.by_provider.keys()
        return absent - self._confirmed

    def confirm(self, nodes: Collection[str]) -> bool:
        """Check the aggregates that nodes need to be offered.

        If one is missing, ask about all nodes and return False.
        """
        sharing = node_aggregates.sharing_providers()
        wanted = sharing.union(nodes)
        lost = wanted - node_aggregates.with_aggregate(wanted)
        if not (lost or sharing - self.record.sharing):
            self._confirmed.update(nodes)
            return True
        if lost:
            LOG.warning(
                'Provider %s lacks its own aggregate, and will be given it.',
                min(lost),
            )
            self._aggregates.forget(lost)
        self.ask_all()
        return False

    def _get(self, query: queries.Query) -> queries.Answer | None:
        """Return Placement's answer, or None if Nova's client got none."""
        client = report.report_client_singleton()
        try:
            answer = client.get_allocation_candidates(self._context, query)
        except http_exceptions.ClientException as error:
            raise exception.Unavailable(
                f'Placement failed with {error!r}'
            ) from None
        # Nova's client logs a failure, and gives None or three of them.
        return queries.Answer(*answer) if answer and answer[2] else None

    def _answers(
        self, ask: Callable[[queries.Query], queries.Answer | None]
    ) -> list[queries.Answer]:
        """Ask each of Nova's queries, up to the first that fails.

        The fallback query alone would have pinned CPUs claimed as shared.
        """
        answers = []
        for query in self._queries:
            if not (answer := ask(query)):
                break
            answers.append(answer)
        return answers

    def _take_in(self, answers: Sequence[queries.Answer]) -> None:
        """Add what some answers tell of providers that are new."""
        known = set(self.requests)
        for requests, by_provider, self.version in answers:
            for request in requests:
                for provider in request['allocations'].keys() - known:
                    self.requests[provider].append(request)
            for provider, summary in by_provider.items():
                self.by_provider.setdefault(provider, summary)
