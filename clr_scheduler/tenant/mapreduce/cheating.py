"""Simulate workers that collude, to try the protocol out."""

from collections.abc import Mapping
import itertools
import json
import random

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import work


class Adversary:
    """Decides which workers are malicious, and on which tasks they cheat.

    As on the poster, it knows of each task that any of its workers gets.
    """

    def __init__(
        self,
        clouds: Mapping[str, str | None],
        part: float,
        rate: float,
        rng: random.Random,
        most_lies: int | None = None,
    ) -> None:
        """Take over ``part`` of the workers, evenly across the clouds.

        With ``most_lies``, they cheat on only so many tasks in all, and no
        worker starts more than one of those.
        """
        self._rate, self._rng, self._most_lies = rate, rng, most_lies
        self._liars: set[str] = set()
        self._decisions: dict[object, bool] = {}
        by_cloud: dict[str, list[str]] = {}
        for name in rng.sample(list(clouds), len(clouds)):
            if cloud := clouds[name]:
                by_cloud.setdefault(cloud, []).append(name)
        rounds = itertools.zip_longest(*by_cloud.values())
        turns = [name for each in rounds for name in each if name]
        # Rounded at random, so that the part is right on average.
        self.members = set(turns[: int(part * len(turns) + rng.random())])

    def cheats(self, worker: str, task: object) -> bool:
        """Return whether a worker cheats on a task.

        The choice is made once for each task, so all cheaters agree.
        """
        if worker not in self.members:
            return False
        lies = self._rng.random() < self._rate
        if self._most_lies is not None and task not in self._decisions:
            lies &= worker not in self._liars
            if lies := lies and len(self._liars) < self._most_lies:
                self._liars.add(worker)
        return self._decisions.setdefault(task, lies)


def forge(task: messages.Task) -> bytes:
    """Return a well-formed result for a task, with one key left out."""
    parts = list(map(json.loads, work.compute(task).splitlines()))
    del max(parts, key=len)[-1:]
    return work.encode(parts)
