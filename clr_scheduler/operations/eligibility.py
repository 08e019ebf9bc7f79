"""Which nodes would take a request, as far as the APIs can tell."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import functools

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.labels import lattice
from clr_scheduler.labels import task_filters
from clr_scheduler.placement import model

#: For some rows, why each is out.
Reasons = dict[int, str]


@dataclasses.dataclass(frozen=True)
class Ask:
    project: str
    resources: Mapping[str, int]
    extra_specs: Mapping[str, str]
    hints: Sequence[tuple[str, str]] = ()
    zone: str | None = None
    #: The instance, if it exists already and is to move.
    server: state.Server | None = None

    @classmethod
    def to_move(cls, server: state.Server) -> 'Ask':
        return cls(
            server.project,
            server.resources,
            server.extra_specs,
            server.hints or (),
            server.zone,
            server,
        )


class Checks:
    """Each check gives the rows that it rules out."""

    def __init__(self, view: cloud_view.View) -> None:
        self._view = view
        self._classes = {name for n in view.nodes for name in n.resources}
        self._free: dict[str, model.Amounts] = {}

    def label_of(self, ask: Ask) -> lattice.Label:
        """Raises Refused if the request may go nowhere."""
        policy = self._view.policy
        return policy.instance_label(
            policy.project(ask.project), ask.extra_specs.items(), ask.hints
        )

    def service(self, zone: str | None) -> Reasons:
        reasons = {}
        for row, node in enumerate(self._view.nodes):
            if not node.works:
                problem = 'disabled' if node.up else 'down'
                reasons[row] = f'its compute service is {problem}'
            elif zone and node.zone not in map(str.strip, zone.split(',')):
                reasons[row] = 'it is in another zone'
        return reasons

    def labels(self, project: str, label: lattice.Label) -> Reasons:
        view = self._view
        return {
            row: reason
            for row, node in enumerate(view.nodes)
            if (reason := view.host_refusal(node.host, label, project))
        }

    def task_filters(
        self, ask: Ask, label: lattice.Label, rows: list[int], moving: bool
    ) -> task_filters.Result:
        """The result's rows are the view's own."""
        view = self._view
        (size,) = view.sizes([ask.resources])
        task = view.policy.task(ask.project, label, size, moving=moving)
        columns = view.columns(
            range(len(view.nodes)),
            [len(view.on(node)) for node in view.nodes],
            (
                placement.merge_cpus(view.capacity),
                placement.merge_cpus(view.used),
            ),
            view.untrusted + size * (not task.trusted),
        )
        return task_filters.apply(view.policy.filters, task, columns, rows)

    def short_of(self, resources: Mapping[str, int]) -> dict[str, model.Mask]:
        """For each class that can be counted, the nodes that lack room."""
        return {
            name: np.minimum(*self._room(name)) < amount
            for name, amount in resources.items()
            if not self.is_unseen(name)
        }

    def is_unseen(self, resource_class: str) -> bool:
        """Only nested or shared providers can have such a class."""
        return resource_class not in {
            *self._classes,
            'VCPU',
            'PCPU',
            'MEMORY_MB',
        }

    def take(self, row: int, resources: Mapping[str, int]) -> None:
        for name, amount in resources.items():
            self._room(name)[0, row] -= amount

    def _room(self, name: str) -> model.Amounts:
        """A row of what is free, and a row of the most for one instance."""
        if name not in self._free:
            # A node that was offered without disk of its own shares a pool.
            absent = [np.inf if name == 'DISK_GB' else 0] * 2
            self._free[name] = (
                np.array(
                    [
                        (each.capacity - each.used, each.max_unit)
                        if (each := node.resources.get(name))
                        else absent
                        for node in self._view.nodes
                    ],
                    dtype=float,
                )
                .reshape(-1, 2)
                .T
            )
        return self._free[name]

    def group_of(self, ask: Ask) -> state.Group | None:
        return self._groups.get(ask.server.id) if ask.server else None

    def members(self, ask: Ask) -> collections.Counter[str]:
        """How many other members of its server group each host has."""
        group = self.group_of(ask)
        return collections.Counter(
            self._host_of[each]
            for each in (group.members if group else ())
            if each in self._host_of and ask.server and each != ask.server.id
        )

    def company(self, ask: Ask) -> Reasons:
        """The instance's own host, and those that its server group forbids."""
        if ask.server is None:
            return {}
        group, members = self.group_of(ask), self.members(ask)
        reasons = {}
        if group and group.policy == placement.GroupPolicy.ANTI_AFFINITY:
            reasons = {
                row: 'it has a member of the anti-affinity group'
                for host, count in members.items()
                if count >= group.per_host
                for row in self._rows[host]
            }
        elif (
            members
            and group
            and group.policy == placement.GroupPolicy.AFFINITY
        ):
            reasons = {
                row: 'the rest of the affinity group is elsewhere'
                for row, node in enumerate(self._view.nodes)
                if node.host not in members
            }
        return reasons | dict.fromkeys(
            self._rows[ask.server.host], 'the instance is there now'
        )

    @functools.cached_property
    def _groups(self) -> dict[str, state.Group]:
        groups = self._view.cloud.groups
        return {member: each for each in groups for member in each.members}

    @functools.cached_property
    def _host_of(self) -> dict[str, str]:
        return {each.id: each.host for each in self._view.cloud.servers}

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, node in enumerate(self._view.nodes):
            rows[node.host].append(row)
        return rows
