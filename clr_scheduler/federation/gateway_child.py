"""A child that is another gateway."""

from collections.abc import Collection
import dataclasses
import math
import re
import threading

import msgspec

from clr_scheduler.federation import child
from clr_scheduler.federation import client as clients
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store
from clr_scheduler.labels import lattice

#: How many different vectors one peer can make us keep fetching.
MAX_VARIANTS = 64
#: How long a vector may be awaited. In a cycle, each waits for the next.
PATIENCE_SECONDS = 5
_RETRY_SECONDS = 0.3

_Key = tuple[lattice.Label, frozenset[str]]


@dataclasses.dataclass
class _Variant:
    #: The peer that first wanted it. None if it is always kept.
    sponsor: str | None
    born: float
    used: float
    due: float = -math.inf
    heard: float = -math.inf
    advert: messages.Advert | None = None


class GatewayChild(child.Child):
    def __init__(
        self,
        remote: all_settings.Remote,
        settings: all_settings.Settings,
        issuer: receipts.Issuer,
        client: clients.Client,
        clock: child.Clock,
    ) -> None:
        super().__init__(remote.name, settings, clock)
        self._remote, self._issuer, self._client = remote, issuer, client
        self._lock = threading.Lock()
        clearances = [
            peer.clearance
            for peer in settings.peers.values()
            if remote.name in peer.gateways
        ]
        self._variants = {
            self._key(each, ()): _Variant(None, clock(), math.inf)
            for each in clearances or [remote.clearance]
        }

    def _key(self, clearance: lattice.Label, skip: Collection[str]) -> _Key:
        return clearance.meet(self._remote.clearance), frozenset(skip)

    def _refresh(self) -> float:
        with self._lock:
            self._variants = {
                key: each
                for key, each in self._variants.items()
                if self._is_fresh(each.used)
            }
            variants = list(self._variants.items())
        for key, each in variants:
            if self._is_due(each.due):
                self._fetch(key, each)
        return min(each.due for _, each in variants) - self._clock()

    def _fetch(self, key: _Key, variant: _Variant) -> None:
        clearance, skip = key
        question = messages.Question(
            list(self._settings.levels[: clearance.level + 1]),
            sorted(clearance.compartments),
            # With our own receipt, a way that leads back to us is empty.
            [self._issuer.issue(''), *sorted(skip)],
        )
        try:
            variant.advert = self._client.advert(question)
        except clients.GatewayError as error:
            if error.status not in (429, 503):
                raise
            wait = _RETRY_SECONDS
            if error.status == 429 and variant.sponsor:
                wait = self._settings.refresh_seconds
        else:
            variant.heard, wait = self._clock(), self._settings.refresh_seconds
        self._heard, self.faults = self._clock(), []
        variant.due = self._heard + wait

    def advert(
        self,
        peer: all_settings.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        whole = self._recall(peer, self._key(clearance, ()))
        if whole is None:
            return None
        # The child hears only of systems that it has told of itself.
        known = receipts.marks(whole.receipts)
        overlap = [each for each in skip if receipts.mark(each) in known]
        return self._recall(peer, self._key(clearance, overlap))

    def _recall(
        self, peer: all_settings.Peer, key: _Key
    ) -> messages.Advert | None:
        now = self._clock()
        with self._lock:
            if key not in self._variants:
                sponsors = [each.sponsor for each in self._variants.values()]
                if sponsors.count(peer.name) >= MAX_VARIANTS:
                    raise messages.Rejected(
                        429, 'You ask for too many different vectors. Wait.'
                    )
                self._variants[key] = _Variant(peer.name, now, now)
                self.wanted.set()
            variant = self._variants[key]
            variant.used = max(variant.used, now)
        if self._is_fresh(variant.heard):
            return variant.advert
        if (self.fresh or not self.asked) and (
            now - variant.born < PATIENCE_SECONDS
        ):
            raise messages.NotReady()
        return None

    def outlook(self, peer: all_settings.Peer) -> messages.Advert:
        return (
            self._recall(peer, self._key(peer.clearance, ()))
            or messages.Advert()
        )

    def quote(self, task: store.Task) -> messages.Size:
        label = task.request.label(self._settings.levels)
        if not self._remote.clearance.dominates(label):
            raise child.Declined("the label is above the child's clearance")
        if len(task.request.via) >= messages.MAX_HOPS:
            raise child.Declined('it has passed too many gateways')
        return task.request.size

    def launch(self, attempt: store.Attempt, task: store.Task) -> str:
        onward = msgspec.structs.replace(
            task.request,
            key=attempt.name,
            # Two children can't tell that they serve the same tenant.
            tenant=self._issuer.pseudonym(
                'tenant', self.name, task.peer, task.tenant
            ),
            share=task.request.share
            * self._settings.peers[task.peer].limits.share,
            via=[*task.request.via, self._issuer.mark],
        )
        try:
            return self._client.submit(onward).handle
        except clients.Unreachable as error:
            raise child.Absent(str(error)) from None
        except clients.GatewayError as error:
            child.raise_if_refused(error, error.status)
            raise

    def look(self) -> dict[str, child.Sighting]:
        return {
            each.key: _sighting(each)
            for each in self._client.tasks()
            if re.match(store.NAMES, each.key)
        }

    def find(self, attempt: store.Attempt) -> child.Sighting | None:
        assert attempt.remote
        try:
            status = self._client.show(attempt.remote)
        except clients.GatewayError as error:
            if error.status == 404:
                return None
            raise
        return None if status.released else _sighting(status)

    def remove(self, remote: str) -> None:
        self._client.cancel(remote)


def _sighting(status: messages.Status) -> child.Sighting:
    phase = {
        messages.State.PENDING: child.Phase.BUILDING,
        messages.State.RUNNING: child.Phase.RUNNING,
    }.get(status.state, child.Phase.LEAVING)
    return child.Sighting(
        status.handle, phase, status.size, f'it was {status.state}'
    )
