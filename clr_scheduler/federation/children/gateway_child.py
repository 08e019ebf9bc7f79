"""A child that is another gateway."""

from collections.abc import Collection
import dataclasses
import math
import re
import threading

import msgspec

from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base
from clr_scheduler.labels import lattice

#: How many different vectors one peer can make us keep fetching.
MAX_CACHE_ENTRIES = 64
#: How long a peer is told to ask again while a new vector is fetched. It is
#: limited because gateways in a cycle would wait for each other for ever.
FIRST_FETCH_SECONDS = 5
_RETRY_SECONDS = 0.3
_PHASES = {messages.State.PENDING: base.Phase.BUILDING} | {
    state: phase
    for phase, state in base.STATES.items()
    if phase != base.Phase.OFF
}

_Key = tuple[lattice.Label, frozenset[str]]


@dataclasses.dataclass
class _CacheEntry:
    """The child's vector for one clearance and one set of receipts to skip."""

    #: The peer that first wanted it. None if it is always kept.
    requester: str | None
    created: float
    used: float
    due: float = -math.inf
    heard: float = -math.inf
    advert: messages.Advert | None = None


class GatewayChild(base.Child):
    """Passes tasks on to another gateway, and caches its vectors."""

    is_blurred = True

    def __init__(
        self,
        gateway: config.Gateway,
        settings: config.Settings,
        issuer: receipts.Issuer,
        gateway_client: client.Client,
        clock: base.Clock,
    ) -> None:
        super().__init__(gateway.name, settings, clock)
        self._gateway, self._issuer = gateway, issuer
        self._client = gateway_client
        self._lock = threading.Lock()
        clearances = [
            peer.clearance
            for peer in settings.peers.values()
            if gateway.name in peer.gateways
        ]
        self._cache = {
            self._key(each, ()): _CacheEntry(None, clock(), math.inf)
            for each in clearances or [gateway.clearance]
        }

    def _key(self, clearance: lattice.Label, skip: Collection[str]) -> _Key:
        return clearance.meet(self._gateway.clearance), frozenset(skip)

    def _refresh(self) -> float:
        with self._lock:
            self._cache = {
                key: each
                for key, each in self._cache.items()
                if self._is_fresh(each.used)
            }
            entries = list(self._cache.items())
        for key, each in entries:
            if self._is_due(each.due):
                self._fetch(key, each)
        return min(each.due for _, each in entries) - self._clock()

    def _fetch(self, key: _Key, entry: _CacheEntry) -> None:
        clearance, skip = key
        question = messages.Question(
            list(self._settings.levels[: clearance.level + 1]),
            sorted(clearance.compartments),
            # With our own receipt, a way that leads back to us is empty.
            [self._issuer.issue(''), *sorted(skip)],
        )
        try:
            entry.advert = self._client.advert(question)
        except client.GatewayError as error:
            if not error.is_temporary:
                raise
            delay = _RETRY_SECONDS
            if error.status == 429 and entry.requester:
                delay = self._settings.refresh_seconds
        else:
            entry.heard, delay = self._clock(), self._settings.refresh_seconds
        self._heard, self.faults = self._clock(), []
        entry.due = self._heard + delay

    def advert(
        self,
        peer: config.Peer,
        clearance: lattice.Label,
        skip: Collection[str],
    ) -> messages.Advert | None:
        whole = self._cached(peer, self._key(clearance, ()))
        if whole is None:
            return None
        # Send the child only receipts of systems that its own vector counts,
        # so that it learns of no others.
        known = receipts.marks(whole.receipts)
        overlap = [each for each in skip if receipts.mark(each) in known]
        return self._cached(peer, self._key(clearance, overlap))

    def _cached(self, peer: config.Peer, key: _Key) -> messages.Advert | None:
        """Return a cached vector. One that is new is queued for fetching."""
        now = self._clock()
        with self._lock:
            if key not in self._cache:
                requesters = [each.requester for each in self._cache.values()]
                if requesters.count(peer.name) >= MAX_CACHE_ENTRIES:
                    raise messages.Rejected(
                        429, 'You ask for too many different vectors. Wait.'
                    )
                self._cache[key] = _CacheEntry(peer.name, now, now)
                self.refresh_wanted.set()
            entry = self._cache[key]
            entry.used = max(entry.used, now)
        if self._is_fresh(entry.heard):
            return entry.advert
        if (self.fresh or not self.refreshed) and (
            now - entry.created < FIRST_FETCH_SECONDS
        ):
            raise messages.NotReady()
        return None

    def full_advert(self, peer: config.Peer) -> messages.Advert:
        return (
            self._cached(peer, self._key(peer.clearance, ()))
            or messages.Advert()
        )

    def size_for(self, task: records.Task) -> messages.Size:
        label = task.submission.label(self._settings.levels)
        if not self._gateway.clearance.dominates(label):
            raise base.Declined("the label is above the child's clearance")
        if len(task.submission.via) >= messages.MAX_HOPS:
            raise base.Declined('it has passed too many gateways')
        return task.submission.size

    def launch(self, attempt: records.Attempt, task: records.Task) -> str:
        onward = msgspec.structs.replace(
            task.submission,
            key=attempt.name,
            # Two children can't tell that they serve the same tenant.
            tenant=self._issuer.pseudonym(
                'tenant', self.name, task.peer, task.tenant
            ),
            share=task.submission.share
            * self._settings.peers[task.peer].limits.share,
            via=[*task.submission.via, self._issuer.mark],
        )
        try:
            return self._client.submit(onward).handle
        except client.Unreachable as error:
            raise base.NotDelivered(str(error)) from None
        except client.GatewayError as error:
            base.raise_if_refused(error, error.status)
            raise

    def list_instances(self) -> dict[str, base.Observation]:
        return {
            each.key: _observation(each)
            for each in self._client.tasks()
            if re.match(records.NAME_PATTERN, each.key)
        }

    def find(self, attempt: records.Attempt) -> base.Observation | None:
        assert attempt.remote
        try:
            status = self._client.show(attempt.remote)
        except client.GatewayError as error:
            if error.status == 404:
                return None
            raise
        # A task can run, end and be released between two looks.
        is_news = status.state == messages.State.FINISHED and (
            attempt.step != records.Step.ABANDONED
        )
        return _observation(status) if is_news or not status.released else None

    def remove(self, remote: str) -> None:
        self._client.cancel(remote)

    def console(self, remote: str) -> messages.Log | None:
        try:
            return self._client.log(remote)
        except client.GatewayError as error:
            if error.status in (404, 409, 410):
                return None
            raise


def _observation(status: messages.Status) -> base.Observation:
    return base.Observation(
        status.handle,
        _PHASES.get(status.state, base.Phase.LEAVING),
        status.size,
        f'the child reports it as {status.state}',
        status.address or '',
    )
