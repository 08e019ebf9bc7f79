"""Remember when each project made its first instance, for probation."""

from collections.abc import Collection
import datetime
import math
import time
from typing import Any

from nova.db.api import models
import sqlalchemy

from clr_scheduler.nova_adapter import databases

#: How often all projects are read, which takes a scan of the table.
REFRESH_SECONDS = 3600

_ROW = models.InstanceMapping
_OF_ALL = sqlalchemy.select(
    _ROW.project_id, sqlalchemy.func.min(_ROW.created_at)
).group_by(_ROW.project_id)
_OF_SOME = _OF_ALL.where(_ROW.project_id.in_(sqlalchemy.bindparam('projects')))


class FirstLaunches:
    """Reads Nova's instance mappings, which stay until they are archived."""

    def __init__(self) -> None:
        self._known: dict[str, float] = {}
        self._read_at = -math.inf

    def get(
        self, projects: Collection[str], new_since: float = math.inf
    ) -> dict[str, float]:
        """Return every project's time, in seconds since 1970.

        It asks anew about ``projects`` that had made no instance, or none
        before ``new_since``. Older instances may have been mapped since.
        """
        now = time.monotonic()
        if now - self._read_at >= REFRESH_SECONDS:
            self._take_in(databases.api_rows(_OF_ALL))
            self._read_at = now
        elif new := [
            p for p in projects if self._known.get(p, math.inf) >= new_since
        ]:
            self._take_in(databases.api_rows(_OF_SOME, projects=new))
        return self._known

    def _take_in(self, rows: list[Any]) -> None:
        earlier = {}
        for project, created in rows:
            first = seconds(created) if created else 0
            # Archiving must not put a project back on probation.
            if first < self._known.get(project, math.inf):
                earlier[project] = first
        if earlier:
            # Other threads may be reading the old one.
            self._known = self._known | earlier


def seconds(moment: datetime.datetime) -> float:
    """Turn one of Nova's times, which are UTC, into seconds since 1970."""
    return moment.replace(tzinfo=datetime.UTC).timestamp()
