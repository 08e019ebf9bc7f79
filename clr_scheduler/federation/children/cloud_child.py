"""A child that is a cloud."""

import base64
from collections.abc import Callable
from collections.abc import Collection
import functools
import math

from oslo_log import log

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import catalog
from clr_scheduler.federation.children import cloud_offer
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice

LOG = log.getLogger(__name__)


class CloudChild(base.Child):
    """Runs tasks as Nova servers, in the projects that are lent to peers."""

    def __init__(
        self,
        cloud: config.Cloud,
        settings: config.Settings,
        way: str,
        clock: base.Clock,
    ) -> None:
        """``way`` identifies this gateway in the cloud's receipts."""
        super().__init__(cloud.name, settings, clock)
        self._cloud, self._way = cloud, way
        self._connect: Callable[[str], cloud_api.Api] = functools.cache(
            cloud_api.connect
        )
        self._offer: cloud_offer.CloudOffer | None = None
        self._due = -math.inf

    @property
    def _admin(self) -> cloud_api.Api:
        return self._connect(self._cloud.entry)

    def _refresh(self) -> float:
        if self._is_due(self._due):
            found = catalog.read(self._cloud, self._settings, self._connect)
            self._offer = cloud_offer.CloudOffer(
                self._cloud, self._settings, found, self._way
            )
            for fault in set(self._offer.faults) - set(self.faults):
                LOG.warning('Child %s: %s', self.name, text.printable(fault))
            self._heard, self.faults = self._clock(), self._offer.faults
            self._due = self._heard + self._settings.refresh_seconds
        return self._due - self._clock()

    def advert(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        if self._offer and self.fresh:
            return self._offer.advert(peer, clearance, skip)
        if not self.refreshed:
            raise messages.NotReady()
        return None

    def full_advert(self, peer: config.Peer) -> messages.Advert:
        assert self._offer
        return messages.Advert(self._offer.full_vector(peer))

    def size_for(self, task: records.Task) -> messages.Size:
        assert self._offer
        return self._offer.boot_spec(task).size

    def projects(self, peer: config.Peer) -> list[str]:
        lent = self._offer.projects if self._offer else {}
        return [lent[e] for e in peer.clouds[self.name].projects if e in lent]

    def _tenant(self, project: str) -> cloud_api.Api | None:
        lent = self._offer.projects if self._offer else {}
        return next(
            (self._connect(e) for e in lent if lent[e] == project), None
        )

    def launch(self, attempt: records.Attempt, task: records.Task) -> str:
        if not (self._offer and self.fresh):
            raise base.Busy('the cloud has not been heard from')
        if not (tenant := self._tenant(attempt.project)):
            raise base.Declined('the project is no longer lent')
        spec, submission = self._offer.boot_spec(task), task.submission
        network = self._cloud.network
        server: cloud_api.Json = {
            'name': attempt.name,
            'flavorRef': spec.flavor,
            'imageRef': spec.image,
            'networks': [{'uuid': network}] if network else 'none',
        }
        if submission.user_data:
            server['user_data'] = base64.b64encode(
                submission.user_data
            ).decode()
            # Without a network, a guest can't reach the metadata service.
            server['config_drive'] = not network
        if self._cloud.zone:
            server['availability_zone'] = self._cloud.zone
        hints = {keys.LEVEL: submission.level}
        if submission.compartments:
            hints[keys.COMPARTMENTS] = ','.join(submission.compartments)
        body = {'server': server, 'os:scheduler_hints': hints}
        try:
            made = tenant.compute('servers', body)
        except cloud_api.ApiError as error:
            base.raise_if_refused(error, error.status)
            raise
        return str(made['server']['id'])

    def list_instances(self) -> dict[str, base.Observation]:
        # If the entry is not an admin, every instance would seem to be gone.
        if not (self._offer and self.reachable):
            raise exception.ClrError('It is left alone until it can be read.')
        # Any tenant can use any name, so only lent projects count.
        ours = set(self._offer.projects.values())
        return {
            each['name']: _observation(each)
            for each in self._admin.listing(
                'servers/detail',
                'servers',
                all_tenants=1,
                name=records.NAME_PATTERN,
            )
            if each['tenant_id'] in ours
        }

    def find(self, attempt: records.Attempt) -> base.Observation | None:
        assert attempt.remote
        if server := instances.find(self._admin, attempt.remote):
            gone = server['status'] in ('DELETED', 'SOFT_DELETED')
            return None if gone else _observation(server)
        # A mistake in the file may point the admin entry at another cloud,
        # so the instance's own project must confirm that it is gone.
        if tenant := self._tenant(attempt.project):
            if not tenant.compute('servers', name=attempt.name)['servers']:
                return None
        elif attempt.step == records.Step.ABANDONED:
            return None
        raise exception.ClrError(
            f'{self._cloud.entry} does not show instance {attempt.remote} of '
            f'project {attempt.project}. Are both in the same cloud?'
        )

    def remove(self, remote: str) -> None:
        try:
            self._admin.compute(f'servers/{remote}', method='DELETE')
        except cloud_api.ApiError as error:
            if error.status != 404:
                raise

    def placement_fault(self, remote: str, task: records.Task) -> str | None:
        """Check that the instance's host is labelled for the task.

        This catches a scheduler that ignores labels.
        """
        label = task.submission.label(self._settings.levels)
        if label == lattice.Label():
            return None
        server = instances.find(self._admin, remote)
        host = server['OS-EXT-SRV-ATTR:host'] if server else None
        reading = cloud_offer.read_host_label(
            self._admin, host, self._settings.levels
        )
        if cloud_offer.protects(reading, label):
            return None
        return (
            f'Nova put it on {host}, which is not labelled for it. Is '
            f'SecurityLabelFilter on?'
        )


def _observation(server: cloud_api.Json) -> base.Observation:
    if server['OS-EXT-STS:task_state'] == 'deleting':
        return base.Observation(
            server['id'], base.Phase.LEAVING, reason='it was deleted'
        )
    phase = {'BUILD': base.Phase.BUILDING, 'ERROR': base.Phase.FAILED}.get(
        server['status'], base.Phase.RUNNING
    )
    fault = server.get('fault', {}).get('message', 'it is in ERROR')
    return base.Observation(server['id'], phase, reason=f'Nova says: {fault}')
