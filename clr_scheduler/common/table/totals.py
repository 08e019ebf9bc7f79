"""Find the rows that are totals of other rows.

Only arithmetic makes a row a total. A label such as "Subtotal" then tells it
from a coincidence. With only one of the two, the user is asked.
"""

import collections
from collections.abc import Collection
from collections.abc import Sequence
import itertools
import math
import re
from typing import NamedTuple

import numpy as np

from clr_scheduler.common.table import model
from clr_scheduler.common.table import notation
from clr_scheduler.common.table import records

_WORDS = (
    'total|sum|all|gesamt|somme|totaal|итого|всего|合计|合計|小计|小計|합계|'
    'mean|average|avg'
)
_LABEL = re.compile(
    rf'(grand |sub[- ]?|over|ins|zwischen)?({_WORDS})(s|e|me|a)?\W*', re.I
)
_MENTION = re.compile(rf'(\b|sub)({_WORDS})s?\b', re.I)
#: Labels that are also ordinary values, as "Average" is for a grade.
_EVERYDAY = re.compile(r'(all[aes]?|means?|averages?|avg)\W*', re.I)
_MEAN = re.compile(r'\b(mean|average|avg)\b', re.I)
_STATISTIC = re.compile(
    r'(median|(min|max)(imum)?|count|st(d|\.? ?dev)|variance)\W*', re.I
)
#: A summary at the end of a table has up to so many rows.
_SUMMARY_ROWS = 8
#: How far a labelled total may be off, as a sum of rounded cells is.
_ROUNDING = 0.005
#: A sum of fewer rows than this is often matched by chance.
_FEW = 5
#: How many earlier totals a total of totals may reach back over.
_REACH = 64


class Total(NamedTuple):
    """A row whose number is the sum, or the mean, of ``terms`` others."""

    row: int
    terms: int
    #: A cell says "Total" or the like, and nothing else.
    labelled: bool


def labels(chunk: records.Chunk) -> dict[int, str]:
    """Return the rows that mention a total, each with the cell that does."""
    lower = chunk.text.lower()
    if not any(word in lower for word in _WORDS.split('|')):
        return {}
    cells = {c for row in chunk.rows for c in row if c.lstrip()[:1] > '9'}
    mentions = {c for c in cells if is_label(c) or _MENTION.search(c)}
    return {
        number: min(found, key=lambda cell: (not is_label(cell), cell))
        for number, row in enumerate(chunk.rows)
        if (found := mentions.intersection(row))
    }


def is_label(cell: str) -> bool:
    """Return whether a cell says "Total" or the like, and nothing else."""
    return bool(_LABEL.fullmatch(cell.strip()))


def unexplained(
    chunk: records.Chunk,
    mentions: dict[int, str],
    found: Collection[int],
    first: bool,
    last: bool,
) -> dict[int, str]:
    """Return the rows that are labelled as totals but add up to none.

    Such a total may be out of date, weighted, or above its rows.
    """
    end = len(chunk.rows) - 1
    counts = collections.Counter(mentions.values())
    edges = {0 if first else None, end if last else None}
    doubts = {
        row: cell
        for row, cell in mentions.items()
        if row not in found
        and is_label(cell)
        and (not _is_everyday(cell) or (row in edges and counts[cell] == 1))
    }
    # "Max" is a name too, unless it stands in a summary below a total.
    start = max([*found, *doubts], default=end) + 1
    if last and end - start < _SUMMARY_ROWS:
        summary = {
            row: cell
            for row in range(start, end + 1)
            for cell in chunk.rows[row]
            if _STATISTIC.fullmatch(cell.strip())
        }
        if len(summary) > end - start:
            doubts |= summary
    return doubts


def _is_everyday(cell: str) -> bool:
    return bool(_EVERYDAY.fullmatch(cell.strip()))


