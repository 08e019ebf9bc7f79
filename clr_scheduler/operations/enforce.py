"""Turn an audit into a plan of live migrations."""

from collections.abc import Callable
from collections.abc import Iterable
import dataclasses
import enum
import functools

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.operations import audit
from clr_scheduler.operations import eligibility
from clr_scheduler.placement import model

CAN_MIGRATE = 'ACTIVE', 'PAUSED'
MIGRATING = 'migrating'


class Action(enum.StrEnum):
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
    finding: audit.Finding
    action: Action
    detail: str


def plan(
    view: cloud_view.View, chosen: Callable[[state.Server], bool]
) -> list[Step]:
    planner = _Planner(view)
    return [
        Step(finding, *planner.decide(finding))
        for finding in audit.findings(view)
        if chosen(finding.server)
    ]


class _Planner:
    def __init__(self, view: cloud_view.View) -> None:
        self._view, self._checks = view, eligibility.Checks(view)
        self._down = {node.host for node in view.nodes if not node.up}
        self._allowed = functools.cache(self._find_allowed)

    def decide(self, finding: audit.Finding) -> tuple[Action, str]:
        server = finding.server
        if finding.kind is audit.Kind.UNDETERMINED:
            return Action.LEAVE, f'it may be in order: {finding.reason}.'
        if server.status == 'SOFT_DELETED':
            return Action.LEAVE, 'it is deleted, and waits to be reclaimed.'
        if server.task == MIGRATING and server.host not in self._down:
            return Action.WAIT, 'it is being migrated already'
        ask = eligibility.Ask.to_move(server)
        try:
            self._checks.label_of(ask)
        except exception.Refused:
            return Action.NOWHERE, (
                'no host may take it. Clear its project in the policy, or ask '
                'its owner to remove it.'
            )
        allowed = self._allowed(
            ask.project,
            tuple(ask.resources.items()),
            tuple(ask.extra_specs.items()),
            tuple(ask.hints),
            ask.zone,
        ).copy()
        if not allowed.any():
            return Action.NOWHERE, 'no working host may take it. Label one.'
        allowed[list(self._checks.company(ask))] = False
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
        if obstacle := self._obstacle(server):
            return Action.LEAVE, obstacle
        # Only a count of the room: the scheduler will choose.
        self._checks.take(int(allowed.argmax()), server.resources)
        return Action.MOVE, f'hosts that may take it: {allowed.sum()}'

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

    def _find_allowed(
        self,
        project: str,
        resources: Iterable[tuple[str, int]],
        extra_specs: Iterable[tuple[str, str]],
        hints: tuple[tuple[str, str], ...],
        zone: str | None,
    ) -> model.Mask:
        ask = eligibility.Ask(
            project, dict(resources), dict(extra_specs), hints
        )
        label = self._checks.label_of(ask)
        out = self._checks.service(zone) | self._checks.labels(project, label)
        rows = [row for row in range(len(self._view.nodes)) if row not in out]
        rows = list(self._checks.task_filters(ask, label, rows, True).scores)
        allowed = np.zeros(len(self._view.nodes), dtype=bool)
        allowed[rows] = True
        return allowed
