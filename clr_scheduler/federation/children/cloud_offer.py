"""What one cloud has to lend, as seen at one time."""

from collections.abc import Collection
import dataclasses
import functools

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.federation import config
from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import catalog
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice


@dataclasses.dataclass(frozen=True)
class BootSpec:
    """The flavor, image and size that a task is booted with."""

    flavor: str
    image: str
    size: messages.Size


class CloudOffer:
    """A cloud's hosts, flavors and images for peers, as of one refresh."""

    def __init__(
        self,
        cloud: config.Cloud,
        settings: config.Settings,
        found: catalog.Catalog,
        way: str,
    ) -> None:
        self._cloud, self._settings, self._way = cloud, settings, way
        self._flavors, self._images = found.flavors, found.images
        self.projects, state = found.projects, found.state
        self.faults = list(found.faults)
        #: A peer that is not here gets nothing from this cloud.
        self._omitted: dict[str, hosts.HostSet] = {}
        for name, grant in settings.grants(cloud.name).items():
            try:
                self._omitted[name] = hosts.select(
                    state, grant.omit_hosts, grant.omit_aggregates
                )
            except exception.ClrError as error:
                self.faults.append(f'Nothing is lent to {name}: {error}')
        self._hosts = [
            each
            for each in hosts.summarize(state, settings.levels)
            if cloud.zone in (None, each.zone)
        ]
        if cloud.zone and not self._hosts:
            self.faults.append(
                f'No host is in zone {cloud.zone}. "openstack availability '
                f'zone list" shows the names.'
            )
        self._labels = {each.label for each in self._hosts if each.works}
        # Every gateway over this cloud derives the same secret from it, and
        # no outsider can.
        secret = min((each.uuid for each in state.nodes), default='')
        self._issuers = {
            zone: receipts.Issuer(f'{secret} {zone}'.encode())
            for zone in {each.zone for each in self._hosts}
        }
        self._describe = functools.lru_cache(256)(self._condense)

    def advert(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert:
        """Return a peer's vector, less the zones that ``skip`` has counted."""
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

    def full_vector(self, peer: config.Peer) -> vectors.Vector:
        """Return a peer's vector with no small class hidden, for routing."""
        zones = frozenset(self._issuers)
        return self._describe(peer, peer.clearance, zones, 1)

    def _condense(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        zones: frozenset[str],
        min_hosts: int,
    ) -> vectors.Vector:
        if (omitted := self._omitted.get(peer.name)) is None:
            return vectors.Vector()
        shown = hosts.describe(
            (h for h in self._hosts if h.zone in zones and h not in omitted),
            self._settings.levels,
            hosts.Viewer(
                clearance.meet(self._cloud.clearance or clearance), peer.tier
            ),
            min_hosts,
        )
        return shown.labelled({**shown.labels, 'image': self._images})

    def boot_spec(self, task: records.Task) -> BootSpec:
        """Choose a task's image and smallest flavor, or raise Declined."""
        submission = task.submission
        label = submission.label(self._settings.levels)
        peer = self._settings.peers[task.peer]
        if not (self._cloud.clearance or label).dominates(label):
            raise base.Declined("the label is above the child's clearance")
        if not any(protects(each, label) for each in self._labels):
            raise base.Declined('no working host is labelled for it')
        if not self.full_vector(peer).classes:
            raise base.Declined('no working host is open to the peer')
        if submission.image not in self._images:
            raise base.Declined('the image is not lent')
        for flavor, size in self._flavors:
            if size.holds(submission.size) and peer.limits.size.holds(size):
                return BootSpec(flavor, self._images[submission.image], size)
        raise base.Declined("no flavor holds it within the peer's limits")


def protects(host: host_labels.Reading, label: lattice.Label) -> bool:
    """Tell whether a host's label is high enough for a task's."""
    return not isinstance(host, str) and lattice.Label(
        host.max_level, host.compartments
    ).dominates(label)


def read_host_label(
    admin: cloud_api.Api, host: str | None, levels: lattice.Levels
) -> host_labels.Reading:
    """Read a host's current label from Nova's aggregates."""
    mine = [each for each in survey.aggregates(admin) if host in each.hosts]
    ((reading, _),) = host_labels.group([host_labels.Member('', mine)], levels)
    return reading