class Finder:
    """Keeps one column's running sums from chunk to chunk."""

    def __init__(self) -> None:
        #: The sum and the count of the rows so far, without sure totals.
        self._sum, self._count = 0.0, 0
        #: The same, at the start and at the latest totals.
        self._starts = [(0.0, 0)]
        self._largest = 0.0
        #: Labels that are also on rows of data, as "Average" is for a grade.
        self._ordinary: set[str] = set()

    def find(
        self,
        values: model.Floats,
        rows: Sequence[model.Row],
        mentions: dict[int, str],
        last: bool,
    ) -> list[Total]:
        """Return the totals among the next rows, leaving out coincidences."""
        values = np.nan_to_num(values, posinf=0, neginf=0)
        while True:
            labelled = {
                row: is_label(cell)
                for row, cell in mentions.items()
                if cell not in self._ordinary and values[row]
            }
            matches = self._matches(values, labelled)
            if last and not self._count and not matches:
                matches = _leading(values, labelled)
            if not any(each.row in labelled for each in matches):
                matches = _heading_groups(values, labelled) or matches
            unmatched = labelled.keys() - {each.row for each in matches}
            if not unmatched:
                break
            # A common label goes first: its rows may have upset the sums.
            counts = collections.Counter(mentions[row] for row in unmatched)
            common = {cell for cell, count in counts.items() if count > 1}
            self._ordinary.update(common or counts)
        others = np.delete(values, [each.row for each in matches])
        largest = max(self._largest, np.abs(others).max(initial=0))
        unlabelled = [each for each in matches if each.row not in labelled]
        if not any(
            _is_striking(each, values, rows, largest, last)
            for each in unlabelled
        ):
            matches = [each for each in matches if each.row in labelled]
        if last and not matches and len(self._starts) == 1:
            matches = self._closing(values, rows, mentions)
        # One "Average" amid the rows may be a grade that happens to fit.
        if len(mentions) == len(matches) == 1:
            (only,) = matches
            if 0 < only.row < len(rows) - 1 and _is_everyday(
                mentions.get(only.row, '')
            ):
                matches = [only._replace(labelled=False)]
        data = values.copy()
        data[[each.row for each in matches]] = 0
        sums = self._sum + np.cumsum(data)
        counts = self._count + np.cumsum(data != 0)
        self._starts += [(sums[e.row], counts[e.row]) for e in matches]
        del self._starts[1:-_REACH]
        self._sum, self._count = float(sums[-1]), int(counts[-1])
        self._largest = max(self._largest, np.abs(data).max())
        return matches

    def _closing(
        self,
        values: model.Floats,
        rows: Sequence[model.Row],
        mentions: dict[int, str],
    ) -> list[Total]:
        """Return the last row, if it is roughly the others' sum or mean."""
        end, value = len(values) - 1, values[-1]
        total = self._sum + values[:-1].sum()
        count = self._count + int(np.count_nonzero(values[:-1]))
        if count < 2 or not value:
            return []
        mention = mentions.get(end, '')
        if is_label(mention):
            return []
        largest = max(self._largest, np.abs(values[:-1]).max(initial=0))
        # Under a phrase such as "Total pay", the sum may be out of date.
        slack = 0.3 if mention else _ROUNDING
        is_sum = (
            count > 2
            and abs(value) > largest * (1.5 if mention else 1)
            and math.isclose(value, total, rel_tol=slack)
            and (count >= _FEW or mention or not all(rows[-1]))
        )
        is_mean = (
            math.isclose(value, total / count, rel_tol=_ROUNDING)
            and (value != values[:-1]).any()
            and (_MEAN.search(mention) or _lacks_its_name(rows))
        )
        return [Total(end, count, False)] if is_sum or is_mean else []

    def _matches(
        self, values: model.Floats, labelled: dict[int, bool]
    ) -> list[Total]:
        """Return each row that equals the sum since the start or a total."""
        plain = self._sum + np.cumsum(values) - values
        suspects = np.zeros(len(values), bool)
        for start, _ in self._starts:
            suspects |= np.isclose(values, plain - start, 1e-9, 0)
        if not labelled and not (suspects & (values != 0)).any():
            return []
        found: list[Total] = []
        total, count, starts = self._sum, self._count, list(self._starts)
        for row, value in enumerate(values.tolist()):
            if not value:
                continue
            label = labelled.get(row)
            if (
                found
                and found[-1].row not in labelled
                and suspects[row]
                and math.isclose(value, plain[row])
            ):
                # It sums the earlier matches too, so they are data.
                total, count = plain[row], count + len(found)
                found, starts = [], list(self._starts)
            if terms := _terms(value, total, count, starts, label):
                found.append(Total(row, terms, bool(label)))
                starts.append((total, count))
                del starts[1:-_REACH]
            else:
                total, count = total + value, count + 1
        return found


