"""Tell which nodes Nova would offer the plugin, and what sets them apart."""

import collections
import functools
from typing import Any

import numpy as np

from clr_scheduler.cloud import candidates
from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.operations import nova_filters
from clr_scheduler.placement import failures
from clr_scheduler.placement import model


class Offers:
    """Placement, Nova's filters and its weighers. Rows are those of a view."""

    def __init__(self, view: cloud_view.View) -> None:
        self._view, self._options = view, view.options
        self._candidates = candidates.Candidates(
            view.nodes, view.cloud.providers or ()
        )
        self._unsuited: dict[object, frozenset[int]] = {}

    def request(self, shape: state.Shape) -> placement_request.Request:
        """Return what Nova would ask of Placement."""
        return placement_request.of(
            shape, self._options, self._candidates.pins
        )

    def refusals(
        self, project: str, shape: state.Shape, room: bool = True
    ) -> dict[int, str]:
        """Return why each row that would not be offered would not.

        :param room: False takes each node itself to have room.
        """
        view, request = self._view, self.request(shape)
        by_host = nova_filters.refusals(
            view.cloud.aggregates,
            set(view.hosts),
            self._options,
            project,
            shape,
            request,
        )
        return self._candidates.refusals(request, room) | {
            row: by_host[node.host]
            for row, node in enumerate(view.nodes if by_host else ())
            if node.host in by_host
        }

    def unsuited(self, server: state.Server) -> frozenset[int]:
        """Return the other rows that would not take it even with room."""
        if not server.shape:
            return frozenset()
        by_project = nova_filters.depend_on_project(self._options)
        key = server.shape, by_project and server.project
        if key not in self._unsuited:
            self._unsuited[key] = frozenset(
                self.refusals(server.project, server.shape, room=False)
            )
        rows = self._unsuited[key]
        # It may itself have the last of its own node's devices.
        own = self._view.rows.get((server.host, server.node))
        return rows - {own} if own in rows else rows

    def columns(self, project: str, rows: model.Indexes) -> dict[str, Any]:
        """Return the arguments for placement.Hosts that the APIs show."""
        found: dict[str, Any] = {
            name: column[rows] for name, column in self._columns.items()
        }
        if (
            self._failures.health(project)
            and (health := self.health(project)).any()
        ):
            found['health'] = health[rows]
        versions = self._versions[rows]
        weighed = self._options.version_multiplier is not None
        if weighed and (versions != versions[:1]).any():
            found['weigh'] = lambda some: self._weigh(rows[some])
        return found

    def health(self, project: str) -> model.Column:
        """Return what each node's failed builds mean to a project."""
        column = np.zeros(len(self._view.nodes), int)
        if known := self._failures.health(project):
            column[:] = [known.get(n.host, 0) for n in self._view.nodes]
        return column

    def _weigh(self, rows: model.Indexes) -> model.Amounts:
        """Weigh as Nova's HypervisorVersionWeigher does."""
        versions = self._versions[rows]
        if not len(rows) or versions.min() == versions.max():
            return np.zeros(len(rows))
        parts = (versions - versions.min()) / np.ptp(versions)
        return np.asarray(parts * self._multipliers[rows])

    @functools.cached_property
    def _columns(self) -> dict[str, model.Column]:
        """The columns that are the same for every project, unless all 0."""
        columns = {'builds': self._builds, 'devices': self._devices}
        return {name: each for name, each in columns.items() if each.any()}

    @functools.cached_property
    def _versions(self) -> model.Amounts:
        return np.array([node.version for node in self._view.nodes], float)

    @functools.cached_property
    def _multipliers(self) -> model.Amounts:
        default = self._options.version_multiplier or 0

        def of(host: str) -> float:
            values = (
                float(each.metadata[nova_options.VERSION_KEY])
                for each in self._view.aggregates[host]
                if nova_options.VERSION_KEY in each.metadata
            )
            try:
                return min(values, default=default)
            except ValueError:
                return default

        return np.array([of(node.host) for node in self._view.nodes])

    @functools.cached_property
    def _devices(self) -> model.Column:
        spared = self._options.spares_devices
        return np.array(
            [
                spared * len(each - model.PLAIN_CLASSES)
                for each in self._candidates.classes
            ],
            int,
        )

    @functools.cached_property
    def _builds(self) -> model.Column:
        view = self._view
        return np.array(
            [sum(s.status == 'BUILD' for s in view.on(n)) for n in view.nodes],
            int,
        )

    @functools.cached_property
    def _failures(self) -> failures.Failures:
        """Replay the failed builds after which a host has built nothing."""
        cloud = self._view.cloud
        known, counts = failures.Failures(), collections.Counter[str]()
        builds = [
            *(cloud.deleted_builds or ()),
            *(
                state.Build(server.created, host, server.project, failed=True)
                for server in (*cloud.servers, *(cloud.unplaced or ()))
                for host in server.failed_on or ()
                if server.created_since(cloud.taken - state.FAILURE_SECONDS)
            ),
        ]
        hosts = {each.host for each in builds}
        builds += (
            state.Build(each.created, each.host, each.project, failed=False)
            for each in cloud.servers
            if each.host in hosts and each.status not in ('BUILD', 'ERROR')
        )
        for each in sorted(builds, key=lambda b: (b.created, b.failed)):
            counts[each.host] = counts[each.host] + 1 if each.failed else 0
            known.draw(failures.Build(each.host, each.project))
            known.observe(counts)
        return known
