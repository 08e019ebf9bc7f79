"""Turn a job's rounds into phases of tasks for the master."""

from collections.abc import Callable
from collections.abc import Iterator
import itertools
from typing import Any

from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import review
from clr_scheduler.tenant.mapreduce import values
from clr_scheduler.tenant.mapreduce import work

MAX_REDUCES = 64
_HEAD_BYTES = 2**16

Pairs = Iterator[tuple[job_loader.Key, Any]]
Progress = Callable[[str, float], object]


class ResultCorrected(BaseException):
    """A result that later ones were made from has proved wrong."""


class Rounds:
    """The ``run`` argument of a job's ``drive``.

    Each call runs one round: a map phase and a reduce phase.
    """

    def __init__(
        self,
        job: str,
        blocks: list[messages.Piece],
        columns: list[str],
        job_master: master.Master,
        progress: Progress,
    ) -> None:
        self._job, self._blocks = job, blocks
        self._master, self._progress = job_master, progress
        #: The names of the columns that a built-in job's blocks hold.
        self.columns = columns
        self._numbers = itertools.count(1)
        self._used: list[tuple[ledger.Entry, messages.Commitment | None]] = []

    def head(self) -> str:
        """Return the input's first lines."""
        if not self._blocks:
            return ''
        first = self._blocks[0]
        stop = min(first.stop, _HEAD_BYTES)
        content = work.read(messages.Piece(first.url, 0, stop))
        if stop < first.stop:
            stop = content.rfind(b'\n') + 1 or content.rfind(b'\r') + 1
        return work.text(messages.Piece(first.url, 0, stop))

    def __call__(self, **params: Any) -> Pairs:
        if not self._blocks:
            return iter(())
        number = next(self._numbers)
        packed = values.dumps(values.pack(list(map(list, params.items()))))
        parts = min(len(self._blocks) // 8 + 1, MAX_REDUCES)
        mapped = self._run_phase(
            f'Round {number}, map',
            [
                messages.Task(self._job, [b], parts, packed)
                for b in self._blocks
            ],
        )
        reduced = self._run_phase(
            f'Round {number}, reduce',
            [
                messages.Task(self._job, [each.parts[n] for each in mapped])
                for n in range(parts)
            ],
        )
        return (
            (key, value)
            for each in reduced
            for key, value in work.pairs(each.parts[0])
        )

    def _run_phase(
        self, title: str, tasks: list[messages.Task]
    ) -> list[ledger.Entry]:
        entries = self._master.run(
            {each.identity(): each for each in tasks},
            lambda part: self._progress(title, part),
        )
        self.review()
        self._used += [(each, each.stored) for each in entries]
        return entries

    def review(self) -> None:
        """Confirm any new blame, and start over if a used result changed."""
        review.confirm_blame(self._master)
        if any(entry.stored != stored for entry, stored in self._used):
            raise ResultCorrected()
