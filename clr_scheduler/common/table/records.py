"""Cut a file into rows of cells, a chunk at a time."""

from collections.abc import Iterator
import csv
import functools
import io
import itertools
from typing import NamedTuple
from typing import TextIO

from clr_scheduler.common.table import model

#: The likelier first, where several fit: commas also stand in numbers.
DELIMITERS = '\t;|,'
#: How far down the header may stand, below a title or notes.
HEADER_LINES = 50
MAX_LINE_CHARACTERS = 2**26
CHUNK_CHARACTERS = 2**18
_HEAD_LINES = 4 * HEADER_LINES


class Chunk(NamedTuple):
    """Whole rows, the line on which each starts, and their text."""

    rows: list[model.Row]
    lines: list[int]
    text: str


class Head:
    """A file's first lines, from which to tell its layout."""

    def __init__(self, file: TextIO, options: model.Options) -> None:
        self.options = options
        self.lines = _read_lines(file, CHUNK_CHARACTERS)
        self.rows = functools.cache(self._rows)

    def delimiters(self, candidates: str = DELIMITERS) -> str:
        """Return the delimiter that the user gave, or else the candidates."""
        return self.options.delimiter or candidates

    def _rows(self, delimiter: str) -> list[model.Row]:
        lines = self.lines[:_HEAD_LINES]
        rows = _parse(lines, iter(()), delimiter, 1, lenient=True).rows
        return [[cell.strip() for cell in row] for row in rows]


def chunks(
    file: TextIO, head: Head, delimiter: str, lenient: bool = False
) -> Iterator[Chunk]:
    """Yield all of a file's rows. If ``lenient``, an open quote is text."""
    more = itertools.chain.from_iterable(iter(lambda: _read_lines(file), []))
    lines, number = list(head.lines), 1
    while lines:
        yield _parse(lines, more, delimiter, number, lenient)
        number += len(lines)
        lines = _read_lines(file, CHUNK_CHARACTERS)


def _read_lines(file: TextIO, characters: int = 0) -> list[str]:
    """Read so many characters, and on to the end of a line."""
    start, rest = file.read(characters), file.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise ValueError(
            f'a line has {MAX_LINE_CHARACTERS:,} characters or more. Give a '
            f'table, with a line for each row.'
        )
    if not characters:
        return [rest] if rest else []
    return io.StringIO(start + rest, newline='').readlines()


def _parse(
    lines: list[str],
    more: Iterator[str],
    delimiter: str,
    number: int,
    lenient: bool = False,
) -> Chunk:
    """Parse lines, of which the first has the given number.

    While a quoted cell is open at their end, they are extended from ``more``.
    """

    def source(start: int) -> Iterator[str]:
        yield from map(lines.__getitem__, range(start, len(lines)))
        for line in more:
            lines.append(line)
            yield line

    csv.field_size_limit(MAX_LINE_CHARACTERS)
    rows: list[model.Row] = []
    starts: list[int] = []
    done = 0
    while (start := done) < len(lines):
        reader = csv.reader(
            source(start),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in reader:
                end = start + reader.line_num
                if end - done > 1 and delimiter == '\t' and _holds_rows(row):
                    raise csv.Error()
                rows.append(row)
                starts.append(number + done)
                if (done := end) == len(lines):
                    break
        except csv.Error:
            line = lines[done]
            rows.append(_misquoted(line, delimiter, number + done, lenient))
            starts.append(number + done)
            done += 1
    return Chunk(rows, starts, ''.join(lines))


def _holds_rows(row: model.Row) -> bool:
    """Return whether two stray quotes have swallowed the rows between them."""
    return any('\t' in cell for cell in row)


def _misquoted(
    line: str, delimiter: str, number: int, lenient: bool
) -> model.Row:
    """Split a line whose quotes break the rules of CSV."""
    # Most programs that write tabs don't quote, so these quotes are text.
    if delimiter == '\t':
        return line.rstrip('\r\n').split('\t')
    if line.count('"') % 2 and not lenient:
        raise ValueError(
            f'line {number} opens a quote that is not closed. Check its '
            f'quotes, and double any that is part of a text.'
        )
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
