"""Find what a tenant names as FILE.py:NAME."""

from collections.abc import Iterable
import pathlib
import runpy
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import text


def load(typed: str, built_in: Iterable[str]) -> Any:
    path, _, name = typed.rpartition(':')
    if not pathlib.Path(path).is_file():
        raise exception.ClrError(
            f'{text.quote(typed)} is not known. Use {", ".join(built_in)}, '
            f'or FILE.py:NAME with a file that exists.'
        )
    if not callable(found := runpy.run_path(path).get(name)):
        raise exception.ClrError(f'{path} has no function {name}. Add it.')
    return found
