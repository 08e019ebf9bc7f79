"""Put Nova's query for candidates so that it costs Placement less.

For each resource class in a query, Placement sums the allocations of the whole
cloud, and for root traits it goes through all providers. Yet its answer gives
every class and trait of each provider. So a *lean* query leaves out memory,
disk and root traits, and they are checked in that answer.
"""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
from typing import Any
from typing import NamedTuple
from urllib import parse

from clr_scheduler import placement
from clr_scheduler.nova_adapter import residents

#: The classes that are left out, in the order of ``Node.largest``.
_LEFT_OUT = 'MEMORY_MB', 'DISK_GB'
_CPUS = frozenset(['VCPU', 'PCPU'])


class Answer(NamedTuple):
    """Candidates, as Nova's client gives them."""

    requests: list[Any]
    summaries: dict[str, Any]
    version: str


class Query(NamedTuple):
    """All that Nova's client needs of a ResourceRequest."""

    text: str

    def to_querystring(self) -> str:
        """Return the query as it goes into the URL."""
        return self.text

    @property
    def can_narrow(self) -> bool:
        """Whether naming nodes would spare Placement any work."""
        keys = {key for key, _ in parse.parse_qsl(self.text)}
        # Each numbered group is searched for on all nodes, whatever is named.
        groups = {key for key in keys if key.startswith('resources')}
        return groups == {'resources'} and 'in_tree' not in keys

    def narrowed(self, member_of: str) -> Query:
        """Return the query with one more parameter."""
        return Query(f'{self.text}&{member_of}')


@dataclasses.dataclass(frozen=True)
class Lean:
    """A lean query, and what it leaves out. It knows no shared storage."""

    query: Query
    _amounts: dict[str, int]
    _required: frozenset[str]
    _forbidden: frozenset[str]

    @classmethod
    def of(cls, query: Query) -> Lean | None:
        """Make one from a query that can be narrowed, or return None.

        The query must ask for CPUs, and require traits only of the root. Any
        other might be on a provider that gives only memory or disk.
        """
        pairs = parse.parse_qsl(query.text)
        values = dict(pairs)
        amounts = dict(
            each.split(':') for each in values['resources'].split(',')
        )
        if _CPUS.isdisjoint(amounts) or _traits(values, 'required')[0]:
            return None
        left_out = {n: int(amounts.pop(n)) for n in _LEFT_OUT if n in amounts}
        kept = [p for p in pairs if p[0] not in ('resources', 'root_required')]
        kept.append(('resources', ','.join(map(':'.join, amounts.items()))))
        return cls(
            Query(parse.urlencode(kept)),
            left_out,
            *_traits(values, 'root_required'),
        )

    def complete(
        self, answer: Answer, nodes: Mapping[str, residents.Node]
    ) -> Answer | None:
        """Return the answer to Nova's query, or None if this does not tell.

        It tells only if CPUs, memory and disk are all on the nodes themselves.
        """
        if any(
            provider not in nodes
            and not each['resources'].keys().isdisjoint(placement.RESOURCES)
            for provider, each in answer.summaries.items()
        ):
            return None
        roots = {
            provider
            for provider, each in answer.summaries.items()
            if provider in nodes and self._suits(each, nodes[provider])
        }
        requests = []
        for request in answer.requests:
            for root in roots.intersection(request['allocations']):
                request['allocations'][root]['resources'] |= self._amounts
                requests.append(request)
        summaries = {
            provider: each
            for provider, each in answer.summaries.items()
            if each['root_provider_uuid'] in roots
        }
        return Answer(requests, summaries, answer.version)

    def _suits(self, summary: Mapping[str, Any], node: residents.Node) -> bool:
        assert node.largest
        have, traits = summary['resources'], summary['traits']
        largest = dict(zip(_LEFT_OUT, node.largest, strict=True))
        return (
            self._required.issubset(traits)
            and self._forbidden.isdisjoint(traits)
            and all(
                name in have
                and amount <= have[name]['capacity'] - have[name]['used']
                and amount <= largest[name]
                for name, amount in self._amounts.items()
            )
        )


def _traits(
    values: Mapping[str, str], key: str
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the traits that a parameter requires, and those it forbids."""
    traits = set(values.get(key, '').split(',')) - {''}
    return (
        frozenset(each for each in traits if each[0] != '!'),
        frozenset(each[1:] for each in traits if each[0] == '!'),
    )
