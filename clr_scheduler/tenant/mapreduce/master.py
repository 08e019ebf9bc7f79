"""The protocol: replicate, hold and test, verify, and give credit.

The next step of each task follows from its entry in the ledger and from the
blacklist alone. So a master that starts again just looks at each task anew.
"""

import collections
from collections.abc import Callable
from collections.abc import Mapping
import dataclasses
import random
from typing import Protocol

from clr_scheduler.tenant.mapreduce import crew as crews
from clr_scheduler.tenant.mapreduce import ledger as ledgers
from clr_scheduler.tenant.mapreduce import messages

#: New tasks are begun while there are fewer orders than this for each worker.
_WINDOW = 2
#: After so many workers have left a task undone, a verifier does it.
_MOST_MISSES = 3

#: A task's key, and the order that was given for it.
Ticket = tuple[str, messages.Order]


@dataclasses.dataclass(frozen=True)
class Scheme:
    #: N: how many of a worker's results must match before any is accepted.
    credit: int = 9
    #: The part of the matches that a verifier does again.
    audit: float = 0.05
    #: What was accepted from a worker is checked again when it is caught.
    rechecks: bool = True
    replicates: bool = True


SCHEMES = {
    'default': Scheme(),
    'poster': Scheme(audit=0.2, rechecks=False),
    'unchecked': Scheme(credit=1, audit=0, replicates=False),
}


