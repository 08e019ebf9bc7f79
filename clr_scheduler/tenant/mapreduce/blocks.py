"""Cut a job's inputs into blocks, one for each map task.

The same inputs always give the same blocks. No whole file is held in memory.
"""

import codecs
from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import io
import itertools
import re
from typing import IO

from clr_scheduler.common import table
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import urls

MAX_BLOCK_BYTES = 2**25
MAX_LINE_BYTES = 2**26
MAX_INPUT_BYTES = 2**39

_LINE_END = rb'\n|\r(?=[^\n])'
_TABLE_SUFFIXES = '.csv', '.tsv'


def block_size(inputs: Sequence[urls.Input], least: int) -> int:
    """Return how many bytes of input a block should have."""
    total = sum(each.size for each in inputs)
    if total > MAX_INPUT_BYTES:
        raise messages.JobError(
            f'The input is over {MAX_INPUT_BYTES >> 30} GiB. Run it in parts.'
        )
    # Catching cheaters takes many tasks, so even a small job is split up.
    size = max(total // 128, min(total // 32, 2**20), least)
    return min(size, MAX_BLOCK_BYTES)


def split(
    source: urls.Input,
    name: str,
    size: int,
    boundary: bytes | None,
    progress: Callable[[float], object],
) -> list[messages.Piece]:
    """Cut a text after a ``boundary``, or else after a line or a table's row.

    ``name`` is that of the user's file, of which ``source`` may be a copy.
    """
    pieces, start = [], 0
    with urls.open_url(source.url) as file:
        if not boundary and name.lower().endswith(_TABLE_SUFFIXES):
            stops = _row_ends(file, size)
        else:
            stops = _matches(file, source.size, size, boundary or _LINE_END)
        for stop in itertools.chain(stops, [source.size]):
            if stop > start:
                pieces.append(messages.Piece(source.url, start, stop))
                progress((start := stop) / source.size)
    return pieces


def _matches(
    file: IO[bytes], end: int, size: int, pattern: bytes
) -> Iterator[int]:
    stop = 0
    while (start := stop + size) < end:
        file.seek(stop := start)
        while block := file.read(2**14):
            if match := re.search(pattern, block):
                stop += match.end()
                break
            if (stop := stop + len(block)) - start > MAX_LINE_BYTES:
                raise ValueError(f'a line is over {MAX_LINE_BYTES >> 20} MiB')
        yield stop


def _row_ends(file: IO[bytes], size: int) -> Iterator[int]:
    """Yield ends of rows. Only reading all tells what is inside quotes."""
    mark = codecs.BOM_UTF8
    file.seek(start := len(mark) * (file.read(len(mark)) == mark))
    # Latin-1 has a character for each byte, so lengths are offsets.
    stream, stop = io.TextIOWrapper(file, 'latin-1', newline=''), start
    for length in table.row_lengths(stream):
        if (stop := stop + length) - start >= size:
            yield (start := stop)
