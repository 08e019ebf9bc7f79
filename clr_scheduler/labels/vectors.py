"""What a task filter can see: the task vector and the system vector."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import functools
from typing import Any

AMOUNTS = 'vcpus', 'memory_mb', 'disk_gb'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The instance that is being placed."""

    vcpus: int
    memory_mb: int
    disk_gb: int
    count: int
    project: str
    trusted: bool
    moving: bool
    level: str
    #: The level's place, from 0 for the lowest.
    rank: int
    compartments: list[str]
    #: Empty if the project has none.
    tier: str


#: Gives one field of the system vector for every host, by the field's name.
#: Fields are worked out only when asked for, since some are costly.
Columns = Callable[[str], Sequence[Any]]


class Host:
    """The system vector of one host, as a plug-in sees it."""

    name: str
    vcpus: int
    memory_mb: int
    disk_gb: int
    free_vcpus: int
    free_memory_mb: int
    free_disk_gb: int
    instances: int
    load: float
    untrusted_share: float
    aggregates: list[str]
    metadata: dict[str, list[str]]

    def __init__(self, columns: Columns, row: int) -> None:
        self._columns, self._row = columns, row

    def __getattr__(self, field: str) -> Any:
        if field not in fields(Host):
            raise AttributeError(f'A host has no {field}.')
        return self._columns(field)[self._row]


@functools.cache
def fields(vector: type) -> dict[str, Any]:
    """Return the names and types of the fields of Task or Host."""
    return dict(vector.__annotations__)
