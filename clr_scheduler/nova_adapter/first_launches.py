"""Remember when each project made its first instance, for probation."""

from collections.abc import Collection
import datetime
import math
import time

from nova.db.api import models
import sqlalchemy

from clr_scheduler.nova_adapter import databases

#: How often all projects are read, which takes a scan of the table.
REFRESH_SECONDS = 3600


class FirstLaunches:
    """Reads Nova's instance mappings, which stay until they are archived."""

    def __init__(self) -> None:
        self._known: dict[str, float] = {}
        self._read_at = -math.inf

    def get(
        self, projects: Collection[str], cutoff: float
    ) -> dict[str, float]:
        """Return every project's time, in seconds since 1970.

        It asks anew about ``projects`` that had made no instance, or none
        before ``cutoff``. Older instances may have been mapped since.
        """
        row = models.InstanceMapping
        query = sqlalchemy.select(
            row.project_id, sqlalchemy.func.min(row.created_at)
        ).group_by(row.project_id)
        now = time.monotonic()
        if partial := now - self._read_at < REFRESH_SECONDS:
            new = [
                p for p in projects if self._known.get(p, math.inf) >= cutoff
            ]
            if not new:
                return self._known
            query = query.where(row.project_id.in_(new))
        earlier = {}
        for project, created in databases.api_rows(query):
            first = seconds(created) if created else 0
            # Archiving must not put a project back on probation.
            if first < self._known.get(project, math.inf):
                earlier[project] = first
        if earlier:
            # Other threads may be reading the old one.
            self._known = self._known | earlier
        if not partial:
            self._read_at = now
        return self._known


def seconds(moment: datetime.datetime) -> float:
    """Turn one of Nova's times, which are UTC, into seconds since 1970."""
    return moment.replace(tzinfo=datetime.UTC).timestamp()
