"""A child that is a cloud."""

import base64
from collections.abc import Callable
from collections.abc import Collection
import functools
import math

from oslo_log import log

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import catalog
from clr_scheduler.federation import child
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import stock
from clr_scheduler.federation import store
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice

LOG = log.getLogger(__name__)


class CloudChild(child.Child):
    def __init__(
        self,
        cloud: all_settings.Cloud,
        settings: all_settings.Settings,
        way: str,
        clock: child.Clock,
    ) -> None:
        """``way`` is this gateway's name for the way to the cloud."""
        super().__init__(cloud.name, settings, clock)
        self._cloud, self._way = cloud, way
        self._connect: Callable[[str], cloud_api.Api] = functools.cache(
            cloud_api.connect
        )
        self._stock: stock.Stock | None = None
        self._due = -math.inf

    @property
    def _admin(self) -> cloud_api.Api:
        return self._connect(self._cloud.entry)

    def _refresh(self) -> float:
        if self._is_due(self._due):
            found = catalog.read(self._cloud, self._settings, self._connect)
            self._stock = stock.Stock(
                self._cloud, self._settings, found, self._way
            )
            for fault in set(self._stock.faults) - set(self.faults):
                LOG.warning('Child %s: %s', self.name, text.printable(fault))
            self._heard, self.faults = self._clock(), self._stock.faults
            self._due = self._heard + self._settings.refresh_seconds
        return self._due - self._clock()

    def advert(
        self,
        peer: all_settings.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        if self._stock and self.fresh:
            return self._stock.advert(peer, clearance, skip)
        if not self.asked:
            raise messages.NotReady()
        return None

    def outlook(self, peer: all_settings.Peer) -> messages.Advert:
        assert self._stock
        return messages.Advert(self._stock.unhidden(peer))

    def quote(self, task: store.Task) -> messages.Size:
        assert self._stock
        return self._stock.choose(task).size

    def projects(self, peer: all_settings.Peer) -> list[str]:
        lent = self._stock.projects if self._stock else {}
        return [lent[e] for e in peer.clouds[self.name].projects if e in lent]

    def _tenant(self, project: str) -> cloud_api.Api | None:
        lent = self._stock.projects if self._stock else {}
        return next(
            (self._connect(e) for e in lent if lent[e] == project), None
        )

    def launch(self, attempt: store.Attempt, task: store.Task) -> str:
        if not (self._stock and self.fresh):
            raise child.Busy('the cloud has not been heard from')
        if not (tenant := self._tenant(attempt.project)):
            raise child.Declined('the project is no longer lent')
        choice, request = self._stock.choose(task), task.request
        network = self._cloud.network
        server: cloud_api.Json = {
            'name': attempt.name,
            'flavorRef': choice.flavor,
            'imageRef': choice.image,
            'networks': [{'uuid': network}] if network else 'none',
        }
        if request.user_data:
            server['user_data'] = base64.b64encode(request.user_data).decode()
            # Without a network, a guest can't reach the metadata service.
            server['config_drive'] = not network
        if self._cloud.zone:
            server['availability_zone'] = self._cloud.zone
        hints = {keys.LEVEL: request.level}
        if request.compartments:
            hints[keys.COMPARTMENTS] = ','.join(request.compartments)
        body = {'server': server, 'os:scheduler_hints': hints}
        try:
            made = tenant.compute('servers', body)
        except cloud_api.ApiError as error:
            child.raise_if_refused(error, error.status)
            raise
        return str(made['server']['id'])

    def look(self) -> dict[str, child.Sighting]:
        # To one who is no admin, every instance would seem to be gone.
        if not (self._stock and self.answers):
            raise exception.ClrError('It is left alone until it can be read.')
        # Any tenant can give a server any name.
        ours = set(self._stock.projects.values())
        return {
            each['name']: _sighting(each)
            for each in self._admin.listing(
                'servers/detail', 'servers', all_tenants=1, name=store.NAMES
            )
            if each['tenant_id'] in ours
        }

    def find(self, attempt: store.Attempt) -> child.Sighting | None:
        assert attempt.remote
        if server := survey.find_server(self._admin, attempt.remote):
            gone = server['status'] in ('DELETED', 'SOFT_DELETED')
            return None if gone else _sighting(server)
        # After a slip in the file, this may be another cloud.
        if tenant := self._tenant(attempt.project):
            if not tenant.compute('servers', name=attempt.name)['servers']:
                return None
        elif attempt.step == store.Step.ABANDONED:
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

    def objection(self, remote: str, task: store.Task) -> str | None:
        """Catches a scheduler that does not heed labels."""
        label = task.request.label(self._settings.levels)
        if label == lattice.Label():
            return None
        server = survey.find_server(self._admin, remote)
        host = server['OS-EXT-SRV-ATTR:host'] if server else None
        reading = stock.label_now(self._admin, host, self._settings.levels)
        if stock.protects(reading, label):
            return None
        return (
            f'Nova put it on {host}, which is not labelled for it. Is '
            f'SecurityLabelFilter on?'
        )


def _sighting(server: cloud_api.Json) -> child.Sighting:
    if server['OS-EXT-STS:task_state'] == 'deleting':
        return child.Sighting(
            server['id'], child.Phase.LEAVING, reason='it was deleted'
        )
    phase = {'BUILD': child.Phase.BUILDING, 'ERROR': child.Phase.FAILED}.get(
        server['status'], child.Phase.RUNNING
    )
    fault = server.get('fault', {}).get('message', 'it is in ERROR')
    return child.Sighting(server['id'], phase, reason=f'Nova says: {fault}')
