"""Run a job's rounds of map and reduce, or resume them after a kill."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import json
import os
import pathlib
import random
import shutil
from typing import Any
from typing import TypeVar

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import storage
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce import worker_pool

MAX_REDUCES = 64
_HEAD_BYTES = 2**16

Pairs = Iterator[tuple[job_loader.Key, Any]]
Progress = Callable[[str, float], object]

_T = TypeVar('_T')


class _ResultCorrected(BaseException):
    """A result that later ones were made from has proved wrong."""


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """What to run, on which inputs, and how to check it."""

    #: From ``job_loader.find``.
    job: str
    inputs: Sequence[str]
    options: Mapping[str, Any]
    scheme: master.Scheme
    #: Holds a folder for each job that has not ended.
    state: pathlib.Path
    #: Where workers exchange data. None keeps it in the job's folder.
    storage: str | None = None
    fresh: bool = False


class Run(contextlib.ExitStack):
    """One run of a job, as a context manager that owns its state folder.

    The folder's name is a hash of the spec and the inputs, so the same command
    resumes an unfinished run.
    """

    def __init__(self, spec: JobSpec) -> None:
        super().__init__()
        self._spec = spec
        with _job_errors():
            self._job = job_loader.load(spec.job)
        self._check_options()
        self._inputs = list(map(storage.describe, spec.inputs))
        if len(set(self._inputs)) < len(self._inputs):
            raise messages.JobError('An input is named twice. Name each once.')
        facts = (
            job_loader.release(),
            self._inputs,
            dataclasses.replace(spec, inputs=(), fresh=False),
        )
        self._name = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        self.folder = spec.state / self._name
        with storage.translate_errors(str(self.folder)):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._ledger = ledger.FileLedger(self.folder / 'ledger.db')
        self._storage = storage.Storage(
            spec.storage or str(self.folder), self._name
        )
        if spec.fresh:
            self._ledger.forget()
            self._storage.remove()
        self.resumed = sum(
            bool(e.votes) for e in self._ledger.entries.values()
        )
        self._finished = False
        self.callback(self._clean_up)

    def _clean_up(self) -> None:
        entries = self._ledger.entries.values()
        if self._finished or not any(each.votes for each in entries):
            # Clear the ledger first, so that it never names a deleted file.
            self._ledger.forget()
            shutil.rmtree(self.folder)
            self._storage.remove()
        self._ledger.close()

    def _check_options(self) -> None:
        function = getattr(self._job, 'drive', self._job.map)
        signature = inspect.signature(function)
        try:
            signature.bind(None, **self._spec.options)
        except TypeError as error:
            names = ', '.join(list(signature.parameters)[1:]) or 'nothing'
            raise messages.JobError(
                f'The job cannot start: {error}. It takes {names}, each as '
                f'--set NAME=VALUE.'
            ) from None

    def execute(
        self,
        fleet: worker_pool.Fleet,
        timeout: float,
        consume: Callable[[Any], _T],
        progress: Progress,
    ) -> tuple[_T, dict[str, Any]]:
        """Run the job on a fleet, and return its result and a report.

        The result is what ``consume`` returns. That is passed what the job's
        ``drive`` returns, or else an iterator of keys and values.
        """
        spec, rng = self._spec, random.SystemRandom()
        pool = worker_pool.WorkerPool[master.Assignment](fleet, rng, timeout)
        job_master = master.Master(
            pool, self._storage, self._ledger, spec.scheme, rng
        )
        self._storage.prepare()
        pool.wait_for_workers()
        blocks = self._blocks(progress)
        drive = getattr(self._job, 'drive', _one_round)
        while True:
            # Correct results stay in the ledger, so starting over is quick.
            job_master.tasks.clear()
            rounds = Rounds(spec.job, blocks, job_master, progress)
            with contextlib.suppress(_ResultCorrected), _job_errors():
                result = drive(rounds, **spec.options)
                break
        if self._inputs != list(map(storage.describe, spec.inputs)):
            self._finished = True
            raise messages.JobError('The input changed meanwhile. Run again.')
        with _job_errors():
            consumed, self._finished = consume(result), True
        tally, tasks = self._ledger.tally, len(job_master.tasks)
        runs = tally.worker_runs + tally.verifier_runs
        return consumed, {
            'caught': tally.caught,
            'replaced': {
                name: reason
                for name, reason in pool.replaced.items()
                if name not in tally.caught
            },
            'cost': {
                'tasks': tasks,
                'worker_runs': tally.worker_runs,
                'verifier_runs': tally.verifier_runs,
                'overhead': round(runs / tasks - 1, 3) if tasks else 0,
                'corrected': tally.corrected,
                'resumed': self.resumed,
            },
        }

    def _blocks(self, progress: Progress) -> list[messages.Piece]:
        inputs = []
        for index, (url, size, _) in enumerate(self._inputs):
            if self._spec.storage and url.startswith('file:'):
                progress('Uploading', index / len(self._inputs))
                url = self._storage.upload(url, f'input{index}', size)
            inputs.append((url, size))
        return storage.split(
            inputs,
            getattr(self._job, 'BOUNDARY', rb'\n|\r(?=[^\n])'),
            # Larger blocks for a job of many rounds, each of which has a task
            # for every block.
            2**18 if hasattr(self._job, 'drive') else 16,
        )


class Rounds:
    """The ``run`` argument of a job's ``drive``.

    Each call runs one round: a map phase and a reduce phase.
    """

    def __init__(
        self,
        job: str,
        blocks: list[messages.Piece],
        job_master: master.Master,
        progress: Progress,
    ) -> None:
        self._job, self._blocks = job, blocks
        self._master, self._progress = job_master, progress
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
        params = json.loads(work.encode([[params]]))[0]
        parts = min(len(self._blocks) // 8 + 1, MAX_REDUCES)
        mapped = self._run_phase(
            f'Round {number}, map',
            [
                messages.Task(self._job, [b], parts, params)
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
        if any(entry.stored != stored for entry, stored in self._used):
            raise _ResultCorrected()
        self._used += [(each, each.stored) for each in entries]
        return entries


def default_state_folder() -> pathlib.Path:
    """Return the folder for unfinished jobs, in the user's cache."""
    cache = os.environ.get('XDG_CACHE_HOME') or pathlib.Path.home() / '.cache'
    return pathlib.Path(cache, 'clr', 'mapreduce').absolute()


def _one_round(run: Rounds, **options: Any) -> Pairs:
    return run(**options)


@contextlib.contextmanager
def _job_errors() -> Iterator[None]:
    try:
        yield
    except exception.ClrError:
        raise
    except Exception as error:
        raise messages.JobError(work.describe_error(error)) from None
