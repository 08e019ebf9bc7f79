"""The master's protocol: replicate, hold and test, verify, and give credit.

The next step of each task follows from its entry in the ledger and from the
blacklist alone. So a master that starts again just looks at each task anew.
"""

import collections
from collections.abc import Callable
from collections.abc import Mapping
import math
import random
from typing import Protocol

from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import risk
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import worker_pool

#: New tasks are begun while there are fewer orders than this for each worker.
_WINDOW = 2
#: After so many workers have left a task undone, a verifier does it.
_MOST_MISSES = 3

#: A task's key, and the order that was given for it.
Assignment = tuple[str, messages.Order]
#: Is passed the part that is done.
Progress = Callable[[float], object]


class Storage(Protocol):
    """What the master needs of the job's storage."""

    def outbox(self, worker: str, name: str) -> str:
        """Return the URL at which a worker is to deliver a result."""

    def import_result(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        """Copy a delivered result to where its worker can't change it.

        Return its parts, or None if it does not match the commitment. Raise
        FileNotFoundError if nothing is there.
        """


class Master:
    """Runs tasks on a pool of workers, and blacklists those that cheat."""

    def __init__(
        self,
        pool: worker_pool.WorkerPool[Assignment],
        storage: Storage,
        job_ledger: ledger.Ledger,
        scheme: schemes.Scheme,
        rng: random.Random,
    ) -> None:
        self.pool, self._storage, self.ledger = pool, storage, job_ledger
        self._scheme, self._rng = scheme, rng
        self._entries, self._tally = job_ledger.entries, job_ledger.tally
        #: The tasks of every phase so far. Catching a worker may reopen any.
        self.tasks: dict[str, messages.Task] = {}
        self._busy: set[str] = set()
        self._changed: set[str] = set()
        #: Matched results that wait for their worker's credit.
        self._held: dict[str, list[str]] = collections.defaultdict(list)
        #: Tasks that workers failed at, or kept leaving undone.
        self._for_verifier: set[str] = set()
        self._misses: collections.Counter[str] = collections.Counter()
        self._first_verifier_results: dict[str, messages.Commitment] = {}
        for name in self._tally.caught:
            pool.remove(name)

    def run(
        self,
        tasks: Mapping[str, messages.Task],
        progress: Progress = lambda _: None,
    ) -> list[ledger.Entry]:
        """Run tasks, and return their entries once all results are stored.

        Earlier tasks that are reopened meanwhile are finished too.
        """
        self.tasks |= tasks
        self.pool.reset_durations()
        for key in tasks:
            self._entries.setdefault(key, ledger.Entry())
        self._finish(self._rng.sample(list(tasks), len(tasks)), progress)
        return [self._entries[key] for key in tasks]

    def verify(
        self, keys: list[str], progress: Progress = lambda _: None
    ) -> None:
        """Have verifiers redo tasks, and mend what proves wrong."""
        for key in keys:
            self._entries[key].audit = True
        self._finish(list(keys), progress)

    def unverified(self) -> list[str]:
        """Return the tasks that no verifier has done."""
        return [key for key in self.tasks if not self._entries[key].truth]

    def disputed(self) -> list[str]:
        """Return the tasks on which a worker differed from a verifier."""
        return [
            key
            for key in self.tasks
            if (entry := self._entries[key]).truth
            and set(entry.votes.values()) - {entry.truth}
        ]

    def risk(self) -> float:
        """Bound the chance that the scheme's colluders spoilt the job."""
        if not (keys := self.unverified()):
            return 0
        # Without rechecks, a liar who is caught keeps what it got through.
        if not self._scheme.rechecks:
            return 1
        if len(self._tally.caught) > self._scheme.colluders:
            return 1
        chance = max(self._entries[key].chance for key in keys)
        return risk.of_job(chance, self._scheme.colluders)

    def _finish(self, waiting: list[str], progress: Progress) -> None:
        count = len(waiting)
        window = _WINDOW * len(self.pool.clouds)
        while waiting or self.pool.outstanding or self._resolve_held():
            while waiting and self.pool.outstanding < window:
                self._advance(waiting.pop())
            if self.pool.outstanding:
                for assignment, worker, reply in self.pool.collect():
                    self._on_reply(assignment, worker, reply)
            if self._changed:
                self.ledger.save(self._changed)
                self._changed.clear()
            left = len(waiting) + len(self._busy) / 2
            progress(max(1 - left / count, 0))

    def _advance(self, key: str) -> None:
        """Take a task's next step, unless an order for it is outstanding."""
        if key in self._busy:
            return
        entry, caught = self._entries[key], self._tally.caught
        self._changed.add(key)
        if entry.truth:
            self._fetch(key, entry.truth)
            return
        tainted = next(iter(entry.votes), '') in caught
        if tainted and not (entry.cleared or self._scheme.rechecks):
            entry = self._entries[key] = ledger.Entry()
            tainted = False
        voters = list(entry.votes)
        if self._scheme.rechecks and not entry.cleared:
            voters = [each for each in voters if each not in caught]
        claims = set(entry.votes.values())
        if len(claims) > 1 or entry.audit or key in self._for_verifier:
            self._assign(key, None)
        elif tainted and self._scheme.rechecks:
            # A wrong result can only have been accepted if its first worker
            # lied, so only catching that worker reopens an accepted task.
            self._assign(key, None)
        elif len(voters) < self._scheme.replicas:
            # The next worker is picked only after the last hash is in.
            self._assign(key, self._draw(entry, voters))
        elif not entry.matched:
            self._match(entry)
            self._advance(key)
        elif entry.cleared:
            self._fetch(key, claims.pop())
        else:
            self._credit(voters[0], key)

    def _draw(self, entry: ledger.Entry, voters: list[str]) -> str | None:
        """Pick a task's next worker at random, or None if there is none.

        Busy workers are as likely as idle ones, or else cheaters could get
        picked by staying idle.
        """
        drawn = entry.drawn
        if drawn and not (drawn in entry.votes or drawn in self._tally.caught):
            # It never answered. A new draw would give a liar another try.
            return drawn if self.pool.is_present(drawn) else None
        if not (names := self.pool.candidates(voters)):
            return None
        name = self._rng.choice(names)
        if voters:
            entry.drawn = name
            entry.draws[len(voters)] = risk.draw_chance(
                self._scheme.colluders, len(voters), len(names)
            )
        return name

    def _match(self, entry: ledger.Entry) -> None:
        """Record that a task's workers agree, and draw for an audit."""
        scheme, chance = self._scheme, math.prod(entry.draws.values())
        audit = max(
            scheme.audit,
            risk.audit_needed(scheme.risk, scheme.colluders, chance),
        )
        entry.matched, entry.chance = True, chance * (1 - audit)
        entry.audit = self._rng.random() < audit

    def _assign(self, key: str, worker: str | None) -> None:
        """Have a worker compute a task, or a verifier if it is None."""
        order = messages.Order(self.pool.new_id(), self.tasks[key])
        self._busy.add(key)
        self.pool.assign(
            worker or self.pool.pick_verifier(), order, (key, order)
        )

    def _fetch(self, key: str, wanted: messages.Commitment) -> None:
        """Have the wanted result delivered to storage, if it isn't there."""
        entry, pool = self._entries[key], self.pool
        if entry.stored == wanted:
            return
        holders = (
            name
            for name, vote in entry.votes.items()
            if vote == wanted
            and pool.is_present(name)
            and key not in self._for_verifier
        )
        worker, name = next(holders, None), pool.new_id()
        if not worker and not entry.truth:
            self._assign(key, None)
            return
        worker = worker or pool.pick_verifier()
        url = self._storage.outbox(worker, name)
        order = messages.Order(name, self.tasks[key], (wanted, url))
        self._busy.add(key)
        pool.assign(worker, order, (key, order))

    def _credit(self, worker: str, key: str) -> None:
        """Hold a matched result, and release all once there are enough."""
        held = self._held[worker]
        if key not in held:
            held.append(key)
        if len(held) >= self._scheme.credit:
            self._release_held(worker)

    def _release_held(self, worker: str) -> None:
        for key in self._held.pop(worker):
            self._entries[key].cleared = True
            self._advance(key)

    def _resolve_held(self) -> bool:
        """Settle the results that are still held when the tasks run out.

        Their workers can earn no more credit, so a verifier checks one result
        of each. Return whether any order is now outstanding.
        """
        unproven = [
            keys
            for keys in self._held.values()
            if not any(self._entries[key].truth for key in keys)
        ]
        for keys in unproven:
            key = self._rng.choice(keys)
            self._entries[key].audit = True
            self._advance(key)
        if not unproven:
            for worker in list(self._held):
                self._release_held(worker)
        return bool(self.pool.outstanding)

    def _on_reply(
        self, assignment: Assignment, worker: str, reply: messages.Reply | None
    ) -> None:
        key, order = assignment
        trusted = self.pool.clouds[worker] is None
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
            self.pool.suspend(worker, reply.error or 'it gave no hash')
            self._for_verifier.add(key)
        elif order.deliver:
            self._on_delivery(key, worker, *order.deliver)
        elif trusted:
            self._tally.verifier_runs += 1
            self._on_verified(key, reply.commitment)
        else:
            self._tally.worker_runs += 1
            self._entries[key].votes[worker] = reply.commitment
        self._busy.remove(key)
        self._advance(key)

    def _on_delivery(
        self, key: str, worker: str, wanted: messages.Commitment, url: str
    ) -> None:
        entry = self._entries[key]
        try:
            parts = self._storage.import_result(
                url, wanted, self.tasks[key].parts or 1
            )
            fault = 'its bytes were not those that it had committed to'
        except FileNotFoundError:
            parts, fault = None, ''
        if parts is not None:
            if entry.stored is not None:
                self._tally.corrected += 1
            entry.stored, entry.parts = wanted, parts
        elif self.pool.clouds[worker] is None:
            raise messages.JobError(
                f"Verifier {worker}'s result did not arrive whole at {url}. "
                f'Check that it and the master share that storage.'
            )
        elif fault:
            self._blacklist(worker, fault)
        else:
            self.pool.suspend(worker, 'its result did not reach the storage')
            self._for_verifier.add(key)

    def _on_verified(self, key: str, truth: messages.Commitment) -> None:
        entry = self._entries[key]
        claims = set(entry.votes.values())
        # If all results differ, the job itself may not be deterministic. Run
        # it on a verifier once more before blaming the workers.
        all_differ = len(claims) > 1 and truth not in claims
        if all_differ and key not in self._first_verifier_results:
            self._first_verifier_results[key] = truth
            return
        if self._first_verifier_results.pop(key, truth) != truth:
            raise messages.NotRepeatable()
        entry.truth = truth
        for worker, vote in list(entry.votes.items()):
            if vote != truth:
                self._blacklist(worker, 'a verifier got another result')
        original = next(iter(entry.votes), '')
        if (
            original
            and original not in self._tally.caught
            and not entry.cleared
        ):
            self._credit(original, key)

    def _blacklist(self, worker: str, reason: str) -> None:
        if worker in self._tally.caught:
            return
        self._tally.caught[worker] = reason
        self.pool.remove(worker)
        self._held.pop(worker, None)
        for key in [k for k in self.tasks if worker in self._entries[k].votes]:
            self._advance(key)
