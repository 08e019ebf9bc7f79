"""A child that is a cloud."""

import base64
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterator
import contextlib
import functools
import math
import threading

from oslo_log import log

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.children import catalog
from clr_scheduler.federation.children import cloud_offer
from clr_scheduler.federation.children import enforcement
from clr_scheduler.federation.children import omission
from clr_scheduler.federation.children import power_off
from clr_scheduler.federation.children import servers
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
        blur: blurring.Blur,
        closures: enforcement.Closures,
    ) -> None:
        """``way`` identifies this gateway in the cloud's receipts."""
        super().__init__(cloud.name, settings, clock)
        self._cloud, self._way, self._blur = cloud, way, blur
        self._connect: Callable[[str], omission.Api] = functools.cache(
            lambda entry: omission.Api(cloud_api.connection(entry))
        )
        self._issuer = receipts.Issuer(way.encode())
        self._enforcer = enforcement.Enforcer(
            cloud, settings, self._issuer, lambda: self._admin, clock, closures
        )
        self._offer: cloud_offer.CloudOffer | None = None
        self._due = -math.inf
        self._changing_flavors = threading.Lock()
        self._old_traits = omission.OldTraits(self._issuer)

    @property
    def _admin(self) -> omission.Api:
        return self._connect(self._cloud.entry)

    def _refresh(self) -> float:
        if self._is_due(self._due):
            found = catalog.read(self._cloud, self._settings, self._connect)
            nodes = hosts.summarize(found.state, self._settings.levels)
            with self._changing_flavors:
                found = self._enforcer.apply(found, nodes)
                self._offer = offer = cloud_offer.CloudOffer(
                    self._cloud,
                    self._settings,
                    found,
                    nodes,
                    self._way,
                    self._blur,
                )
            faults = [*offer.faults, *self._misplaced_instances(offer)]
            for fault in set(faults) - set(self.faults):
                LOG.warning('Child %s: %s', self.name, text.printable(fault))
            self._heard, self.faults = self._clock(), faults
            self._due = self._heard + self._settings.refresh_seconds
        return self._due - self._clock()

    def tidy(self) -> None:
        with self._changing_flavors:
            assert self._offer
            wanted = self._offer.flavor_copies
            omission.remove_flavors(self._admin, self._issuer, wanted)
        # With the flavors gone, no new instance can come to need their traits.
        self._old_traits.remove(self._admin, self._enforcer.traits())

    def _refresh_soon(self) -> None:
        self._due = -math.inf
        self.refresh_wanted.set()

    def _misplaced_instances(
        self, offer: cloud_offer.CloudOffer
    ) -> Iterator[str]:
        """Yield a fault for each instance on a host that its peer may not use.

        It is not deleted, since the owner's own edit or move put it there.
        """
        peers = {
            project: peer
            for peer in self._settings.peers.values()
            if self.name in peer.clouds
            for project in self.projects(peer)
        }
        for each in self._servers():
            peer, host = peers[each['tenant_id']], each.get(servers.HOST)
            if host and offer.bars(peer, host):
                yield (
                    f'Instance {each["id"]} of {peer.name} is on {host}, '
                    f'which that peer may not use. Migrate it, or delete it.'
                )

    def _servers(self) -> Iterator[cloud_api.Json]:
        """Yield the servers that gateways made in the lent projects."""
        assert self._offer
        # Any tenant can use any name, so only lent projects count.
        ours = set(self._offer.projects.values())
        for each in self._admin.listing(
            'servers/detail',
            'servers',
            all_tenants=1,
            name=records.NAME_PATTERN,
        ):
            if each['tenant_id'] in ours:
                yield each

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

    def capacity(self, peer: config.Peer) -> list[int]:
        assert self._offer
        return self._offer.capacity(peer)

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
        try:
            self._enforcer.before_launch(spec.flavor, spec.image)
        except exception.ClrError as error:
            self._refresh_soon()
            raise base.Declined(str(error)) from None
        network, zone = self._cloud.network, self._cloud.zone
        server = servers.request(
            attempt.name, spec.flavor, spec.image, network, zone
        )
        if submission.user_data:
            server['user_data'] = base64.b64encode(
                submission.user_data
            ).decode()
        # Without a network, a guest can't reach the metadata service.
        if not network and (submission.user_data or submission.ssh_key):
            server['config_drive'] = True
        hints = {keys.LEVEL: submission.level}
        if submission.compartments:
            hints[keys.COMPARTMENTS] = ','.join(submission.compartments)
        body = {'server': server, 'os:scheduler_hints': hints}
        try:
            with contextlib.ExitStack() as stack:
                if key := submission.ssh_key:
                    prefix = f'clr-{self._issuer.pseudonym("key")}-'
                    server['key_name'] = stack.enter_context(
                        servers.key_pair(tenant, prefix, attempt.name, key)
                    )
                made = tenant.compute('servers', body)
        except cloud_api.ApiError as error:
            base.raise_if_refused(error, error.status)
            raise
        return str(made['server']['id'])

    def list_instances(self) -> dict[str, base.Observation]:
        # If the entry is not an admin, every instance would seem to be gone.
        if not (self._offer and self.reachable):
            raise exception.ClrError('It is left alone until it can be read.')
        return {
            each['name']: servers.observe(each) for each in self._servers()
        }

    def find(self, attempt: records.Attempt) -> base.Observation | None:
        assert attempt.remote
        if server := instances.find(self._admin, attempt.remote):
            gone = server['status'] in ('DELETED', 'SOFT_DELETED')
            return None if gone else servers.observe(server)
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
        servers.delete(self._admin, remote)

    def console(self, remote: str) -> messages.Log | None:
        return servers.console(self._admin, remote)

    def why_off(self, remote: str) -> str | None:
        if not (server := instances.find(self._admin, remote)):
            return 'it was deleted'
        return power_off.other_cause(self._admin, server)

    def placement_fault(self, remote: str, task: records.Task) -> str | None:
        if fault := self._enforcer.placement_fault(remote, task):
            self._refresh_soon()
        return fault
