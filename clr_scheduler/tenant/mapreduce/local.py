"""Run workers and a verifier as processes on this machine."""

from collections.abc import Collection
from concurrent import futures
import multiprocessing
import os
import pathlib
import random
import signal
import threading

from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import work


def local_clouds(workers: int) -> dict[str, str | None]:
    """Name a verifier, and workers in two imaginary clouds."""
    clouds: dict[str, str | None] = {'verifier': None}
    for number in range(workers):
        cloud = 'ab'[number % 2]
        clouds[f'{cloud}{number // 2 + 1}'] = cloud
    return clouds


class LocalFleet:
    """A fleet whose workers share a pool of local processes.

    The processes are the master's own, and so are trusted.
    """

    def __init__(
        self, cache: pathlib.Path, workers: int, cheaters: float, rate: float
    ) -> None:
        self.clouds = local_clouds(workers)
        rounded = round(cheaters * workers) / workers
        self.adversary = cheating.Adversary(
            self.clouds, rounded, rate, random.SystemRandom()
        )
        cache.mkdir(exist_ok=True)
        self._cache = cache
        os.environ.update(work.ENVIRONMENT)
        self._executor = futures.ProcessPoolExecutor(
            min(len(os.sched_getaffinity(0)), workers + 1),
            multiprocessing.get_context('spawn'),
            _exit_with_master,
        )
        self._running: dict[futures.Future[messages.Reply], str] = {}

    def close(self) -> None:
        """Kill the processes."""
        # A task may be stuck, and its result is no longer wanted.
        for each in multiprocessing.active_children():
            each.kill()
        self._executor.shutdown(cancel_futures=True)

    def send(self, worker: str, order: messages.Order) -> None:
        """Submit an order to the pool. A cheater's result is forged."""
        cheats = (
            order.task
            and worker in self.adversary.members
            and self.adversary.cheats(worker, order.task.identity())
        )
        compute_result = cheating.forge if cheats else work.compute
        future = self._executor.submit(
            work.execute, order, self._cache, compute_result
        )
        self._running[future] = worker

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Return the replies that are ready, after at most half a second."""
        done, _ = futures.wait(self._running, 0.5, futures.FIRST_COMPLETED)
        try:
            return [(self._running.pop(each), each.result()) for each in done]
        except futures.BrokenExecutor:
            raise messages.JobError(
                'A local worker was killed, perhaps for want of memory. The '
                'same command resumes the job.'
            ) from None


def _exit_with_master() -> None:
    """Make this process exit when the master does, even if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    # What a job prints must not get into the master's JSON.
    os.dup2(2, 1)
