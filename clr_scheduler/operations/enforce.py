"""Turn an audit into a plan of live migrations."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import enum

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.labels import lattice
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import model

CAN_MIGRATE = 'ACTIVE', 'PAUSED'
MIGRATING = 'migrating'
#: With so many shards, no two tenants are in one.
_SHARD_FOR_EACH = 2**50


class Action(enum.StrEnum):
    """What is to be done about a misplaced instance, or was done."""

    MOVE = 'move'
    #: A live migration is under way already.
    WAIT = 'wait'
    NOWHERE = 'nowhere'
    #: It can't be live-migrated, or may not need to be.
    LEAVE = 'leave'
    # The rest are what --apply makes of the first two.
    MOVED = 'moved'
    FAILED = 'failed'


@dataclasses.dataclass(frozen=True)
class Step:
    """One row of a plan."""

    finding: audit.Finding
    action: Action
    detail: str


def selection(
    view: cloud_view.View,
    servers: Sequence[str],
    projects: Sequence[str],
    hosts: Sequence[str],
) -> Callable[[state.Server], bool]:
    """Return a test for the instances that these names or IDs select.

    An empty list selects all.
    """
    everyone = view.cloud.servers
    owners = {s.project: view.project_name(s.project) for s in everyone}
    wanted = {
        field: {cloud_view.find(kind, each, names) for each in typed}
        for field, kind, typed, names in (
            ('id', 'server', servers, {s.id: s.name for s in everyone}),
            ('project', 'project', projects, view.cloud.projects | owners),
            ('host', 'hypervisor', hosts, {h: h for h in view.hosts}),
        )
        if typed
    }
    known = {
        each.id
        for each in everyone
        if all(getattr(each, field) in wanted[field] for field in wanted)
    }
    # By ID, so that one which has left a chosen host is still checked.
    return lambda server: not wanted or server.id in known


def notes(tenancy: cloud_tenancy.Tenancy) -> list[str]:
    """Return what a reader of a plan should know about the cloud's state."""
    found = [] if audit.sees_hints(tenancy.view.cloud) else [audit.NO_HINTS]
    if tenancy.settings.spill is placement.Spill.REFUSE:
        found += tenancy.notes()
        if tenancy.lacks_key:
            found.append(
                f'{cloud_tenancy.NO_KEY} So the plan counts on no host that '
                f'holds another tenant.'
            )
    return found


def plan(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    chosen: Callable[[state.Server], bool],
) -> list[Step]:
    """Decide what to do about each misplaced instance that is chosen."""
    planner = _Planner(tenancy, deployment)
    return [
        Step(finding, *planner.decide(finding))
        for finding in audit.all_findings(tenancy)
        if chosen(finding.server)
    ]


class _Planner:
    def __init__(
        self,
        tenancy: cloud_tenancy.Tenancy,
        deployment: cloud_deployment.Deployment,
    ) -> None:
        view = self._view = tenancy.view
        # A copy, since planned moves are added to it. Without the key, any
        # other tenant may be of another shard.
        self._tenancy = tenancy.with_shards(
            _SHARD_FOR_EACH if tenancy.lacks_key else tenancy.settings.shards
        )
        self._checks = eligibility.Checks(self._tenancy)
        self._placement_is_off = deployment.lacks(startup.FILTER)
        self._down = {node.host for node in view.nodes if not node.up}
        self._known: dict[object, model.Mask] = {}

    def decide(self, finding: audit.Finding) -> tuple[Action, str]:
        server = finding.server
        if finding.kind is audit.Kind.UNDETERMINED:
            return Action.LEAVE, f'it may be in order: {finding.reason}.'
        if server.status == 'SOFT_DELETED':
            return Action.LEAVE, 'it is deleted, and waits to be reclaimed.'
        if server.task == MIGRATING and server.host not in self._down:
            return Action.WAIT, 'it is being migrated already'
        if finding.kind is audit.Kind.DEDICATED and self._placement_is_off:
            return Action.LEAVE, (
                f'{startup.FILTER} is off, so it could land beside others '
                f'again. Turn that on.'
            )
        query = eligibility.Query.to_move(server)
        try:
            label = self._checks.label_of(query)
        except exception.Refused:
            return Action.NOWHERE, (
                'no host may take it. Correct the policy, or ask its owner to '
                'remove it.'
            )
        if (
            finding.kind is audit.Kind.CLEARANCE
            and not self._view.host_refusal(server.host, label, server.project)
        ):
            return Action.NOWHERE, (
                'no move would help. Clear its project in the policy, or ask '
                'its owner to remove it.'
            )
        allowed = self._allowed(query, label).copy()
        if not allowed.any():
            return Action.NOWHERE, 'no working host may take it. Label one.'
        allowed[list(self._checks.group_and_source(query))] = False
        if not allowed.any():
            return Action.NOWHERE, (
                'its server group, or its being there now, rules out every '
                'host that may take it. Add a host, or move the group by hand.'
            )
        for short in self._checks.short_of(server.resources).values():
            allowed &= ~short
        if not allowed.any():
            return (
                Action.NOWHERE,
                'the hosts that may take it are full. Add one.',
            )
        rows = np.flatnonzero(allowed)
        ranking = self._checks.rank(query, rows)
        if not len(ranking.rows):
            reasons = ', or '.join(ranking.forbidden)
            return Action.NOWHERE, (
                f'every host with room is forbidden: {reasons}. Add a host, '
                f'or empty one.'
            )
        if obstacle := self._obstacle(server):
            return Action.LEAVE, obstacle
        # Only a count of the room: the scheduler will choose.
        self._checks.take(int(rows[ranking.order.rows[0]]), query)
        return Action.MOVE, f'hosts that may take it: {len(ranking.rows)}'

    def _obstacle(self, server: state.Server) -> str | None:
        if server.host in self._down:
            return 'its host is down. Start that, or evacuate it.'
        if server.task:
            return f'it is busy with {server.task}. Run this again later.'
        if server.status not in CAN_MIGRATE:
            return (
                f'it is {server.status}, so only a cold move would do: '
                f'openstack server migrate {server.id}'
            )
        return None

    def _allowed(
        self, query: eligibility.Query, label: lattice.Label
    ) -> model.Mask:
        """Return the working nodes that labels and task filters leave."""
        key = query.project, label, query.zone, *query.resources.items()
        if key not in self._known:
            allowed = self._known[key] = np.zeros(len(self._view.nodes), bool)
            allowed[list(self._checks.admit(query, label).scores)] = True
            allowed[list(self._checks.service(query.zone))] = False
        return self._known[key]
