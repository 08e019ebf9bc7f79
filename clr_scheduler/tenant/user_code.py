"""Load a function from a tenant's own Python file."""

from collections.abc import Iterable
import pathlib
import runpy
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import text


def load(reference: str, built_in: Iterable[str]) -> Any:
    """Return the function that ``reference`` names as FILE.py:NAME.

    ``built_in`` lists the other choices, for the error message.
    """
    path, _, name = reference.rpartition(':')
    if not pathlib.Path(path).is_file():
        raise exception.ClrError(
            f'{text.quote(reference)} is not known. Use '
            f'{", ".join(built_in)}, or FILE.py:NAME with a file that exists.'
        )
    if not callable(found := runpy.run_path(path).get(name)):
        raise exception.ClrError(f'{path} has no function {name}. Add it.')
    return found
