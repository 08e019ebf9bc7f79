"""What one cloud has to lend, as seen at one time."""

import collections
from collections.abc import Collection
from collections.abc import Sequence
import dataclasses
import functools
from typing import NamedTuple

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import hosts
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.children import catalog
from clr_scheduler.labels import lattice


@dataclasses.dataclass(frozen=True)
class BootSpec:
    """The flavor, image and size that a task is booted with."""

    flavor: str
    image: str
    size: messages.Size


class _Group(NamedTuple):
    """Stands for the hosts that no peer or question can tell apart."""

    zone: str
    label: lattice.HostLabel
    omitted_for: frozenset[str]


class CloudOffer:
    """A cloud's hosts, flavors and images for peers, as of one refresh."""

    def __init__(
        self,
        cloud: config.Cloud,
        settings: config.Settings,
        found: catalog.Catalog,
        nodes: Sequence[hosts.HostSummary],
        way: str,
        blur: blurring.Blur,
    ) -> None:
        self._cloud, self._settings, self._way = cloud, settings, way
        self._catalog, self.projects = found, found.projects
        self.flavor_copies = {
            each.id for own in found.own_flavors.values() for each in own
        }
        #: Why a peer gets nothing from this cloud.
        self._closed = dict(found.closed)
        self._omitted: dict[str, hosts.HostSet] = {}
        for name, grant in settings.grants(cloud.name).items():
            try:
                self._omitted[name] = hosts.select(
                    found.state, grant.omit_hosts, grant.omit_aggregates
                )
            except exception.ClrError as error:
                self._closed[name] = str(error)
        self.faults = found.faults + [
            f'Nothing is lent to {name}: {why}'
            for name, why in self._closed.items()
        ]
        self._by_name = {name: each for each in nodes for name in each.names}
        in_zone = [each for each in nodes if cloud.zone in (None, each.zone)]
        if cloud.zone and not in_zone:
            self.faults.append(
                f'No host is in zone {cloud.zone}. "openstack availability '
                f'zone list" shows the names.'
            )
        # Every gateway over this cloud derives the same secret from it, and
        # no outsider can.
        secret = min((each.uuid for each in nodes), default='')
        self._issuers = {
            zone: receipts.Issuer(f'{secret} {zone}'.encode())
            for zone in {each.zone for each in in_zone}
        }
        self._exact = self._group(in_zone)
        names = {each: self._name(each) for each in self._exact}
        blurred = blur.apply(
            {
                names[each]: vector.hiding(settings.min_hosts)
                for each, vector in self._exact.items()
            },
            secret,
        )
        self._blurred = {each: blurred[name] for each, name in names.items()}
        self._vector = functools.lru_cache(256)(self._merge)

    def _group(
        self, nodes: Sequence[hosts.HostSummary]
    ) -> dict[_Group, vectors.Vector]:
        rows = collections.defaultdict(list)
        for host in nodes:
            if host.works and isinstance(host.label, lattice.HostLabel):
                peers = (k for k, v in self._omitted.items() if host in v)
                group = _Group(host.zone, host.label, frozenset(peers))
                rows[group].append(host.amounts)
        return {group: vectors.condense(each) for group, each in rows.items()}

    @staticmethod
    def _name(group: _Group) -> str:
        """Name a group in the same way in every process."""
        label = group.label
        sets = label.compartments, label.tiers, group.omitted_for
        return repr(
            [group.zone, label.level, label.max_level, *map(sorted, sets)]
        )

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
            self._vector(peer, clearance, zones, exact=False),
            [self._issuers[zone].issue(self._way) for zone in zones],
            sizes=[each.size for each in self._flavors(peer, clearance)],
        )

    def full_vector(self, peer: config.Peer) -> vectors.Vector:
        """Return a peer's vector with nothing blurred, for routing."""
        zones = frozenset(self._issuers)
        return self._vector(peer, peer.clearance, zones, exact=True)

    def capacity(self, peer: config.Peer) -> list[int]:
        """Return the totals of which a peer has a share.

        They are rounded, since he can find them from what is refused.
        """
        zones = frozenset(self._issuers)
        shown = self._vector(peer, peer.clearance, zones, exact=False)
        rounded = map(blurring.round_down, self.full_vector(peer).capacity)
        return list(map(max, shown.capacity, rounded))

    def _merge(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        zones: frozenset[str],
        exact: bool,
    ) -> vectors.Vector:
        if peer.name in self._closed:
            return vectors.Vector()
        groups = self._exact if exact else self._blurred
        shown = hosts.merge_visible(
            (
                (group.label, vector)
                for group, vector in groups.items()
                if group.zone in zones and peer.name not in group.omitted_for
            ),
            self._settings.levels,
            self._cloud.viewer(peer, clearance),
        )
        return shown.labelled({**shown.labels, 'image': self._catalog.images})

    def _flavors(
        self, peer: config.Peer, clearance: lattice.Label
    ) -> list[catalog.Flavor]:
        """List a peer's flavors within a clearance, smallest first."""
        if peer.name in self._closed:
            return []
        found = self._catalog
        cleared = clearance.meet(self._cloud.clearance or clearance)
        return [
            each
            for each in found.own_flavors.get(peer.name, found.flavors)
            if peer.limits.size.holds(each.size)
            and cleared.dominates(each.label)
        ]

    def bars(self, peer: config.Peer, host_name: str) -> bool:
        """Tell whether a host is omitted for a peer, or beyond its label."""
        host = self._by_name.get(text.normalize(host_name))
        omitted = self._omitted.get(peer.name)
        return host is not None and (
            (omitted is not None and host in omitted)
            or not self._cloud.viewer(peer, peer.clearance).may_use(host.label)
        )

    def boot_spec(self, task: records.Task) -> BootSpec:
        """Choose a task's image and smallest flavor, or raise Declined."""
        submission, images = task.submission, self._catalog.images
        label = submission.label(self._settings.levels)
        peer = self._settings.peers[task.peer]
        if why := self._closed.get(peer.name):
            raise base.Declined(why)
        if not (self._cloud.clearance or label).dominates(label):
            raise base.Declined("the label is above the child's clearance")
        if not any(hosts.protects(e.label, label) for e in self._exact):
            raise base.Declined('no working host is labelled for it')
        if not self.full_vector(peer).classes:
            raise base.Declined('no working host is open to the peer')
        if submission.image not in images:
            raise base.Declined('the image is not lent')
        clearance = submission.sender_clearance(
            peer.clearance, self._settings.levels
        )
        for each in self._flavors(peer, clearance):
            if each.size.holds(submission.size):
                return BootSpec(each.id, images[submission.image], each.size)
        raise base.Declined("no flavor holds it within the peer's limits")
