"""Turn a table's rows into columns of numbers and text."""

import itertools

import numpy as np
import numpy.typing as npt

from clr_scheduler.common import text
from clr_scheduler.common.table import model
from clr_scheduler.common.table import notation
from clr_scheduler.common.table import records
from clr_scheduler.common.table import totals


class Converter:
    """Turns rows into columns, remembering decimal marks and running sums."""

    def __init__(
        self, source: str, layout: model.Layout, options: model.Options
    ) -> None:
        self._source, self._layout, self._options = source, layout, options
        self._numeric = [
            each for each in layout.columns if each.kind != model.Kind.TEXT
        ]
        self._marks: dict[str, str] = {}
        self._first = True
        self._finders = {each.name: totals.Finder() for each in self._numeric}

    def convert(self, chunk: records.Chunk, last: bool) -> model.Table:
        """Return the next rows' columns, without totals."""
        cells = {
            name: [row[place].strip() for row in chunk.rows]
            for name, place, _ in self._layout.columns
        }
        if aliases := self._layout.aliases:
            for name, _, _ in self._numeric:
                cells[name] = [aliases.get(each, each) for each in cells[name]]
        table = model.Table(self._source, np.array(chunk.lines), {}, {}, [])
        self._find_marks(table, cells, chunk.rows)
        for name, _, _ in self._numeric:
            mark = self._marks.get(name, '.')
            table.numbers[name] = notation.read(cells[name], mark)
        keep = np.ones(len(chunk.rows), bool)
        if self._numeric and self._options.totals != 'keep':
            keep[self._totals(table, chunk, last)] = False
        for column in self._numeric:
            self._check(table, column, cells[column.name], keep)
        table.lines = table.lines[keep]
        for name, _, kind in self._layout.columns:
            if kind == model.Kind.TEXT:
                table.texts[name] = list(itertools.compress(cells[name], keep))
            else:
                table.numbers[name] = table.numbers[name][keep]
        return table

    def _find_marks(
        self,
        table: model.Table,
        cells: dict[str, list[str]],
        rows: list[model.Row],
    ) -> None:
        """Settle each column's decimal mark, once it has one."""
        for name, _, _ in self._numeric:
            if name not in self._marks and (
                mark := notation.evident_mark(cells[name])
            ):
                self._marks[name] = mark
        evident = set(self._marks.values())
        for name, _, _ in self._numeric:
            if name in self._marks:
                continue
            if (row := notation.first_ambiguous(cells[name])) is None:
                continue
            mark = notation.likely_mark(
                cells[name],
                self._layout.delimiter,
                self._options.decimal,
                evident,
                itertools.chain.from_iterable(rows),
            )
            if not mark:
                raise table.error(
                    row,
                    f'{_title(name)} is {text.quote(cells[name][row])}, which '
                    f'can be read in two ways. Give --decimal . or ,',
                )
            self._marks[name] = mark

    def _totals(
        self, table: model.Table, chunk: records.Chunk, last: bool
    ) -> list[int]:
        """Return the rows to leave out as totals, and note them."""
        labels = totals.labels(chunk)
        found = {
            name: {
                each.row: each
                for each in finder.find(
                    table.numbers[name], chunk.rows, labels, last
                )
            }
            for name, finder in self._finders.items()
        }
        rows, doubts = set(), {}
        for name, matches in found.items():
            for row, total in matches.items():
                if self._layout.whole_totals and not all(
                    row in found[other] or np.isnan(values[row])
                    for other, values in table.numbers.items()
                ):
                    continue
                if total.labelled:
                    rows.add(row)
                else:
                    doubts[row] = (
                        f'{_title(name)} is about the sum or the mean of '
                        f'other rows, so the row may be a total.'
                    )
        if not self._layout.whole_totals:
            for row, cell in totals.unexplained(
                chunk, labels, {*rows, *doubts}, self._first, last
            ).items():
                doubts[row] = (
                    f'the row is labelled {text.quote(cell)}, but the others '
                    f'do not add up to it.'
                )
        self._first = False
        if (asked := doubts.keys() - rows) and not self._options.totals:
            raise table.error(
                min(asked),
                f'{doubts[min(asked)]} Give --totals drop or --totals keep.',
            )
        if rows := rows | asked:
            lines = ', '.join(map(str, table.lines[sorted(rows)[:10]]))
            table.notes.append(
                f'Left out the totals in {self._source}, at line {lines}'
                f'{" and more" * (len(rows) > 10)}. --totals keep keeps them.'
            )
        return sorted(rows)

    def _check(
        self,
        table: model.Table,
        column: model.Column,
        cells: list[str],
        keep: npt.NDArray[np.bool_],
    ) -> None:
        """Refuse a cell that is no number, or clear its row in ``keep``."""
        skip = self._options.skip_missing
        for row in np.flatnonzero(
            keep & ~np.isfinite(table.numbers[column.name])
        ).tolist():
            cell = cells[row]
            if column.kind == model.Kind.NUMBER_OR_EMPTY and not cell:
                continue
            if cell.lower() not in notation.MISSING:
                problem = (
                    'but must be a number with no unit, written like those '
                    'above it.'
                )
            elif skip:
                keep[row] = False
                continue
            else:
                other = 'remove it' if skip is None else 'give --skip-missing'
                problem = f'which is no value. Fill the row in, or {other}.'
            raise table.error(
                row, f'{_title(column.name)} is {text.quote(cell)}, {problem}'
            )


def _title(name: str) -> str:
    return f'column {name}' if name.isdecimal() else name
