"""Tell which nodes Placement would offer for a request, and why not others.

It works on a cloud's state, so that a snapshot answers too. A test compares it
with Placement.
"""

import collections
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses
import functools
import itertools

from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import state
from clr_scheduler.cloud.placement_request import Group

#: A provider's place in its tree, a resource class and an amount.
_Claim = tuple[int, str, int]


@dataclasses.dataclass(frozen=True)
class _Provider:
    traits: frozenset[str]
    resources: dict[str, state.Inventory]
    #: False if the caller keeps track of its room.
    limited: bool = True

    def gives(self, name: str, amount: int) -> bool:
        each = self.resources.get(name)
        return each is not None and (not self.limited or each.gives(amount))

    def free(self, name: str) -> float:
        if (each := self.resources.get(name)) is None:
            return 0
        return each.capacity - each.used if self.limited else float('inf')

    def holds(self, name: str, total: int) -> bool:
        return not self.limited or total <= min(
            self.free(name), self.resources[name].max_unit
        )


class Candidates:
    """The provider trees of some nodes. Rows are in the order of those."""

    def __init__(
        self, nodes: Sequence[state.Node], others: Sequence[state.Provider]
    ) -> None:
        rows = {node.uuid: row for row, node in enumerate(nodes)}
        self._trees = [
            [_Provider(frozenset(node.traits), node.resources)]
            for node in nodes
        ]
        #: The resource classes of each node and its nested providers.
        self.classes = [set(node.resources) for node in nodes]
        for each in others:
            provider = _Provider(frozenset(each.traits), each.resources)
            for row in (rows[n] for n in each.nodes if n in rows):
                self._trees[row].append(provider)
                if not each.shared:
                    self.classes[row].update(each.resources)
        #: Whether any node has dedicated CPUs.
        self.pins = any('PCPU' in each for each in self.classes)
        reported = set[str]().union(*(node.traits for node in nodes))
        self._too_new = tuple(
            prefix
            for prefix in placement_request.NEWER_TRAITS
            if not any(each.startswith(prefix) for each in reported)
        )

    def refusals(
        self, request: placement_request.Request, room: bool = True
    ) -> dict[int, str]:
        """Return why each row that is not offered is not.

        :param room: False takes each node itself to have room.
        """
        required = request.root.required
        root = dataclasses.replace(
            request.root,
            required={t for t in required if not t.startswith(self._too_new)},
        )
        kinds = (
            [(tree, [row]) for row, tree in enumerate(self._trees)]
            if room
            else self._unlimited
        )
        return {
            row: reason
            for tree, rows in kinds
            if (
                reason := request.fault
                or _traits(root, tree[:1], tree[0].traits)
                or _refusal(request, tree)
            )
            for row in rows
        }

    @functools.cached_property
    def _unlimited(self) -> list[tuple[list[_Provider], list[int]]]:
        """Each kind of tree with its rows, if a root's room does not count."""
        kinds: dict[object, tuple[list[_Provider], list[int]]] = {}
        for row, (root, *rest) in enumerate(self._trees):
            key = root.traits, frozenset(root.resources), *map(id, rest)
            tree = [dataclasses.replace(root, limited=False), *rest]
            kinds.setdefault(key, (tree, []))[1].append(row)
        return list(kinds.values())


def _traits(
    group: Group, some: Sequence[_Provider], on_all: frozenset[str]
) -> str | None:
    """Tell of a trait that providers all lack, or of a forbidden one."""
    if missing := group.required.difference(*(each.traits for each in some)):
        return f'it lacks the trait {", ".join(sorted(missing))}'
    if found := group.forbidden & on_all:
        return f'it has the forbidden trait {", ".join(sorted(found))}'
    return None


def _refusal(
    request: placement_request.Request, tree: Sequence[_Provider]
) -> str | None:
    for group in request.groups.values():
        if reason := _traits(group, tree, frozenset()):
            return reason
        for name, amount in group.resources.items():
            able = [each for each in tree if each.gives(name, amount)]
            if not able:
                has = any(name in each.resources for each in tree)
                return f'it has {"too little" if has else "no"} {name}'
            on_all = frozenset.intersection(*(each.traits for each in able))
            if reason := _traits(group, tree, on_all):
                return reason
    for name, amount in request.resources.items():
        if sum(max(each.free(name), 0) for each in tree) < amount:
            return f'it has too little {name}'
    # One group on one provider has no choice that was not checked above.
    if (len(tree), len(request.groups)) != (1, 1) and not _fits(request, tree):
        return 'no choice of its providers has both the room and the traits'
    return None


def _fits(
    request: placement_request.Request, tree: Sequence[_Provider]
) -> bool:
    """Return whether every group can have providers at the same time."""
    ways = [
        (bool(suffix), tuple(_ways(group, tree, bool(suffix))))
        for suffix, group in request.groups.items()
    ]

    # The search would be slow to find that like groups are too many.
    for (granular, choices), count in collections.Counter(ways).items():
        most = 1 if granular and request.isolate else count
        room = sum(
            min(min(tree[p].free(name), most * n) // n for p, name, n in way)
            for way in choices
        )
        if room < count:
            return False

    # Like groups reach one state in many orders.
    @functools.cache
    def search(
        done: int, claims: tuple[_Claim, ...], taken: frozenset[int]
    ) -> bool:
        totals = collections.Counter[tuple[int, str]]()
        for place, name, amount in claims:
            totals[place, name] += amount
        if not all(tree[p].holds(name, n) for (p, name), n in totals.items()):
            return False
        if done == len(ways):
            return True
        granular, choices = ways[done]
        for way in choices:
            own = {way[0][0]} if granular and request.isolate else set()
            if not own & taken and search(
                done + 1, tuple(sorted(claims + way)), taken | own
            ):
                return True
        return False

    return search(0, (), frozenset())


def _ways(
    group: Group, tree: Sequence[_Provider], granular: bool
) -> Iterator[tuple[_Claim, ...]]:
    """Yield each way to meet one group alone."""
    choices = [
        [
            (place, name, amount)
            for place, each in enumerate(tree)
            if each.gives(name, amount) and not each.traits & group.forbidden
        ]
        for name, amount in group.resources.items()
    ]
    for way in itertools.product(*choices):
        places = {place for place, _, _ in way}
        # Only the providers that give something lend their traits.
        if not (
            (granular and len(places) > 1)
            or group.required.difference(*(tree[p].traits for p in places))
        ):
            yield way
