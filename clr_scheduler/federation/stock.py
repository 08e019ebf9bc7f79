"""What one cloud has to lend, as seen at one time."""

from collections.abc import Collection
import dataclasses
import functools

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view
from clr_scheduler.common import exception
from clr_scheduler.federation import catalog
from clr_scheduler.federation import child
from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store
from clr_scheduler.federation import vector
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice


@dataclasses.dataclass(frozen=True)
class Choice:
    flavor: str
    image: str
    size: messages.Size


class Stock:
    def __init__(
        self,
        cloud: all_settings.Cloud,
        settings: all_settings.Settings,
        found: catalog.Catalog,
        way: str,
    ) -> None:
        self._cloud, self._settings, self._way = cloud, settings, way
        self._flavors, self._images = found.flavors, found.images
        self.projects, state = found.projects, found.state
        self.faults = list(found.faults)
        #: A peer that is not here gets nothing from this cloud.
        self._omitted: dict[str, hosts.Choice] = {}
        for name, grant in settings.grants(cloud.name).items():
            try:
                self._omitted[name] = hosts.chooser(
                    state, grant.omit_hosts, grant.omit_aggregates
                )
            except exception.ClrError as error:
                self.faults.append(f'Nothing is lent to {name}: {error}')
        self._hosts = [
            each
            for each in hosts.of(state, settings.levels)
            if cloud.zone in (None, each.zone)
        ]
        if cloud.zone and not self._hosts:
            self.faults.append(
                f'No host is in zone {cloud.zone}. "openstack availability '
                f'zone list" shows the names.'
            )
        self._labels = {each.label for each in self._hosts if each.works}
        # Any gateway over this cloud finds the same secret, and no outsider.
        secret = min((each.uuid for each in state.nodes), default='')
        self._issuers = {
            zone: receipts.Issuer(f'{secret} {zone}'.encode())
            for zone in {each.zone for each in self._hosts}
        }
        self._describe = functools.lru_cache(256)(self._condense)

    def advert(
        self,
        peer: all_settings.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert:
        zones = frozenset(
            zone
            for zone, issuer in self._issuers.items()
            if not issuer.counted_elsewhere(self._way, skip)
        )
        if not zones:
            return messages.Advert()
        return messages.Advert(
            self._describe(peer, clearance, zones, self._settings.min_hosts),
            [self._issuers[zone].issue(self._way) for zone in zones],
        )

    def unhidden(self, peer: all_settings.Peer) -> vector.Vector:
        zones = frozenset(self._issuers)
        return self._describe(peer, peer.clearance, zones, 1)

    def _condense(
        self,
        peer: all_settings.Peer,
        clearance: lattice.Label,
        zones: frozenset[str],
        min_hosts: int,
    ) -> vector.Vector:
        if (omitted := self._omitted.get(peer.name)) is None:
            return vector.Vector()
        shown = hosts.describe(
            (h for h in self._hosts if h.zone in zones and h not in omitted),
            self._settings.levels,
            hosts.Viewer(
                clearance.meet(self._cloud.clearance or clearance), peer.tier
            ),
            min_hosts,
        )
        return shown.labelled({**shown.labels, 'image': self._images})

    def choose(self, task: store.Task) -> Choice:
        """The smallest flavor that holds the task. Raises Declined."""
        label, request = (
            task.request.label(self._settings.levels),
            task.request,
        )
        peer = self._settings.peers[task.peer]
        if not (self._cloud.clearance or label).dominates(label):
            raise child.Declined("the label is above the child's clearance")
        if not any(protects(each, label) for each in self._labels):
            raise child.Declined('no working host is labelled for it')
        if not self.unhidden(peer).classes:
            raise child.Declined('no working host is open to the peer')
        if request.image not in self._images:
            raise child.Declined('the image is not lent')
        for flavor, size in self._flavors:
            if size.holds(request.size) and peer.limits.size.holds(size):
                return Choice(flavor, self._images[request.image], size)
        raise child.Declined("no flavor holds it within the peer's limits")


def protects(host: host_labels.Reading, label: lattice.Label) -> bool:
    return not isinstance(host, str) and lattice.Label(
        host.max_level, host.compartments
    ).dominates(label)


def label_now(
    admin: cloud_api.Api, host: str | None, levels: lattice.Levels
) -> host_labels.Reading:
    mine = [each for each in survey.aggregates(admin) if host in each.hosts]
    ((reading, _),) = host_labels.group([view.Host('', mine)], levels)
    return reading
