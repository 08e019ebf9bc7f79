"""Read a table's columns, a chunk at a time or whole."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import gzip
import io
import itertools
import pathlib
import re
from typing import IO
from typing import TextIO
import zlib

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.common.table import converter as converters
from clr_scheduler.common.table import layout as layouts
from clr_scheduler.common.table import model
from clr_scheduler.common.table import records

#: Tells the layout from a file's head, or raises ValueError.
FindLayout = Callable[[records.Head], model.Layout]


def read(
    path: pathlib.Path,
    numbers: Sequence[str],
    texts: Sequence[str] = (),
    options: model.Options | None = None,
    most_rows: int | None = None,
) -> model.Table:
    """Read the named columns of a whole file."""
    kinds = dict.fromkeys(numbers, model.Kind.NUMBER)
    kinds |= dict.fromkeys(texts, model.Kind.TEXT)
    return read_layout(
        path, lambda head: layouts.by_name(head, kinds), options, most_rows
    )


def read_layout(
    path: pathlib.Path,
    find: FindLayout,
    options: model.Options | None = None,
    most_rows: int | None = None,
) -> model.Table:
    """Read the columns that ``find`` chooses, in one pass over a file."""
    parts, count = [], 0
    with open_file(path) as file:
        for part in chunks(file, str(path), find, options or model.Options()):
            parts.append(part)
            count += len(part.lines)
            if most_rows is not None and count > most_rows:
                raise exception.InvalidTable(
                    f'{path} has over {most_rows:,} rows. Split the file.'
                )
    numbers, texts = parts[0].numbers, parts[0].texts
    return model.Table(
        str(path),
        np.concatenate([each.lines for each in parts]),
        {n: np.concatenate([e.numbers[n] for e in parts]) for n in numbers},
        {n: [cell for e in parts for cell in e.texts[n]] for n in texts},
        [note for each in parts for note in each.notes],
    )


def open_file(path: pathlib.Path) -> IO[bytes]:
    """Open a file for ``chunks``."""
    with _translate_errors(str(path)):
        return path.open('rb')


def chunks(
    file: IO[bytes], source: str, find: FindLayout, options: model.Options
) -> Iterator[model.Table]:
    """Yield a file's rows in runs, so that memory doesn't grow with it.

    ``source`` is its name, for errors. It is unpacked if that ends in .gz.
    """
    with _translate_errors(source):
        packed = source.lower().endswith('.gz')
        stream = io.TextIOWrapper(
            gzip.GzipFile(fileobj=file) if packed else file,
            'utf-8-sig',
            newline='',
        )
        head = records.Head(stream, options)
        layout = find(head)
        converter, count = converters.Converter(source, layout, options), 0
        raw = records.chunks(stream, head, layout.delimiter)
        data = filter(lambda each: each.rows, _data_rows(raw, layout, options))
        for chunk, following in itertools.pairwise(
            itertools.chain(data, [None])
        ):
            assert chunk
            part = converter.convert(chunk, last=following is None)
            count += len(part.lines)
            yield part
        if not count:
            raise ValueError('there are no rows below the header. Add some.')


def chunk_characters() -> int:
    """Return about how much of a file's text makes one of ``chunks``."""
    return records.CHUNK_CHARACTERS


def row_lengths(file: TextIO) -> Iterator[int]:
    """Yield the characters of each row, of however many lines it is."""
    head = records.Head(file, model.Options())
    _, delimiter = layouts.width_and_delimiter(head)
    for chunk in records.chunks(file, head, delimiter, lenient=True):
        lines = io.StringIO(chunk.text, newline='').readlines()
        starts = [each - chunk.lines[0] for each in chunk.lines]
        yield from np.add.reduceat(list(map(len, lines)), starts).tolist()


@contextlib.contextmanager
def _translate_errors(source: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise exception.InvalidTable(
            f'{source} is not UTF-8 text. Save it as UTF-8 CSV, and name it '
            f'*.gz if it is compressed.'
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, 'strerror', None) or error
        raise exception.InvalidTable(
            f'Cannot read {source}: {cause}. Check the name and the file.'
        ) from None
    except ValueError as error:
        raise exception.InvalidTable(f'In {source}, {error}') from None


def _data_rows(
    raw: Iterator[records.Chunk], layout: model.Layout, options: model.Options
) -> Iterator[records.Chunk]:
    """Drop titles, headers and empty rows, and give the rest one width."""
    width, place = layout.width, layout.columns[0].place
    # A header that the user had to point out looks like data, so may be some.
    repeats = set() if options.header else set(map(_keys, layout.above))
    # Only a row that has one of these in its first column needs a look.
    odd = {''} | {
        mark + cell.lower()
        for row in layout.above
        for cell in row[place : place + 1]
        for mark in ('', '\ufeff')
    }
    skip, ragged = len(layout.above), False
    for chunk in raw:
        rows, lines = chunk.rows[skip:], chunk.lines[skip:]
        skip = max(skip - len(chunk.rows), 0)
        suspects = [
            number
            for number, row in enumerate(rows)
            if len(row) != width or row[place].strip().lower() in odd
        ]
        regular = any(len(row) == width and any(row) for row in rows)
        for number in suspects:
            row = rows[number]
            if not ''.join(row).strip() or (
                (len(row) < width or row[place].strip().lower() in odd)
                and _keys(row) in repeats
            ):
                rows[number] = []
            else:
                rows[number] = _fitted(row, layout, lines[number], regular)
                if number == len(rows) - 1 and not ragged:
                    _check_end(row, layout, lines[number], chunk.text)
                ragged |= len(row) < width
        if suspects:
            lines = list(itertools.compress(lines, rows))
            rows = list(filter(None, rows))
        yield records.Chunk(rows, lines, chunk.text)


def _check_end(
    row: model.Row, layout: model.Layout, line: int, text: str
) -> None:
    """Refuse a file that stops within its last row, where others are full."""
    # A number that is missing altogether gets an error of its own.
    lacks_number = any(
        each.place >= len(row) and each.kind == model.Kind.NUMBER
        for each in layout.columns
    )
    if len(row) < layout.width and text[-1] not in '\r\n' and not lacks_number:
        raise ValueError(
            f'line {line} stops before its last cells, as if the file was cut '
            f'off. Copy it again or, if it is whole, end it with a line break.'
        )


def _keys(row: model.Row) -> tuple[str, ...]:
    return tuple(filter(None, map(layouts.key, row)))


def _fitted(
    row: model.Row, layout: model.Layout, line: int, regular: bool
) -> model.Row:
    """Pad or trim a row. ``regular`` says that others have the right width."""
    width = layout.width
    if layout.open_ended and len(row) < width:
        raise ValueError(
            f'line {line} has too few cells. Give each row all its columns, '
            f'and put quotes around a text that has line breaks.'
        )
    if len(row) <= width:
        return row + [''] * (width - len(row))
    if layout.open_ended and layout.delimiter == '\t':
        return [*row[: width - 1], '\t'.join(row[width - 1 :])]
    # 52,000 may have pushed an empty last cell out.
    split = (
        layout.delimiter == ','
        and (regular or all(e.place < width - 1 for e in layout.columns))
        and any(
            re.fullmatch(r'\d{3}(\.\d*)?', b) and a[-1:].isdigit()
            for a, b in itertools.pairwise(row)
        )
    )
    if split or ''.join(row[width:]).strip():
        raise ValueError(
            f'line {line} has more cells than the table has columns. Put '
            f'quotes around a value that holds the separator, give each '
            f'column a name, even a row index, or give --delimiter.'
        )
    return row[:width]
