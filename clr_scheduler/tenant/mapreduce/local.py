"""Run workers and a verifier as processes on this machine."""

from collections.abc import Collection
from collections.abc import Mapping
import contextlib
import multiprocessing
from multiprocessing import connection
import os
import pathlib
import signal
import threading

from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce import worker_pool


def local_clouds(workers: int) -> dict[str, str | None]:
    """Name a verifier, and workers in two imaginary clouds."""
    clouds: dict[str, str | None] = {'verifier': None}
    for number in range(workers):
        cloud = 'ab'[number % 2]
        clouds[f'{cloud}{number // 2 + 1}'] = cloud
    return clouds


class _Process:
    """A process that executes one order at a time."""

    def __init__(self, cache: pathlib.Path) -> None:
        context = multiprocessing.get_context('spawn')
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, cache))
        self._process.start()
        theirs.close()
        #: It has started, and has no order.
        self.idle = False
        #: Whose order it has.
        self.worker: str | None = None

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


class LocalFleet(worker_pool.Fleet):
    """A fleet whose workers take turns on a process for each core.

    The processes are the master's own, and so are trusted.
    """

    uneven = False

    def __init__(
        self,
        clouds: Mapping[str, str | None],
        cache: pathlib.Path,
        adversary: cheating.Adversary,
    ) -> None:
        self.clouds, self.adversary, self._cache = clouds, adversary, cache
        cache.mkdir(exist_ok=True)
        os.environ.update(work.ENVIRONMENT)
        self._cores = len(os.sched_getaffinity(0))
        self._processes: list[_Process] = []
        self._queue: dict[str, tuple[messages.Order, work.Compute]] = {}
        self._replies: list[tuple[str, messages.Reply]] = []

    def close(self) -> None:
        """Kill the processes, since a task may be stuck."""
        for each in self._processes:
            each.kill()

    def send(self, worker: str, order: messages.Order) -> None:
        """Queue an order for a core. A cheater's result is forged."""
        if not order.task:
            self._replies.append((worker, messages.Reply(order.id)))
            return
        cheats = worker in self.adversary.members and self.adversary.cheats(
            worker, order.task.identity()
        )
        self._queue[worker] = order, cheating.forge if cheats else work.compute

    def is_queued(self, worker: str) -> bool:
        """Return whether a worker's order is still waiting for a core."""
        return worker in self._queue

    def cancel(self, worker: str) -> None:
        """Free the core that a worker's overdue order is on."""
        for each in [e for e in self._processes if e.worker == worker]:
            each.kill()
            self._processes.remove(each)

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Return the replies that are ready, after at most half a second."""
        replies, self._replies = self._replies, []
        try:
            self._start_orders()
            pipes = [each.pipe for each in self._processes]
            ready = connection.wait(pipes, 0 if replies else 0.5)
            for each in self._processes:
                if each.pipe in ready:
                    if (reply := each.pipe.recv()) and each.worker:
                        replies.append((each.worker, reply))
                    each.idle, each.worker = True, None
        except (EOFError, OSError):
            raise messages.JobError(
                'A local worker was killed, perhaps for want of memory. The '
                'same command resumes the job.'
            ) from None
        return replies

    def _start_orders(self) -> None:
        """Give waiting orders to idle processes, and start more if need be."""
        busy = sum(bool(each.worker) for each in self._processes)
        while len(self._processes) < min(busy + len(self._queue), self._cores):
            self._processes.append(_Process(self._cache))
        idle = [each for each in self._processes if each.idle]
        for process, worker in zip(idle, list(self._queue), strict=False):
            process.pipe.send(self._queue.pop(worker))
            process.idle, process.worker = False, worker
            # They take turns, so that a job that differs between processes
            # is seen to differ on the verifier too.
            self._processes.remove(process)
            self._processes.append(process)


def _serve(pipe: connection.Connection, cache: pathlib.Path) -> None:
    """Execute orders until the master exits, even if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    # What a job prints must not get into the master's JSON.
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, OSError):
        pipe.send(None)
        while True:
            order, compute_result = pipe.recv()
            pipe.send(work.execute(order, cache, compute_result))
