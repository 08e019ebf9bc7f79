"""Make sure that a cloud enforces what gateway.yaml says of each peer."""

from collections.abc import Callable
from collections.abc import Sequence
import contextlib
import dataclasses
import itertools

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import hosts
from clr_scheduler.federation import receipts
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import catalog
from clr_scheduler.federation.children import label_probe
from clr_scheduler.federation.children import omission
from clr_scheduler.federation.children import servers
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice


@dataclasses.dataclass
class Closures:
    """The peers to whom a cloud is closed until the gateway restarts."""

    #: By peer.
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Is given each new peer and reason.
    save: Callable[[str, str], object] = lambda *_: None

    def add(self, peer: str, why: str) -> None:
        """Close the cloud to a peer."""
        self.reasons[peer] = why
        self.save(peer, why)


class Enforcer:
    """Sets up omissions in one cloud, probes it, and checks each placement."""

    def __init__(
        self,
        cloud: config.Cloud,
        settings: config.Settings,
        issuer: receipts.Issuer,
        admin: Callable[[], omission.Api],
        clock: base.Clock,
        closures: Closures,
    ) -> None:
        self._cloud, self._settings = cloud, settings
        self._issuer, self._admin = issuer, admin
        self._probe = label_probe.LabelProbe(cloud.zone, clock)
        self._has_labels = False
        self._closures = closures

    def apply(
        self, found: catalog.Catalog, nodes: Sequence[hosts.HostSummary]
    ) -> catalog.Catalog:
        """Return the catalog, closed to peers whose rules would not hold."""
        grants = self._settings.grants(self._cloud.name)
        closed, own_flavors = dict(self._closures.reasons), {}
        self._has_labels = any(e.label != lattice.HostLabel() for e in nodes)
        try:
            if grants:
                self._verify_labels(found, nodes)
        except exception.ClrError as error:
            closed = dict.fromkeys(grants, str(error))
        for name, grant in grants.items():
            try:
                if grant.omit_hosts or grant.omit_aggregates:
                    own_flavors[name] = self._omit(found, nodes, grant)
            except exception.ClrError as error:
                closed[name] = str(error)
        return dataclasses.replace(
            found, closed=closed, own_flavors=own_flavors
        )

    def _verify_labels(
        self, found: catalog.Catalog, nodes: Sequence[hosts.HostSummary]
    ) -> None:
        lent = [e for e in nodes if self._cloud.zone in (None, e.zone)]
        if self._probe.passed or not (
            self._has_labels and lent and found.flavors and found.images
        ):
            return
        flavors = [
            each.id
            for each in found.flavors
            if any(host.has_room(each.size.amounts) for host in lent)
        ]
        if not flavors:
            raise exception.ClrError(
                'No working host has room for any flavor, so it cannot be '
                'told whether labels are enforced. Make room.'
            )
        *first, last = itertools.product(flavors, found.images.values())
        for pair in first:
            # A flavor may be too small for an image.
            with contextlib.suppress(label_probe.InvalidLaunch):
                return self.before_launch(*pair)
        return self.before_launch(*last)

    def _omit(
        self,
        found: catalog.Catalog,
        nodes: Sequence[hosts.HostSummary],
        grant: config.Grant,
    ) -> list[catalog.Flavor]:
        omitted = hosts.select(
            found.state, grant.omit_hosts, grant.omit_aggregates
        )
        trait = omission.trait_for(self._issuer, omitted)
        lent = found.projects
        projects = [lent[each] for each in grant.projects if each in lent]
        admin = self._admin()
        try:
            omission.mark_hosts(
                admin, trait, {each.uuid for each in nodes if each in omitted}
            )
            return [
                omission.copy_flavor(admin, self._issuer, e, trait, projects)
                for e in found.flavors
            ]
        except cloud_api.ApiError as error:
            raise exception.ClrError(
                f'Cannot keep its tasks off the omitted hosts, which takes a '
                f'trait and private flavors: {error}'
            ) from None

    def traits(self) -> list[str]:
        """List the traits that the file calls for."""
        return [
            omission.trait_for(
                self._issuer, hosts.HostSet.of(e.omit_hosts, e.omit_aggregates)
            )
            for e in self._settings.grants(self._cloud.name).values()
        ]

    def before_launch(self, flavor: str, image: str) -> None:
        """Raise ClrError if hosts have labels that this launch could pass."""
        if self._has_labels:
            self._probe.verify(self._admin(), flavor, image)

    def placement_fault(self, remote: str, task: records.Task) -> str | None:
        """Return why a new instance must not stay on its host, or None.

        A label that is wrong for the peer itself also closes the cloud to it,
        since its next task would go the same way.
        """
        admin, levels = self._admin(), self._settings.levels
        if not (server := instances.find(admin, remote)):
            return 'it was deleted'
        host, peer = server[servers.HOST], self._settings.peers[task.peer]
        if not host:
            return 'it is on no host'
        mine = [e for e in survey.aggregates(admin) if host in e.hosts]
        grant = peer.clouds.get(self._cloud.name, config.Grant(()))
        omitted = hosts.HostSet.of(grant.omit_hosts, grant.omit_aggregates)
        if omitted.overlaps(
            hosts.HostSet.of(
                [host, server[servers.NODE]], [each.name for each in mine]
            )
        ):
            return f'Nova put it on {host}, which is omitted'
        member = host_labels.Member(host, mine)
        ((reading, _),) = host_labels.group([member], levels)
        viewer = self._cloud.viewer(peer, peer.clearance)
        if viewer.may_use(reading) and hosts.protects(
            reading, task.submission.label(levels)
        ):
            sender = task.submission.sender_clearance(peer.clearance, levels)
            if self._cloud.viewer(peer, sender).may_use(reading):
                return None
            return (
                f'Nova put it on {text.quote(host)}, which is above the label '
                f"of a task that was passed on. Give the peer's projects and "
                f'images no label of their own.'
            )
        why = (
            f'Nova put a task on {text.quote(host)}, which is not labelled '
            f'for it. See that SecurityLabelFilter is on, and that the policy '
            f"gives the peer's projects its tier and no label above its "
            f'clearance. Then restart the gateway.'
        )
        self._closures.add(peer.name, why)
        return why
