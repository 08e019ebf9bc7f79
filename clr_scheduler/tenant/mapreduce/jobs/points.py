"""What the clustering jobs share: reading points, sampling, and sums."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
import heapq
import re
from typing import Any
import warnings
import zlib

import numpy as np

from clr_scheduler.common import text
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import portable

MAX_CLUSTERS = 1000
_SAMPLE = 2000
_NUMBER = re.compile(
    r'[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?', re.ASCII
)
#: For each separator, the numbers that may hold a thousands mark.
_GROUPED = {
    separator: re.compile(
        rf'(?<![\d.,])[1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\d.,])'
    )
    for separator, mark in [(';', '.'), ('\t', ','), (None, ',')]
}

Floats = portable.Floats
#: The file's separator, its width, and the lines above its data.
Layout = dict[str, Any]


def lines(block: str) -> list[str]:
    """Return a block's lines, without the blank ones."""
    return [
        each for each in re.split(r'[\r\n]+', block) if each.strip(' \t,;')
    ]


def find_layout(run: Any) -> Layout:
    """Detect the input's layout from its first lines.

    Leading lines that hold no number are taken for titles and headers.
    """
    above: list[str] = []
    for line in lines(run.head()):
        separator = next((e for e in ';\t,' if e in line), None)
        cells = _cells(line, separator)
        numeric = [bool(_NUMBER.fullmatch(each)) for each in cells]
        if all(numeric):
            return {
                'separator': separator,
                'width': len(cells),
                'above': above,
            }
        if any(numeric) and (separator or numeric[0]):
            raise _bad_line(line, len(cells))
        above.append(line)
    raise messages.JobError(
        'The input has no points near its start. Give a line of numbers for '
        'each point.'
    )


def read(block: str, layout: Layout) -> Floats:
    """Parse a block into an array with a row for each point."""
    separator, width = layout['separator'], layout['width']
    rows = [each for each in lines(block) if each not in layout['above']]
    found = []
    for line in rows:
        if separator in _GROUPED and (
            ambiguous := _GROUPED[separator].search(line)
        ):
            raise messages.JobError(
                f'{ambiguous[0]} can be read in two ways. Write it with no '
                f'thousands separator, or with one more decimal.'
            )
        plain = line if separator == ',' else line.replace(',', '.')
        plain = plain.replace('\u2212', '-')
        try:
            found.append([float(each) for each in _cells(plain, separator)])
        except ValueError:
            raise _bad_line(line, width) from None
        if len(found[-1]) != width:
            raise _bad_line(line, width)
    table = np.array(found, float).reshape(-1, width)
    if (
        too_large := np.flatnonzero(~(np.abs(table) < 1e100).all(axis=1))
    ).size:
        raise _bad_line(rows[too_large[0]], width)
    return table


def _cells(line: str, separator: str | None) -> list[str]:
    cells = line.rstrip(f' {separator or ""}').split(separator)
    return [each.strip(' "') for each in cells]


def _bad_line(line: str, width: int) -> messages.JobError:
    return messages.JobError(
        f'The line {text.quote(line)} must be {width} plain numbers. '
        f'Remove columns of names, and rows with gaps.'
    )


def check_positive(whole: bool = False, **values: object) -> None:
    """Raise JobError unless each option is a number above 0."""
    noun = 'whole number' if whole else 'number'
    for name, value in values.items():
        kinds = (int,) if whole else (int, float)
        if type(value) not in kinds or not 0 < value < 1e100:  # type: ignore[operator]
            raise messages.JobError(f'Give --set {name}= a {noun} above 0.')


def _sample(rows: Iterable[list[float]]) -> list[tuple[float, ...]]:
    return heapq.nsmallest(
        _SAMPLE,
        set(map(tuple, rows)),
        key=lambda row: (zlib.crc32(repr(row).encode()), row),
    )


def moments(
    block: str,
    layout: Layout,
    centres: Any,
    weigh: Callable[[Floats], Iterable[Floats]],
) -> Iterator[tuple[str | int, Any]]:
    """Yield each centre's weighted sums of 1, squared distance, and x.

    Before there are centres it yields a sample, drawn by hash so that every
    worker draws the same.
    """
    table = read(block, layout)
    if centres is None:
        yield 'sample', _sample(table.tolist())
        return
    distances = portable.squared_distances(table, np.array(centres))
    for index, weight in enumerate(weigh(distances)):
        mine = weight > 0
        columns = np.column_stack(
            [np.ones(mine.sum()), distances[index, mine], table[mine]]
        )
        yield index, portable.total(columns * weight[mine, None])


def reduce(key: str | int, values: list[Any]) -> Any:
    """Merge the blocks' samples, or add up a centre's sums."""
    if key == 'sample':
        return _sample(row for each in values for row in each)
    return portable.total(np.array(values))


def sums(run: Any, **params: Any) -> tuple[Floats, Floats, Floats]:
    """Run a round of ``moments``, and return its three kinds of sum."""
    table = np.array([row for _, row in sorted(run(**params))])
    return table[:, 0], table[:, 1], table[:, 2:]


def first_centres(
    run: Any, layout: Layout, count: int, at_most: bool = False
) -> tuple[Floats, Floats]:
    """Return starting centres, and the sample that they were fitted to.

    They are the best of several runs of k-means on the master.
    """
    from scipy.cluster import vq

    rows = np.array(dict(run(layout=layout))['sample'])
    count = min(count, len(rows)) if at_most else count
    if count > min(len(rows), MAX_CLUSTERS):
        raise messages.JobError(
            f'Ask for no more than {min(len(rows), MAX_CLUSTERS)} clusters.'
        )
    with warnings.catch_warnings(action='ignore'):
        tries = [
            vq.kmeans2(rows, count, minit='++', seed=seed)[0]
            for seed in range(8)
        ]
    return min(
        tries,
        key=lambda c: portable.squared_distances(rows, c).min(axis=0).sum(),
    ), rows


def converge(
    run: Any, k: int, start: Any, rounds: int, tolerance: float
) -> dict[str, Any]:
    """Move each centre to its weighted mean, until none moves."""
    check_positive(whole=True, k=k, rounds=rounds)
    check_positive(tolerance=tolerance)
    layout = find_layout(run)
    if start is None:
        centres, _ = first_centres(run, layout, k)
    elif (centres := np.array(start, float)).shape != (k, layout['width']):
        raise messages.JobError(
            f'Give --set start= {k} lists of {layout["width"]} numbers.'
        )
    for number in range(1, rounds + 1):  # noqa: B007
        sizes, squares, totals = sums(run, layout=layout, centres=centres)
        before, filled = centres, sizes[:, None] > 0
        centres = np.divide(
            totals, sizes[:, None], before.copy(), where=filled
        )
        radius = np.sqrt(squares.sum() / sizes.sum())
        if settled := np.abs(centres - before).max() <= tolerance * radius:
            break
    return {
        'centres': centres.tolist(),
        'weights': sizes.tolist(),
        'rounds': number,
        'converged': bool(settled),
    }
