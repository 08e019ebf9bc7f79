"""Load a function from a tenant's own Python file."""

from collections.abc import Iterable
import functools
import pathlib
import runpy
import sys
import traceback
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import text


def load(reference: str, built_in: Iterable[str]) -> Any:
    """Return the function that ``reference`` names as FILE.py:NAME.

    ``built_in`` lists the other choices, for the error message. Whatever
    the function raises becomes a ClrError that names the user's line.
    """
    path, _, name = reference.rpartition(':')
    if not pathlib.Path(path).is_file():
        raise exception.ClrError(
            f'{text.quote(reference)} is not known. Use '
            f'{", ".join(built_in)}, or FILE.py:NAME with a file that exists.'
        )
    # As when Python runs it, the file can import those beside it.
    sys.path.append(str(pathlib.Path(path).resolve().parent))
    try:
        found = runpy.run_path(path).get(name)
    except (Exception, SystemExit) as error:
        raise exception.ClrError(
            f'Loading {_failure(path, error)}. Mend the file, or install '
            f'what it imports.'
        ) from None
    if not callable(found):
        raise exception.ClrError(f'{path} has no function {name}. Add it.')

    @functools.wraps(found)
    def call(*args: Any) -> Any:
        try:
            return found(*args)
        except (Exception, SystemExit) as error:
            raise exception.ClrError(_failure(path, error)) from None

    return call


def _failure(path: str, error: BaseException) -> str:
    """Describe an error by its last line in the file, or in one beside it."""
    folder, place = pathlib.Path(path).resolve().parent, f'{path} failed'
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = pathlib.Path(frame.f_code.co_filename)
        if file.is_file() and file.resolve().parent == folder:
            place = f'{file} failed at line {line}'
    if isinstance(error, exception.ClrError):
        return f'{place}: {error}'
    return f'{place}: {type(error).__name__}: {error}'
