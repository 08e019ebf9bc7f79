"""What the table reader is told, and what it returns."""

from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import enum
from typing import Literal
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from clr_scheduler.common import exception

Floats = npt.NDArray[np.float64]
Row = list[str]


@dataclasses.dataclass(frozen=True)
class Options:
    """The user's answers to what a file leaves open. None means detect it."""

    delimiter: str | None = None
    #: The decimal mark, for a column that can be read both ways.
    decimal: str | None = None
    #: Whether the table's first row names its columns.
    header: bool | None = None
    #: What to do with a row that is the sum of others.
    totals: Literal['drop', 'keep'] | None = None
    #: Leave out rows that lack a number. None if the command can't do that.
    skip_missing: bool | None = None


class Kind(enum.Enum):
    """How a column's cells are read."""

    TEXT = enum.auto()
    NUMBER = enum.auto()
    #: A number, or an empty cell, which is read as NaN.
    NUMBER_OR_EMPTY = enum.auto()


class Column(NamedTuple):
    """A column to read. Its ``place`` counts from 0."""

    name: str
    place: int
    kind: Kind


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a table's rows start, and which of their cells to read."""

    delimiter: str
    #: The titles and the header. Files that were joined repeat them.
    above: Sequence[Row]
    width: int
    columns: Sequence[Column]
    #: The last column is free text. It must be there, and may hold bare tabs.
    open_ended: bool = False
    #: Rows are records, whose sizes often double, so that one column's sum
    #: is no sign of a total. All of a row's numbers must be sums.
    whole_totals: bool = False
    #: Cells that stand for a number, and that number.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Table:
    """Some columns of a file, or of a run of its rows, by name."""

    source: str
    #: The line on which each row starts.
    lines: npt.NDArray[np.int64]
    numbers: dict[str, Floats]
    texts: dict[str, list[str]]
    #: What the user should be told, such as that a total was left out.
    notes: list[str]

    def error(self, row: int, problem: str) -> exception.InvalidTable:
        """Return an error that names the file, and the line of a row."""
        return exception.InvalidTable(
            f'In {self.source} at line {self.lines[row]}, {problem}'
        )
