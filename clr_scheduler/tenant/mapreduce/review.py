"""What verifiers do once workers are done: check the rest, and the blame."""

import itertools
import random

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
    if len(pool.verifier_seconds) < _SAMPLE:
        job_master.verify(left[:_SAMPLE])
        del left[:_SAMPLE]
    times = pool.verifier_seconds
    if left and len(left) * sum(times) <= seconds * verifiers * len(times):
        job_master.verify(left, progress)


def confirm_blame(job_master: master.Master) -> None:
    """Raise NotRepeatable if a verifier's results for disputed tasks vary.

    A job that draws lots agrees with itself now and then, so one more run
    would prove little.
    """
    pool, tally, spent = job_master.pool, job_master.ledger.tally, 0.0
    if tally.confirmed == len(tally.caught):
        return
    keys = job_master.disputed()
    for key in itertools.islice(itertools.cycle(keys), _REPEATS):
        entry = job_master.ledger.entries[key]
        order = messages.Order(
            pool.new_id(), job_master.tasks[key], reload=True
        )
        pool.assign(pool.pick_verifier(), order, (key, order))
        while not (done := pool.collect()):
            pass
        ((_, _, reply),) = done
        if reply and reply.commitment != entry.truth:
            raise messages.NotRepeatable()
        spent += pool.verifier_seconds[-1] if reply else 0
        if spent > _REPEAT_SECONDS:
            break
    tally.confirmed = len(tally.caught)