def _lacks_its_name(rows: Sequence[model.Row]) -> bool:
    """Return whether only the last row has an empty first cell."""
    return not rows[-1][0].strip() and all(e[0].strip() for e in rows[:-1])


def _terms(
    value: float,
    total: float,
    count: int,
    starts: list[tuple[float, int]],
    label: bool | None,
) -> int:
    """Return how many rows a value sums up, or 0 if it sums up none."""
    if label is None:
        for start, before in starts[0], starts[-1]:
            if math.isclose(value, total - start):
                terms = count - before
                return terms if terms > 1 or before else 0
        return 0
    for start, before in reversed(starts):
        if terms := count - before:
            whole = total - start
            if (label or terms > 1 or before) and math.isclose(
                value, whole, rel_tol=_ROUNDING
            ):
                return terms
            mean = whole / terms
            if label and terms > 1 and math.isclose(value, mean, rel_tol=0.02):
                return terms
    return 0


def _leading(values: model.Floats, labelled: dict[int, bool]) -> list[Total]:
    """Return the first row, if it is the total of those below it."""
    count = int(np.count_nonzero(values[1:]))
    slack = _ROUNDING if 0 in labelled else 1e-9
    if count > 1 and math.isclose(values[0], values[1:].sum(), rel_tol=slack):
        return [Total(0, count, labelled.get(0, False))]
    return []


def _heading_groups(
    values: model.Floats, labelled: dict[int, bool]
) -> list[Total]:
    """Return the labelled rows that sum those below, up to the next label."""
    found: list[Total] = []
    for row, stop in itertools.pairwise([*sorted(labelled), len(values)]):
        below = values[row + 1 : stop]
        terms = int(np.count_nonzero(below))
        if (terms > 1 or found) and math.isclose(
            values[row], below.sum(), rel_tol=_ROUNDING
        ):
            found.append(Total(row, terms, labelled[row]))
    return found


def _is_striking(
    total: Total,
    values: model.Floats,
    rows: Sequence[model.Row],
    largest: float,
    last: bool,
) -> bool:
    """Return whether a sum with no label is more than a likely accident."""
    row, value = total.row, abs(values[total.row])
    # Gains and losses may add up to less than one of them.
    digits = len(f'{value:.8e}'.partition('e')[0].strip('0')) - 1
    closing = last and row == len(values) - 1 and digits > 2
    if total.terms < 2 or not (value > largest or closing):
        return False
    if total.terms >= _FEW or 0 < row < total.terms:
        return True
    span = slice(max(row - total.terms, 0), (row or total.terms) + 1)
    # 10, 20, 30 is a series.
    if len(set(np.diff(values[span]).round(9))) == 1:
        return False
    columns = zip(*(rows[span] if row else rows[span][::-1]), strict=False)
    return all(map(_may_end_in_total, columns))


def _may_end_in_total(column: Sequence[str]) -> bool:
    """Return whether the last cell is no number, or sums up the others."""
    cells = [each.strip() for each in column]
    values = notation.read(cells, notation.evident_mark(cells) or '.')
    if np.isnan(values).any():
        return True
    sums = values[:-1].sum(), values[:-1].mean()
    return bool(np.isclose(values[-1], sums, _ROUNDING, 0).any())
