"""Find out whether a cloud's scheduler enforces labels.

No API tells, so the probe asks for an instance at a level that cannot exist.
SecurityLabelFilter refuses that. A scheduler without it builds the instance.
"""

import math
import time

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import servers
from clr_scheduler.labels import keys

NAME = 'clr-gateway-probe'
#: For so long after a probe is refused, launches like it need no other.
VALID_SECONDS = 60
#: A probe that is built boots a guest, so it is not repeated sooner.
RETRY_SECONDS = 300
_TIMEOUT_SECONDS = 120
_NO_SUCH_LEVEL = f'({NAME})'

NOT_ENFORCED = (
    'Hosts have labels, but the scheduler does not enforce them. Put '
    'SecurityLabelFilter in enabled_filters with label_mode = enforce, and '
    'restart it. "clr doctor" checks that.'
)


class InvalidLaunch(exception.ClrError):
    """Nova does not take this flavor with this image, so nothing was shown."""


class LabelProbe:
    """Probes one cloud, and remembers the recent outcomes."""

    def __init__(self, zone: str | None, clock: base.Clock) -> None:
        self._zone, self._clock = zone, clock
        self._refused: dict[tuple[str, str], float] = {}
        self._built = -math.inf

    @property
    def passed(self) -> bool:
        """Whether a probe has been refused, and none built since."""
        return bool(self._refused)

    def verify(self, admin: cloud_api.Api, flavor: str, image: str) -> None:
        """Raise ClrError, unless labels are enforced on such a launch.

        A refusal for want of room looks the same, so it vouches only for its
        own flavor and image, and not for long.
        """
        now = self._clock()
        if now - self._built < RETRY_SECONDS:
            raise exception.ClrError(NOT_ENFORCED)
        if now - self._refused.get((flavor, image), -math.inf) < VALID_SECONDS:
            return
        try:
            refused = self._is_refused(admin, flavor, image)
        except exception.ClrError as error:
            invalid = getattr(error, 'status', None) == 400
            raise (InvalidLaunch if invalid else exception.ClrError)(
                f'Cannot tell whether labels are enforced, which takes a test '
                f"launch in the admin's project: {error}"
            ) from None
        if not refused:
            self._refused, self._built = {}, self._clock()
            raise exception.ClrError(NOT_ENFORCED)
        self._refused[flavor, image] = self._clock()

    def _is_refused(
        self, admin: cloud_api.Api, flavor: str, image: str
    ) -> bool:
        _remove_leftovers(admin)
        body = {
            'server': servers.request(NAME, flavor, image, None, self._zone),
            'os:scheduler_hints': {keys.LEVEL: _NO_SUCH_LEVEL},
        }
        uuid = admin.compute('servers', body)['server']['id']
        try:
            # To delete it in mid-build would count against its host.
            for _ in polling.polls(_TIMEOUT_SECONDS):
                server = admin.compute(f'servers/{uuid}')['server']
                if server['status'] != 'BUILD':
                    break
        finally:
            servers.delete(admin, uuid)
        if server.get(servers.HOST):
            return False
        fault = server.get('fault', {}).get('message', 'It took too long.')
        if not fault.startswith(state.NO_VALID_HOST):
            raise exception.ClrError(fault)
        return True


def _remove_leftovers(admin: cloud_api.Api) -> None:
    """Delete the probes of gateways that were killed."""
    found = admin.compute('servers/detail', name=f'^{NAME}$')['servers']
    for each in found:
        if time.time() - state.seconds(each['created']) > 2 * _TIMEOUT_SECONDS:
            servers.delete(admin, each['id'])
