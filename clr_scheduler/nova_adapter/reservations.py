"""Hold hosts for one request, against other shards' requests in flight."""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
import time
from typing import Any
from typing import NamedTuple

from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import occupancy as host_occupancy
from clr_scheduler.nova_adapter import promises as host_promises

LOG = logging.getLogger(__name__)


class Build(NamedTuple):
    """An instance that another request has sent to a node."""

    node: str
    project: str
    group: str


class Reservations:
    """One request's promise, and what it knows of other shards' promises."""

    def __init__(
        self,
        occupancy: host_occupancy.Occupancy,
        promises: host_promises.Promises,
        request: placement.Request,
        instance: str,
    ) -> None:
        self._occupancy, self._promises = occupancy, promises
        # Another try for the same instance takes the place of the last.
        self._name = instance
        self._own = host_promises.Promise(
            request.shard, request.project, request.group_id
        )
        current = promises.current() if occupancy.shards.matter else {}
        #: The nodes that other shards may yet use.
        self.promised = {
            node
            for each in current.values()
            if each.shard != self._own.shard
            for node in each.nodes
        }
        #: Other requests' builds in flight, by instance.
        self.builds: dict[str, Build] = {}
        self._others: dict[str, host_promises.Promise] = {}
        self._read_builds(current)

    def forget_reported(self) -> None:
        """Free hosts once they report, if no database can tell."""
        if databases.configured() or not self._occupancy.shards.matter:
            return
        with self._promises.editing() as promises:
            for name, each in list(promises.items()):
                if not any(map(self._occupancy.is_empty, each.nodes)):
                    promises[name] = each._replace(nodes=())
                    if not each.builds:
                        del promises[name]

    def begin(self, instance: str) -> None:
        """Note the instance that is placed next."""
        self._own = self._own._replace(
            instances=[*self._own.instances, instance]
        )

    def build(self, node: str, regardless: bool) -> bool:
        """Send the next instance to a node, unless another has just gone."""
        with self._promises.editing() as promises:
            known = self.builds
            if (
                self._read_builds(promises)
                and not regardless
                and any(
                    each.node == node and known.get(instance) != each
                    for instance, each in self.builds.items()
                )
            ):
                return False
            own = self._own
            self._save(
                promises, builds={**own.builds, own.instances[-1]: node}
            )
        return True

    def draw(self, node: str) -> bool:
        """Hold a node that looks empty, for the next claim.

        False means that more was found out about it, and it must be ranked
        again. A node that was known to be promised comes last of the empty
        ones, so this takes it if it may.
        """
        occupancy, last_resort = self._occupancy, node in self.promised
        before = self._own
        with self._promises.editing() as promises:
            rivals = self._rivals(promises, node)
            firm = [
                each.shard
                for each in rivals
                if not occupancy.may_share(each.shard)
                or (each.is_claiming(node) and databases.configured())
            ]
            if held := not rivals or (last_resort and not firm):
                self._promise(promises, node, drawn=[*before.drawn, node])
        if not held:
            self.promised.add(node)
            for shard in firm if last_resort else ():
                occupancy.join(node, shard)
            return False
        if not occupancy.look(node):
            with self._promises.editing() as promises:
                nodes = [each for each in before.nodes if each != node]
                self._save(promises, nodes=nodes, drawn=before.drawn)
            return False
        if rivals:
            LOG.info(
                'Took node %s, the last that is empty, though a build of '
                'another shard may still fall back on it.',
                node,
            )
        return True

    def alternate(self, node: str, looks_empty: bool) -> bool:
        """Hold a node as an alternate, unless another shard may take it."""
        if looks_empty and not self._occupancy.look(node):
            return False
        with self._promises.editing() as promises:
            if looks_empty and self._rivals(promises, node):
                return False
            self._promise(promises, node)
        return True

    def recheck(
        self, instance: str, providers: Collection[str]
    ) -> Callable[[], bool] | None:
        """Return a test that no other shard has claimed a node that was empty.

        Only a scheduler on another machine could have.
        """
        occupancy = self._occupancy
        node = self._own.drawn[-1] if self._own.drawn else ''
        if node not in providers or not occupancy.is_empty(node):
            return None

        def is_ours() -> bool:
            try:
                return occupancy.fits_in(occupancy.claimed(node, instance))
            except exception.Refused:
                return False

        return is_ours

    def _read_builds(self, promises: dict[str, host_promises.Promise]) -> bool:
        """Bring ``builds`` up to date, and return whether that changed it."""
        others = {n: p for n, p in promises.items() if n != self._name}
        if others == self._others:
            return False
        self._others = others
        self.builds = {
            instance: Build(node, each.project, each.group)
            for each in others.values()
            for instance, node in each.builds.items()
        }
        return True

    def _rivals(
        self, promises: dict[str, host_promises.Promise], node: str
    ) -> list[host_promises.Promise]:
        return [
            each
            for each in promises.values()
            if each.shard != self._own.shard and node in each.nodes
        ]

    def _promise(
        self,
        promises: dict[str, host_promises.Promise],
        node: str,
        **changes: Any,
    ) -> None:
        nodes = list(dict.fromkeys([*self._own.nodes, node]))
        self._save(promises, nodes=nodes, **changes)

    def _save(
        self, promises: dict[str, host_promises.Promise], **changes: Any
    ) -> None:
        self._own = self._own._replace(changed=time.monotonic(), **changes)
        promises[self._name] = self._own
