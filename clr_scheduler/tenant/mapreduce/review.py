"""What verifiers do once workers are done: check the rest, and the blame."""

import itertools
import random
import time

from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages

#: Disputed tasks are repeated so often, or for so long, before any is blamed.
_REPEATS, _REPEAT_SECONDS = 200, 10
#: How many tasks are timed, to tell what verifying all would take.
_SAMPLE = 3


def verify_rest(
    job_master: master.Master,
    seconds: float,
    rng: random.Random,
    progress: master.Progress,
) -> None:
    """Have verifiers redo every task that they haven't, if that is quick."""
    pool, left = job_master.pool, job_master.unverified()
    if not seconds or not left:
        return
    rng.shuffle(left)
    verifiers = len(pool.present_verifiers()) or 1
    times = pool.verifier_seconds
    while left and len(times) < _SAMPLE:
        job_master.verify([left.pop()])
    if left and len(left) * sum(times) <= seconds * verifiers * len(times):
        job_master.verify(left, progress)


def confirm_blame(job_master: master.Master) -> None:
    """Raise NotRepeatable if a verifier's results for disputed tasks vary.

    A job that draws lots agrees with itself now and then, so one more run
    would prove little.
    """
    pool, tally = job_master.pool, job_master.ledger.tally
    if tally.confirmed == len(tally.caught):
        return
    keys, deadline = job_master.disputed(), time.monotonic() + _REPEAT_SECONDS
    for key in itertools.islice(itertools.cycle(keys), _REPEATS):
        entry = job_master.ledger.entries[key]
        order = messages.Order(
            pool.new_id(), job_master.tasks[key], reload=True
        )
        pool.assign(pool.pick_verifier(), order, (key, order))
        while not (done := pool.collect()):
            pass
        ((_, _, reply),) = done
        if not reply:
            continue
        if reply.error:
            raise messages.JobError(reply.error)
        if reply.commitment != entry.truth:
            raise messages.NotRepeatable()
        if time.monotonic() > deadline:
            break
    tally.confirmed = len(tally.caught)


def blameless(job_master: master.Master) -> set[str]:
    """Return the blacklisted workers, if the job seems to vary by machine.

    It does if workers differed from each other as well as from the verifier,
    in every dispute. An honest worker beside a liar agrees with the verifier.
    """
    entries = [job_master.ledger.entries[key] for key in job_master.disputed()]
    if any(len(each.votes) > 1 for each in entries) and all(
        len({each.truth, *each.votes.values()}) > len(each.votes)
        for each in entries
    ):
        return {worker for each in entries for worker in each.votes}
    return set()
