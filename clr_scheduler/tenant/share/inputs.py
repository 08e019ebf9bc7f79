"""Read the inputs of a shared computation from CSV files."""

from collections.abc import Sequence
import dataclasses
import pathlib

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import table

_INTERCEPT = 'intercept'


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads columns of numbers, and gives each input the same limits."""

    #: The decimal mark, for a column that can be read both ways.
    decimal: str | None
    bound: float
    fraction_bits: int

    def columns(
        self, path: pathlib.Path, names: Sequence[str], skip_missing: bool
    ) -> list[numbers.Input]:
        """Return an input for each named column."""
        data = table.read(path, names, skip_missing)
        return [
            numbers.Input(
                data.numbers(name, self.decimal),
                self.bound,
                self.fraction_bits,
            )
            for name in names
        ]

    def rows_and_model(
        self, path: pathlib.Path, model_path: pathlib.Path
    ) -> list[numbers.Input]:
        """Return the rows, weights and intercept for ``examples.score``."""
        model = table.read(model_path, ['column', 'weight'])
        names = [each.casefold() for each in model.columns['column']]
        weights = dict(
            zip(names, model.numbers('weight', self.decimal), strict=True)
        )
        if len(weights) < len(names) or set(names) == {_INTERCEPT}:
            raise exception.ClrError(
                f'{model_path} must name some columns, each once. Mend it.'
            )
        intercept = weights.pop(_INTERCEPT, 0.0)
        data = table.read(path, list(weights))
        rows = np.column_stack(
            [data.numbers(name, self.decimal) for name in weights]
        )
        # The model gets more bits: a tiny weight matters beside a large value.
        model_bits = min(self.fraction_bits + numbers.FRACTION_BITS, 400)
        return [
            numbers.Input(rows, self.bound, self.fraction_bits),
            numbers.Input(list(weights.values()), self.bound, model_bits),
            numbers.Input(intercept, self.bound, model_bits),
        ]
