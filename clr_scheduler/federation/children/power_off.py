"""Tell a guest's own power-off from the other reasons why it may be off.

Nova records the same stop, with no project, for any guest that it finds to be
off. So the other causes are ruled out one by one. A hypervisor process that
was killed on a working host leaves no sign, and passes for a power-off.
"""

from collections.abc import Sequence
import datetime
import re
import time

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.federation.children import servers

#: The instance actions after which a guest may run, on the host that it is on.
_STARTS = frozenset(
    {
        'confirmResize',
        'create',
        'evacuate',
        'live-migration',
        'migrate',
        'reboot',
        'rebuild',
        'resize',
        'restore',
        'resume',
        'revertResize',
        'start',
        'unpause',
        'unrescue',
        'unshelve',
    }
)
_HALTS = frozenset(
    {'pause', 'rescue', 'shelve', 'stop', 'suspend', 'trigger_crash_dump'}
)
#: The last that asks the host itself. Later ones may give a stored answer.
_UPTIME_VERSION = 87
_UPTIME = re.compile(r'up +(?:(\d+) days?, +)?(?:(\d+):(\d+)|(\d+) min)')


def other_cause(admin: cloud_api.Api, server: cloud_api.Json) -> str | None:
    """Return why a SHUTOFF server may not have powered itself off, or None."""
    path = f'servers/{server["id"]}/os-instance-actions'
    newest_first = [
        each
        for each in admin.compute(path)['instanceActions']
        if each['action'] in _STARTS | _HALTS
    ]
    if cause := _cause_in_actions(newest_first):
        return cause
    if server.get('host_status') != 'UP':
        return 'its host is disabled, or Nova hides its status'
    if (uptime := _uptime(admin, server)) is None:
        return 'its host does not tell whether it has restarted'
    started = datetime.datetime.fromisoformat(newest_first[1]['start_time'])
    if time.time() - uptime > started.replace(tzinfo=datetime.UTC).timestamp():
        return 'its host has restarted'
    return None


def _cause_in_actions(newest_first: Sequence[cloud_api.Json]) -> str | None:
    """Return a cause, unless Nova found the guest off after a good start."""
    if len(newest_first) < 2:
        return 'Nova has no record of how it stopped'
    last, before = newest_first[:2]
    if last['action'] != 'stop' or last['project_id'] or last['user_id']:
        return f'Nova was asked for "{last["action"]}"'
    # An action has a message only if it failed.
    if before['message']:
        return f'it went off after a failed "{before["action"]}"'
    if before['action'] not in _STARTS:
        return f'it went off after "{before["action"]}"'
    return None


def _uptime(admin: cloud_api.Api, server: cloud_api.Json) -> int | None:
    """Return for how many seconds, at least, a server's host has been up."""
    node = server[servers.NODE]
    found = admin.compute('os-hypervisors', hypervisor_hostname_pattern=node)
    ids = [
        each['id']
        for each in found['hypervisors']
        if each['hypervisor_hostname'] == node
    ]
    if len(ids) != 1:
        return None
    version = min(admin.compute_version, _UPTIME_VERSION)
    try:
        told = admin.compute(
            f'os-hypervisors/{ids[0]}/uptime', version=version
        )
    except cloud_api.ApiError as error:
        if error.status in (403, 501):
            return None
        raise
    return uptime_seconds(told['hypervisor']['uptime'] or '')


def uptime_seconds(line: str) -> int | None:
    """Read the output of the command ``uptime``, which drops the seconds."""
    if not (match := _UPTIME.search(line)):
        return None
    days, hours, minutes, only_minutes = map(int, match.groups('0'))
    return ((days * 24 + hours) * 60 + minutes + only_minutes) * 60
