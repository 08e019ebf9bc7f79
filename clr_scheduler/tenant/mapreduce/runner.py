"""Run a job's rounds of map and reduce, or resume them after a kill."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import pathlib
import random
import shutil
from typing import Any
from typing import TypeVar

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import blocks
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import review
from clr_scheduler.tenant.mapreduce import rounds
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import storage
from clr_scheduler.tenant.mapreduce import tables
from clr_scheduler.tenant.mapreduce import urls
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce import worker_pool

_T = TypeVar('_T')

#: Why a worker that was blacklisted is not blamed.
_VARIES = (
    'no two machines agreed, so the job seems to depend on the machine, and '
    "a verifier's result was used"
)


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """What to run, on which inputs, and how to check it."""

    #: From ``job_loader.find``.
    job: str
    inputs: Sequence[str]
    options: Mapping[str, Any]
    scheme: schemes.Scheme
    #: Holds a folder for each job that has not ended.
    state: pathlib.Path
    #: Where workers exchange data. None keeps it in the job's folder.
    storage: str | None = None
    fresh: bool = False
    table: tables.Format = dataclasses.field(default_factory=tables.Format)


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
        self._inputs = list(map(urls.describe, spec.inputs))
        if len(set(self._inputs)) < len(self._inputs):
            raise messages.JobError('An input is named twice. Name each once.')
        facts = (
            job_loader.release(),
            self._inputs,
            dataclasses.replace(spec, inputs=(), fresh=False),
        )
        self._name = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        self.folder = spec.state / self._name
        with urls.translate_errors(str(self.folder)):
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
        spec = self._spec
        if not job_loader.schema(spec.job) and spec.table != tables.Format():
            raise messages.JobError(
                'This job reads text, not a table. Leave out --column and '
                'the other options for reading one.'
            )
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
        progress: rounds.Progress,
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
        schema = job_loader.schema(spec.job)
        stager = tables.Stager(schema, spec.table) if schema else None
        pieces = self._blocks(stager, progress)
        columns = stager.columns if stager else []
        drive = getattr(self._job, 'drive', _one_round)
        while True:
            # Correct results stay in the ledger, so starting over is quick.
            job_master.tasks.clear()
            run = rounds.Rounds(
                spec.job, pieces, columns, job_master, progress
            )
            try:
                with _job_errors():
                    result = drive(run, **spec.options)
                review.verify_rest(
                    job_master,
                    spec.scheme.verify_seconds,
                    rng,
                    functools.partial(progress, 'Verifying'),
                )
                run.review()
                break
            except rounds.ResultCorrected:
                continue
            except messages.JobError as error:
                # A resumed job would keep the blame.
                self._finished = isinstance(error, messages.NotRepeatable)
                self._check_inputs()
                raise
        self._check_inputs()
        with _job_errors():
            consumed, self._finished = consume(result), True
        report = _report(job_master, spec.scheme, self.resumed)
        if stager:
            report |= {'columns': columns, 'notes': stager.notes}
        return consumed, report

    def _check_inputs(self) -> None:
        if self._inputs != list(map(urls.describe, self._spec.inputs)):
            self._finished = True
            raise messages.JobError('The input changed meanwhile. Run again.')

    def _blocks(
        self, stager: tables.Stager | None, progress: rounds.Progress
    ) -> list[messages.Piece]:
        """Put the inputs where workers can read them, and cut them up."""
        # Larger blocks for a job of many rounds, each of which has a task for
        # every block.
        least = 2**18 if hasattr(self._job, 'drive') else 16
        size = blocks.block_size(self._inputs, least)
        boundary = getattr(self._job, 'BOUNDARY', None)
        pieces = []
        for index, source in enumerate(self._inputs):
            name, copy = source.name, f'input{index}'
            step = functools.partial(progress, f'Reading input {index + 1}')
            step(0)
            if stager:
                with self._storage.create(copy) as (file, url):
                    pieces += stager.stage(source, size, file, url, step)
                continue
            # Workers never get a URL with a secret, or one that can't seek.
            if not source.is_shared and (
                self._spec.storage or not source.is_local
            ):
                source = self._storage.upload(source, copy)
            pieces += blocks.split(source, name, size, boundary, step)
        return pieces


def _report(
    job_master: master.Master, scheme: schemes.Scheme, resumed: int
) -> dict[str, Any]:
    tally, tasks = job_master.ledger.tally, len(job_master.tasks)
    runs = tally.worker_runs + tally.verifier_runs
    blameless = review.blameless(job_master)
    return {
        'caught': {
            n: r for n, r in tally.caught.items() if n not in blameless
        },
        'replaced': {
            name: reason
            for name, reason in job_master.pool.replaced.items()
            if name not in tally.caught
        }
        | dict.fromkeys(sorted(blameless), _VARIES),
        'risk': {
            'at_most': round(job_master.risk(), 12),
            'colluders': scheme.colluders,
            'workers': sum(map(bool, job_master.pool.clouds.values())),
            'unverified_tasks': len(job_master.unverified()),
        },
        'cost': {
            'tasks': tasks,
            'worker_runs': tally.worker_runs,
            'verifier_runs': tally.verifier_runs,
            'overhead': round(runs / tasks - 1, 3) if tasks else 0,
            'corrected': tally.corrected,
            'resumed': resumed,
        },
    }


def default_state_folder() -> pathlib.Path:
    """Return the folder for unfinished jobs, in the user's cache."""
    cache = os.environ.get('XDG_CACHE_HOME') or pathlib.Path.home() / '.cache'
    return pathlib.Path(cache, 'clr', 'mapreduce').absolute()


def _one_round(run: rounds.Rounds, **options: Any) -> rounds.Pairs:
    return run(**options)


@contextlib.contextmanager
def _job_errors() -> Iterator[None]:
    try:
        yield
    except exception.ClrError:
        raise
    except (Exception, SystemExit) as error:
        raise messages.JobError(work.describe_error(error)) from None