class Storage(Protocol):
    def outbox(self, worker: str, name: str) -> str: ...

    def admit(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        """Copy it out of the worker's reach. None if it is not as promised.

        Raises FileNotFoundError if nothing is there.
        """


class Master:
    def __init__(
        self,
        crew: crews.Crew[Ticket],
        storage: Storage,
        ledger: ledgers.Ledger,
        scheme: Scheme,
        rng: random.Random,
    ) -> None:
        self._crew, self._storage, self._ledger = crew, storage, ledger
        self._scheme, self._rng = scheme, rng
        self._entries, self._tally = ledger.entries, ledger.tally
        #: Those of every stage so far, since a catch may reopen any.
        self.tasks: dict[str, messages.Task] = {}
        self._busy: set[str] = set()
        self._changed: set[str] = set()
        #: Matched results that wait for their worker's credit.
        self._held: dict[str, list[str]] = collections.defaultdict(list)
        #: Tasks that workers failed at, or kept leaving undone.
        self._for_verifier: set[str] = set()
        self._misses: collections.Counter[str] = collections.Counter()
        self._first_opinions: dict[str, messages.Commitment] = {}
        for name in self._tally.caught:
            crew.dismiss(name)

    def run(
        self,
        tasks: Mapping[str, messages.Task],
        tell: Callable[[float], object] = lambda _: None,
    ) -> list[ledgers.Entry]:
        """Until all of these, and any that are reopened, are in storage."""
        self.tasks |= tasks
        self._crew.forget_pace()
        for key in tasks:
            self._entries.setdefault(key, ledgers.Entry())
        waiting = self._rng.sample(list(tasks), len(tasks))
        window = _WINDOW * len(self._crew.clouds)
        while waiting or self._crew.load or self._close():
            while waiting and self._crew.load < window:
                self._advance(waiting.pop())
            if self._crew.load:
                for ticket, worker, reply in self._crew.collect():
                    self._hear(ticket, worker, reply)
            if self._changed:
                self._ledger.save(self._changed)
                self._changed.clear()
            left = len(waiting) + len(self._busy) / 2
            tell(max(1 - left / len(tasks), 0))
        return [self._entries[key] for key in tasks]

    def _advance(self, key: str) -> None:
        if key in self._busy:
            return
        entry, caught = self._entries[key], self._tally.caught
        self._changed.add(key)
        if entry.truth:
            self._fetch(key, entry.truth)
            return
        tainted = next(iter(entry.votes), '') in caught
        if tainted and not (entry.cleared or self._scheme.rechecks):
            entry = self._entries[key] = ledgers.Entry()
        witnesses = list(entry.votes)
        # An accepted error began with its original, so only that reopens it.
        if self._scheme.rechecks and (tainted or not entry.cleared):
            witnesses = [each for each in witnesses if each not in caught]
        claims = set(entry.votes.values())
        if len(claims) > 1 or entry.audit or key in self._for_verifier:
            self._order(key, None)
        elif claims and not witnesses:
            # One run at home costs less than two more away.
            self._order(key, None)
        elif len(witnesses) < 1 + self._scheme.replicates:
            # Only now, with the first hash in, is the second worker drawn.
            self._order(key, self._crew.draw(unlike=witnesses))
        elif not entry.matched:
            entry.matched = True
            entry.audit = self._rng.random() < self._scheme.audit
            self._advance(key)
        elif entry.cleared:
            self._fetch(key, claims.pop())
        else:
            self._credit(witnesses[0], key)

    def _order(self, key: str, worker: str | None) -> None:
        order = messages.Order(self._crew.new_id(), self.tasks[key])
        self._busy.add(key)
        self._crew.assign(worker or self._crew.verifier(), order, (key, order))

    def _fetch(self, key: str, wanted: messages.Commitment) -> None:
        entry, crew = self._entries[key], self._crew
        if entry.stored == wanted:
            return
        holders = (
            name
            for name, vote in entry.votes.items()
            if vote == wanted
            and crew.is_present(name)
            and key not in self._for_verifier
        )
        worker, name = next(holders, None), crew.new_id()
        if not worker and not entry.truth:
            self._order(key, None)
            return
        worker = worker or crew.verifier()
        url = self._storage.outbox(worker, name)
        order = messages.Order(name, self.tasks[key], (wanted, url))
        self._busy.add(key)
        crew.assign(worker, order, (key, order))

    def _credit(self, worker: str, key: str) -> None:
        held = self._held[worker]
        if key not in held:
            held.append(key)
        if len(held) >= self._scheme.credit:
            self._clear(worker)

    def _clear(self, worker: str) -> None:
        for key in self._held.pop(worker):
            self._entries[key].cleared = True
            self._advance(key)

    def _close(self) -> bool:
        """No work is left to earn credit by, so a verifier vouches instead."""
        unproven = [
            keys
            for keys in self._held.values()
            if not any(self._entries[key].truth for key in keys)
        ]
        for keys in unproven:
            self._entries[key := self._rng.choice(keys)].audit = True
            self._advance(key)
        for worker in [] if unproven else list(self._held):
            self._clear(worker)
        return bool(self._crew.load)

    def _hear(
        self, ticket: Ticket, worker: str, reply: messages.Reply | None
    ) -> None:
        key, order = ticket
        trusted = self._crew.clouds[worker] is None
        if worker in self._tally.caught:
            pass
        elif reply is None:
            self._misses[key] += 1
            if self._misses[key] >= _MOST_MISSES:
                self._for_verifier.add(key)
        elif not reply.commitment:
            if trusted:
                raise messages.JobError(reply.error or 'A verifier failed.')
            # A verifier will tell whether the fault is the job's.
            self._crew.replace(worker, reply.error or 'it gave no hash')
            self._for_verifier.add(key)
        elif order.deliver:
            self._take(key, worker, *order.deliver)
        elif trusted:
            self._tally.verifier_runs += 1
            self._judge(key, reply.commitment)
        else:
            self._tally.worker_runs += 1
            self._entries[key].votes[worker] = reply.commitment
        self._busy.remove(key)
        self._advance(key)

    def _take(
        self, key: str, worker: str, wanted: messages.Commitment, url: str
    ) -> None:
        entry = self._entries[key]
        try:
            parts = self._storage.admit(
                url, wanted, self.tasks[key].parts or 1
            )
            fault = 'its bytes were not those that it had committed to'
        except FileNotFoundError:
            parts, fault = None, ''
        if parts is not None:
            self._tally.corrected += entry.stored is not None
            entry.stored, entry.parts = wanted, parts
        elif self._crew.clouds[worker] is None:
            raise messages.JobError(
                f"Verifier {worker}'s result did not arrive whole at {url}. "
                f'Check that it and the master share that storage.'
            )
        elif fault:
            self._catch(worker, fault)
        else:
            self._crew.replace(worker, 'its result did not reach the storage')
            self._for_verifier.add(key)

    def _judge(self, key: str, truth: messages.Commitment) -> None:
        entry = self._entries[key]
        claims = set(entry.votes.values())
        # Before all are blamed for a job that never gives the same twice.
        all_differ = len(claims) > 1 and truth not in claims
        if all_differ and key not in self._first_opinions:
            self._first_opinions[key] = truth
            return
        if self._first_opinions.pop(key, truth) != truth:
            raise messages.JobError(
                'The job gives different results for the same input, so it '
                "can't be checked. Keep clocks and chance out of it."
            )
        entry.truth = truth
        for worker, vote in list(entry.votes.items()):
            if vote != truth:
                self._catch(worker, 'a verifier got another result')
        original = next(iter(entry.votes), '')
        if (
            original
            and original not in self._tally.caught
            and not entry.cleared
        ):
            self._credit(original, key)

    def _catch(self, worker: str, reason: str) -> None:
        if worker in self._tally.caught:
            return
        self._tally.caught[worker] = reason
        self._crew.dismiss(worker)
        self._held.pop(worker, None)
        for key in [k for k in self.tasks if worker in self._entries[k].votes]:
            self._advance(key)
