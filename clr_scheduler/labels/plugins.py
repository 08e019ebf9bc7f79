"""Task filters written in Python, which stand in for MESSIAHS's toolkit."""

from collections.abc import Mapping
from collections.abc import Sequence
from typing import Any

from stevedore import driver

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import vectors

NAMESPACE = 'clr_scheduler.task_filters'


class Plugin:
    """Wraps an entry point: ``factory(**options)`` gives ``f(task, host)``."""

    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        try:
            factory: Any = driver.DriverManager(NAMESPACE, name).driver
            self._function = factory(**options)
            if not callable(self._function):
                raise TypeError('its factory did not return a function')
        except Exception as error:
            raise ValueError(
                f'the plug-in {text.quote(name)} did not load ({error}). '
                f'Check its options. If it is new, install it and restart.'
            ) from None

    def __call__(
        self, task: vectors.Task, columns: vectors.Columns, rows: Sequence[int]
    ) -> list[object]:
        return [
            self._evaluate(task, vectors.Host(columns, row)) for row in rows
        ]

    def _evaluate(self, task: vectors.Task, host: vectors.Host) -> object:
        try:
            return self._function(task, host)
        except exception.Refused:
            # The usage could not be read, for any host.
            raise
        except Exception as error:
            return error
