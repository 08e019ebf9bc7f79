"""The steps of a plan of live migrations, for enforce and rebalance."""

import collections
import dataclasses
import enum

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view

CAN_MIGRATE = 'ACTIVE', 'PAUSED'
MIGRATING = 'migrating'
_ACCELERATOR = 'accel:device_profile'
#: The states in which Nova refuses a cold move too, and the way out of each.
_NO_MOVE = {
    'ERROR': 'reboot --hard',
    'RESCUE': 'unrescue',
    'SHELVED': 'shelve --offload',
    'SUSPENDED': 'resume',
}


class Action(enum.StrEnum):
    """What is to be done about an instance, or was done."""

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

    server: state.Server
    action: Action
    detail: str
    #: The host to name. With None, the scheduler chooses.
    to: str | None = None
    #: It starts only when the earlier moves off these hosts have ended.
    after: frozenset[str] = frozenset()


@dataclasses.dataclass
class History:
    """What a run has tried so far, for the plans that follow."""

    #: The last result for each instance that is not to be tried again.
    settled: dict[str, Step] = dataclasses.field(default_factory=dict)
    #: The named hosts that each instance failed to reach.
    refused: dict[str, set[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(set)
    )
    #: Hosts that keep failing to take instances.
    bad_hosts: set[str] = dataclasses.field(default_factory=set)
    #: Hosts that keep failing to send them.
    bad_sources: set[str] = dataclasses.field(default_factory=set)

    def obstacle(self, server: state.Server) -> Step | None:
        """Return why an instance is not to be tried in this run, if so."""
        if tried := self.settled.get(server.id):
            why = (
                'it has moved once in this run.'
                if tried.action is Action.MOVED
                else f'its move failed: {tried.detail}'
            )
        elif server.host in self.bad_sources:
            why = "moves off its host keep failing. See that host's log."
        else:
            return None
        return Step(server, Action.LEAVE, why)


def obstacle(view: cloud_view.View, server: state.Server) -> Step | None:
    """Return what keeps an instance from being live-migrated now, if any."""
    action = Action.LEAVE
    if server.status == 'SOFT_DELETED':
        why = 'it is deleted, and waits to be reclaimed.'
    elif server.host in view.down:
        why = 'its host is down. Start that, or evacuate it.'
    elif server.task == MIGRATING:
        action, why = Action.WAIT, 'it is being migrated already'
    elif server.task:
        why = f'it is busy with {server.task}. Run this again later.'
    elif server.status == 'VERIFY_RESIZE':
        why = 'its resize holds two hosts. Confirm or revert that.'
    elif server.status in _NO_MOVE:
        why = (
            f'it is {server.status}, so Nova does not migrate it. First: '
            f'openstack server {_NO_MOVE[server.status]} {server.id}'
        )
    elif server.status not in (*CAN_MIGRATE, 'SHUTOFF'):
        why = f'it is {server.status}. Run this again later.'
    elif server.status == 'SHUTOFF' or server.tied_by:
        why = _cold_move(server)
    else:
        return None
    return Step(server, action, why)


def _cold_move(server: state.Server) -> str:
    """Tell how to move an instance that can't move while it runs."""
    cause = (
        f'its flavor has {server.tied_by}'
        if server.tied_by
        else f'it is {server.status}'
    )
    specs = dict(server.shape.specs if server.shape else ())
    if server.tied_by == _ACCELERATOR or specs.get(_ACCELERATOR):
        return (
            f'its flavor has {_ACCELERATOR}, so Nova does not migrate it. Run '
            f'this, and then unshelve it: openstack server shelve {server.id}'
        )
    first = f'openstack server unpause {server.id} && '
    return (
        f'{cause}, so only a cold move would do: '
        f'{first if server.status == "PAUSED" else ""}'
        f'openstack server migrate {server.id}'
    )
