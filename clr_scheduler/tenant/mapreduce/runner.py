"""Run a job: rounds of map and reduce, from its start or from a kill."""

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
import pathlib
import random
import shutil
from typing import Any
from typing import TypeVar

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import crew as crews
from clr_scheduler.tenant.mapreduce import job as jobs
from clr_scheduler.tenant.mapreduce import ledger as ledgers
from clr_scheduler.tenant.mapreduce import master as masters
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import storage as storages
from clr_scheduler.tenant.mapreduce import work

MAX_REDUCES = 64
_HEAD_BYTES = 2**16

Pairs = Iterator[tuple[jobs.Key, Any]]
Tell = Callable[[str, float], object]

_T = TypeVar('_T')


class _Corrected(BaseException):
    """A result that later ones were made from has proved wrong."""


@dataclasses.dataclass(frozen=True)
class Request:
    #: From ``job.find``.
    job: str
    inputs: Sequence[str]
    options: Mapping[str, Any]
    scheme: masters.Scheme
    #: Holds a folder for each job that has not ended.
    state: pathlib.Path
    #: Where workers exchange data. None keeps it in the job's folder.
    storage: str | None = None
    fresh: bool = False


class Run(contextlib.ExitStack):
    """The same request finds the same folder, and goes on from there."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        with _job_errors():
            self._job = jobs.load(request.job)
        self._check_options()
        self._inputs = list(map(storages.describe, request.inputs))
        if len(set(self._inputs)) < len(self._inputs):
            raise messages.JobError('An input is named twice. Name each once.')
        facts = (
            jobs.release(),
            self._inputs,
            dataclasses.replace(request, inputs=(), fresh=False),
        )
        self._name = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        self.folder = request.state / self._name
        with storages.explained(str(self.folder)):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._ledger = ledgers.FileLedger(self.folder / 'ledger.db')
        self._storage = storages.Storage(
            request.storage or str(self.folder), self._name
        )
        if request.fresh:
            self._ledger.forget()
            self._storage.remove()
        self.resumed = sum(
            bool(e.votes) for e in self._ledger.entries.values()
        )
        self._finished = False
        self.callback(self._tidy)

    def _tidy(self) -> None:
        entries = self._ledger.entries.values()
        if self._finished or not any(each.votes for each in entries):
            # The ledger goes first, as it must not outlive what it names.
            self._ledger.forget()
            shutil.rmtree(self.folder)
            self._storage.remove()
        self._ledger.close()

    def _check_options(self) -> None:
        function = getattr(self._job, 'drive', self._job.map)
        signature = inspect.signature(function)
        try:
            signature.bind(None, **self._request.options)
        except TypeError as error:
            names = ', '.join(list(signature.parameters)[1:]) or 'nothing'
            raise messages.JobError(
                f'The job cannot start: {error}. It takes {names}, each as '
                f'--set NAME=VALUE.'
            ) from None

    def execute(
        self,
        fleet: crews.Fleet,
        timeout: float,
        consume: Callable[[Any], _T],
        tell: Tell,
    ) -> tuple[_T, dict[str, Any]]:
        """``consume`` gets what ``drive`` returns, or a stream of pairs."""
        request, rng = self._request, random.SystemRandom()
        crew: crews.Crew[masters.Ticket] = crews.Crew(fleet, rng, timeout)
        master = masters.Master(
            crew, self._storage, self._ledger, request.scheme, rng
        )
        self._storage.prepare()
        crew.roll_call()
        blocks = self._blocks(tell)
        drive = getattr(self._job, 'drive', lambda run, **all: run(**all))
        while True:
            # What was right is in the ledger, so going again is quick.
            master.tasks.clear()
            rounds = Rounds(request.job, blocks, master, tell)
            with contextlib.suppress(_Corrected), _job_errors():
                result = drive(rounds, **request.options)
                break
        if self._inputs != list(map(storages.describe, request.inputs)):
            self._finished = True
            raise messages.JobError('The input changed meanwhile. Run again.')
        with _job_errors():
            consumed, self._finished = consume(result), True
        tally, tasks = self._ledger.tally, len(master.tasks)
        runs = tally.worker_runs + tally.verifier_runs
        return consumed, {
            'caught': tally.caught,
            'replaced': {
                name: reason
                for name, reason in crew.replaced.items()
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

    def _blocks(self, tell: Tell) -> list[messages.Piece]:
        inputs = []
        for place, (url, size, _) in enumerate(self._inputs):
            if self._request.storage and url.startswith('file:'):
                tell('Uploading', place / len(self._inputs))
                url = self._storage.upload(url, f'input{place}', size)
            inputs.append((url, size))
        return storages.split(
            inputs,
            getattr(self._job, 'BOUNDARY', rb'\n|\r(?=[^\n])'),
            # Each round of a long job pays for each block.
            2**18 if hasattr(self._job, 'drive') else 16,
        )


class Rounds:
    """What a job's ``drive`` is given. Each call is a map and a reduce."""

    def __init__(
        self,
        job: str,
        blocks: list[messages.Piece],
        master: masters.Master,
        tell: Tell,
    ) -> None:
        self._job, self._blocks = job, blocks
        self._master, self._tell = master, tell
        self._numbers = itertools.count(1)
        self._used: list[tuple[ledgers.Entry, messages.Commitment | None]] = []

    def head(self) -> str:
        """The input's first lines."""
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
        mapped = self._stage(
            f'Round {number}, map',
            [
                messages.Task(self._job, [b], parts, params)
                for b in self._blocks
            ],
        )
        reduced = self._stage(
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

    def _stage(
        self, what: str, tasks: list[messages.Task]
    ) -> list[ledgers.Entry]:
        entries = self._master.run(
            {each.identity(): each for each in tasks},
            lambda part: self._tell(what, part),
        )
        if any(entry.stored != stored for entry, stored in self._used):
            raise _Corrected()
        self._used += [(each, each.stored) for each in entries]
        return entries


@contextlib.contextmanager
def _job_errors() -> Iterator[None]:
    try:
        yield
    except exception.ClrError:
        raise
    except Exception as error:
        raise messages.JobError(work.explain(error)) from None
