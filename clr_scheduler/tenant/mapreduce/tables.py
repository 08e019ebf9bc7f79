"""Read a built-in job's tables once, at home, and store their columns.

Totals and decimal marks can be told only from a whole file. Workers then get
blocks of clean columns, which they need not parse again in each round.
"""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import dataclasses
import hashlib
import itertools
from typing import IO
from typing import Any

import msgspec
import numpy as np

from clr_scheduler.common import table
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import urls

#: A block is a list of runs of rows, each a list of columns.
_Run = list[bytes | list[str]]
_FLOAT = '<f8'
_NO_OPTIONS = table.Options(skip_missing=False)


@dataclasses.dataclass(frozen=True)
class Format:
    """What the user says about how the tables are written."""

    columns: Sequence[str] = ()
    options: table.Options = _NO_OPTIONS


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a job needs of a table."""

    #: Is passed the file's head, and the columns that the user named.
    find: Callable[[table.Head, Sequence[str]], table.Layout]
    #: Raises an error for a row that the job can't take.
    check: Callable[[table.Table], None]


class Stager:
    """Turns tables into blocks, and keeps their columns' names and notes."""

    def __init__(self, schema: Schema, form: Format) -> None:
        self._schema, self._form = schema, form
        self.columns: list[str] = []
        self.notes: list[str] = []

    def stage(
        self,
        source: urls.Input,
        size: int,
        target: IO[bytes],
        url: str,
        progress: Callable[[float], object],
    ) -> list[messages.Piece]:
        """Write a table to ``target``, which is at ``url``, in blocks."""
        pieces, start = [], 0
        count = max(size // table.chunk_characters(), 1)
        runs = self._runs(source, progress)
        while block := list(itertools.islice(runs, count)):
            target.write(content := msgspec.msgpack.encode(block))
            digest = hashlib.sha256(content).hexdigest()
            pieces.append(
                messages.Piece(url, start, start + len(content), digest)
            )
            start += len(content)
        return pieces

    def _runs(
        self, source: urls.Input, progress: Callable[[float], object]
    ) -> Iterator[_Run]:
        def find(head: table.Head) -> table.Layout:
            return self._schema.find(head, self._form.columns)

        with urls.open_url(source.url) as file:
            parts = table.chunks(file, source.name, find, self._form.options)
            for number, part in enumerate(parts):
                self._schema.check(part)
                self.notes += part.notes
                columns: dict[str, bytes | list[str]] = {
                    name: each.astype(_FLOAT).tobytes()
                    for name, each in part.numbers.items()
                }
                columns |= part.texts
                if len(part.lines):
                    order = self._order(list(columns), source)
                    yield [columns[name] for name in order]
                read = number * table.chunk_characters()
                progress(min(read / max(source.size, 1), 1))

    def _order(self, names: list[str], source: urls.Input) -> list[str]:
        """Return a file's columns in the order of the first file's."""
        first = self.columns = self.columns or names
        by_case = {each.casefold(): each for each in names}
        if sorted(by_case) == sorted(map(str.casefold, first)):
            return [by_case[each.casefold()] for each in first]
        unnamed = names[0].isdecimal() or first[0].isdecimal()
        if names != first and not (unnamed and len(names) == len(first)):
            raise messages.JobError(
                f'{source.name} has the columns {", ".join(names):.200}, but '
                f'the first file has {", ".join(first):.200}. Choose the same '
                f'ones in all with --column.'
            )
        return names


def columns(block: bytes) -> list[Any]:
    """Return a block's columns, each an array of numbers or a list of text."""
    runs = zip(*msgspec.msgpack.decode(block), strict=True)
    return [
        np.frombuffer(b''.join(each), _FLOAT)
        if isinstance(each[0], bytes)
        else list(itertools.chain.from_iterable(each))
        for each in runs
    ]
