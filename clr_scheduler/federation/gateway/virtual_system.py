"""A virtual system: its children, and the one vector that stands for them."""

from collections.abc import Iterable
from collections.abc import Mapping
import functools
import time

from clr_scheduler.common import text
from clr_scheduler.common import tls
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import base
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.children import cloud_child
from clr_scheduler.federation.children import enforcement
from clr_scheduler.federation.children import gateway_child
from clr_scheduler.federation.gateway import memory
from clr_scheduler.labels import lattice


class VirtualSystem:
    """Merges the children's vectors into the one that each peer may see."""

    def __init__(
        self,
        settings: config.Settings,
        issuer: receipts.Issuer,
        children: Mapping[str, base.Child],
    ) -> None:
        self.settings, self.issuer, self.children = settings, issuer, children

    @classmethod
    def from_settings(
        cls,
        settings: config.Settings,
        known: memory.Memory,
    ) -> 'VirtualSystem':
        """Build the system and its children. No child is called yet."""
        clock = time.monotonic
        issuer = receipts.Issuer(tls.secret(settings.key))
        children: dict[str, base.Child] = {}
        for name, each in settings.children.items():
            if isinstance(each, config.Cloud):
                way = issuer.pseudonym('cloud', name)
                blur = blurring.Blur(
                    settings.usage_seconds,
                    known.samples.get(name, {}),
                    functools.partial(known.save_samples, name),
                )
                closures = enforcement.Closures(
                    known.closures.get(name, {}),
                    functools.partial(known.save_closure, name),
                )
                children[name] = cloud_child.CloudChild(
                    each, settings, way, clock, blur, closures
                )
            else:
                gateway_client = client.Client(each, settings.key)
                children[name] = gateway_child.GatewayChild(
                    each, settings, issuer, gateway_client, clock
                )
        return cls(settings, issuer, children)

    def advert(
        self, peer: config.Peer, question: messages.Question
    ) -> messages.Advert:
        """Answer a peer's question, counting each system below only once."""
        if self.issuer.counted_elsewhere(peer.name, question.skip):
            return messages.Advert()
        clearance = self._narrow_clearance(peer.clearance, question)
        counted = [self.issuer.issue(peer.name)]
        parts: list[messages.Advert] = []

        def part_of(name: str) -> messages.Advert:
            # A child that leads back here is sent our receipt anyway.
            skip = [*question.skip, *counted[1:]]
            child = self.children[name]
            return child.advert(peer, clearance, skip) or messages.Advert()

        # Of two ways to a system, the one that shows more should count it.
        for name in sorted(
            peer.children, key=lambda n: -part_of(n).vector.count
        ):
            if _can_add(part := part_of(name), counted, len(peer.children)):
                counted += part.receipts
                shown = self._filter_child_vector(
                    peer, name, clearance, part.vector
                )
                parts.append(
                    messages.Advert(shown, [], part.share, part.sizes)
                )
        whole = vectors.merge([each.vector for each in parts])
        hosts = sum(each.share * each.vector.count for each in parts)
        share = peer.limits.share * (hosts / whole.count if hosts else 1)
        return messages.Advert(
            self._apply_disclosure_rules(peer, clearance, whole),
            sorted(counted),
            float(f'{share:.2g}'),
            _sizes_for(peer, parts),
        )

    def _narrow_clearance(
        self, clearance: lattice.Label, question: messages.Question
    ) -> lattice.Label:
        level, compartments = clearance.level, clearance.compartments
        if question.levels is not None:
            named = set(map(text.normalize, question.levels))
            ranks = enumerate(self.settings.levels)
            level = max((n for n, name in ranks if name in named), default=0)
        if question.compartments is not None:
            compartments = frozenset(
                map(text.normalize, question.compartments)
            )
        return clearance.meet(lattice.Label(level, compartments))

    def _filter_child_vector(
        self,
        peer: config.Peer,
        name: str,
        clearance: lattice.Label,
        vector: vectors.Vector,
    ) -> vectors.Vector:
        """Cut a child's vector down to its clearance and the peer's."""
        child = self.settings.children[name]
        keys = {'level', 'compartments', 'image', *peer.pass_labels}
        if isinstance(child, config.Cloud):
            keys.add('tier')
        room = vectors.MAX_VALUES // (len(peer.children) + 1)
        labels = {k: v[:room] for k, v in vector.labels.items() if k in keys}
        limit = clearance.meet(child.clearance or clearance)
        return vector.hiding(self.settings.min_hosts).labelled(
            self._labels_within(limit, labels)
        )

    def _apply_disclosure_rules(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        vector: vectors.Vector,
    ) -> vectors.Vector:
        """Apply the peer's add_labels, omit_labels and omit_fields."""
        labels = vectors.unite([vector.labels, peer.add_labels])
        return vector.showing(set(vector.fields) - peer.omit_fields).labelled(
            {
                key: [
                    v for v in values if f'{key}={v}' not in peer.omit_labels
                ]
                for key, values in self._labels_within(
                    clearance, labels
                ).items()
                if key not in peer.omit_labels
            }
        )

    def _labels_within(
        self, clearance: lattice.Label, labels: vectors.Labels
    ) -> dict[str, Iterable[str]]:
        allowed = {
            'level': self.settings.levels[: clearance.level + 1],
            'compartments': clearance.compartments,
        }
        return {
            key: set(values).intersection(allowed.get(key, values))
            for key, values in labels.items()
        }


def _sizes_for(
    peer: config.Peer, parts: list[messages.Advert]
) -> list[messages.Size]:
    """Unite the children's sizes, within the peer's limit for a task."""
    sizes = {
        size
        for each in parts
        for size in each.sizes[: messages.MAX_SIZES // len(parts)]
        if peer.limits.size.holds(size)
    }
    return sorted(sizes, key=lambda each: each.amounts)


def _can_add(part: messages.Advert, counted: list[str], ways: int) -> bool:
    """Tell whether a part repeats no system, and leaves room for the rest."""
    return (
        receipts.marks(counted).isdisjoint(receipts.marks(part.receipts))
        and len(part.receipts) * ways < messages.MAX_RECEIPTS
        and part.vector.count * ways <= vectors.MAX_HOSTS
    )
