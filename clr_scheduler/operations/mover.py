"""Carry out a plan of live migrations.

Nothing is stored. A run that is killed leaves its moves to Nova, and the next
one finds them under way or done.
"""

from collections.abc import Callable
import dataclasses
import time

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.operations import audit
from clr_scheduler.operations import enforce
from clr_scheduler.operations import tenancy as cloud_tenancy

POLL_SECONDS = 1

_HOST = 'OS-EXT-SRV-ATTR:host'
_TASK = 'OS-EXT-STS:task_state'


@dataclasses.dataclass
class Mover:
    """Live-migrates misplaced instances, a few at a time."""

    api: cloud_api.Api
    deployment: cloud_deployment.Deployment
    #: Reads the cloud afresh.
    look: Callable[[], cloud_tenancy.Tenancy]
    chosen: Callable[[state.Server], bool]
    most_in_flight: int
    timeout_s: float
    #: Is told of each move as it starts and ends.
    tell: Callable[[enforce.Step], object]

    def __post_init__(self) -> None:
        self._ended: dict[str, enforce.Step] = {}
        #: Why no more moves are started.
        self.halted: str | None = None

    def run(self, tenancy: cloud_tenancy.Tenancy) -> list[enforce.Step]:
        """Make the moves for this state, and return what became of each.

        It then looks again, since a move can make room for another.
        """
        while True:
            steps = {
                step.finding.server.id: step
                for step in enforce.plan(
                    tenancy, self.deployment, self._counts
                )
            }
            todo = [
                step
                for action in (enforce.Action.WAIT, enforce.Action.MOVE)
                for uuid, step in steps.items()
                if step.action is action and uuid not in self._ended
            ]
            if self.halted or not todo:
                break
            self._move_all(tenancy.view, todo)
            tenancy = self.look()
        for uuid, step in self._ended.items():
            if uuid in steps and step.action is enforce.Action.MOVED:
                reason = steps[uuid].finding.reason
                self._end(
                    step, enforce.Action.FAILED, f'{step.detail}: {reason}'
                )
        return list((steps | self._ended).values())

    def _counts(self, server: state.Server) -> bool:
        """Return whether it is chosen, or takes up a place by moving."""
        return self.chosen(server) or server.task == enforce.MIGRATING

    def _move_all(
        self, view: cloud_view.View, todo: list[enforce.Step]
    ) -> None:
        flying: list[tuple[enforce.Step, float]] = []
        while flying or (todo and not self.halted):
            while (
                todo
                and not self.halted
                and (
                    len(flying) < self.most_in_flight
                    or todo[0].action is enforce.Action.WAIT
                )
            ):
                step = todo.pop(0)
                if self._start(step):
                    flying.append((step, time.monotonic() + self.timeout_s))
            time.sleep(POLL_SECONDS)
            flying = [each for each in flying if not self._landed(view, *each)]

    def _start(self, step: enforce.Step) -> bool:
        server = step.finding.server
        # The audit may be minutes old by now.
        now = survey.find_server(self.api, server.id)
        if (
            now
            and now[_HOST] == server.host
            and now[_TASK] != enforce.MIGRATING
        ):
            body = {'host': None, 'block_migration': 'auto'}
            try:
                self.api.compute(
                    f'servers/{server.id}/action', {'os-migrateLive': body}
                )
            except cloud_api.ApiError as error:
                if error.status not in (400, 404, 409):
                    raise
                self._end(step, enforce.Action.FAILED, str(error))
                return False
        self.tell(step)
        return True

    def _landed(
        self, view: cloud_view.View, step: enforce.Step, deadline: float
    ) -> bool:
        server = step.finding.server
        now = survey.find_server(self.api, server.id)
        if now and now[_TASK] == enforce.MIGRATING:
            if time.monotonic() < deadline:
                return False
            self._halt(step, f'it is still moving after {self.timeout_s:g} s')
        elif now is None or not now[_HOST]:
            self._end(step, enforce.Action.MOVED, 'it was deleted or shelved')
        elif now['status'] == 'ERROR':
            self._halt(step, f'it went into ERROR: {self._cause(server)}')
        elif now[_HOST] == server.host:
            self._end(step, enforce.Action.FAILED, self._cause(server))
        elif _breaks_label(view, server, now[_HOST]):
            self._halt(
                step,
                f'the scheduler sent it to {now[_HOST]}, which its label '
                f"forbids too. Check that this is the scheduler's policy",
            )
        else:
            self._end(step, enforce.Action.MOVED, f'now on {now[_HOST]}')
        return True

    def _cause(self, server: state.Server) -> str:
        path = f'servers/{server.id}/os-instance-actions'
        for action in self.api.compute(path)['instanceActions']:
            if action['action'] == 'live-migration':
                shown = self.api.compute(f'{path}/{action["request_id"]}')
                for event in shown['instanceAction'].get('events', ()):
                    if event['result'] == 'Error' and event.get('details'):
                        return str(event['details'])
                break
        return "Nova left it where it was. See the compute service's log."

    def _halt(self, step: enforce.Step, why: str) -> None:
        self.halted = (
            f'No more moves were started. {step.finding.server.id}: {why}.'
        )
        self._end(step, enforce.Action.FAILED, why)

    def _end(
        self, step: enforce.Step, action: enforce.Action, detail: str
    ) -> None:
        ended = enforce.Step(step.finding, action, detail)
        self._ended[step.finding.server.id] = ended
        self.tell(ended)


def _breaks_label(
    view: cloud_view.View, server: state.Server, host: str
) -> bool:
    there = msgspec.structs.replace(server, host=host)
    alone = msgspec.structs.replace(view.cloud, nodes=[], servers=[there])
    return any(
        each.kind is audit.Kind.LABEL
        for each in audit.findings(cloud_view.View(alone, view.policy))
    )
