"""Workers and a verifier that take turns on this machine's cores."""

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


def pretend_clouds(workers: int) -> dict[str, str | None]:
    clouds: dict[str, str | None] = {'verifier': None}
    for number in range(workers):
        cloud = 'ab'[number % 2]
        clouds[f'{cloud}{number // 2 + 1}'] = cloud
    return clouds


class LocalFleet:
    """The pool's processes are the master's own, and so are trusted."""

    def __init__(
        self, shelf: pathlib.Path, workers: int, cheaters: float, rate: float
    ) -> None:
        self.clouds = pretend_clouds(workers)
        whole = round(cheaters * workers) / workers
        self.adversary = cheating.Adversary(
            self.clouds, whole, rate, random.SystemRandom()
        )
        shelf.mkdir(exist_ok=True)
        self._shelf = shelf
        os.environ.update(work.ENVIRONMENT)
        self._pool = futures.ProcessPoolExecutor(
            min(len(os.sched_getaffinity(0)), workers + 1),
            multiprocessing.get_context('spawn'),
            _follow_master,
        )
        self._running: dict[futures.Future[messages.Reply], str] = {}

    def close(self) -> None:
        # A task may be stuck, and its result is no longer wanted.
        for each in multiprocessing.active_children():
            each.kill()
        self._pool.shutdown(cancel_futures=True)

    def send(self, worker: str, order: messages.Order) -> None:
        cheats = (
            order.task
            and worker in self.adversary.members
            and self.adversary.cheats(worker, order.task.identity())
        )
        make = cheating.forge if cheats else work.compute
        future = self._pool.submit(work.obey, order, self._shelf, make)
        self._running[future] = worker

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        done, _ = futures.wait(self._running, 0.5, futures.FIRST_COMPLETED)
        try:
            return [(self._running.pop(each), each.result()) for each in done]
        except futures.BrokenExecutor:
            raise messages.JobError(
                'A local worker was killed, perhaps for want of memory. The '
                'same command resumes the job.'
            ) from None


def _follow_master() -> None:
    """End with the master, however that ends."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    # What a job prints must not get into the master's JSON.
    os.dup2(2, 1)
