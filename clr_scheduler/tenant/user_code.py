"""Load a function from a tenant's own Python file."""

from collections.abc import Iterable
import pathlib
import runpy
import sys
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
    # As when Python runs it, the file can import those beside it.
    sys.path.append(str(pathlib.Path(path).resolve().parent))
    try:
        found = runpy.run_path(path).get(name)
    except Exception as error:
        raise exception.ClrError(
            f'Loading {path} failed: {type(error).__name__}: {error}. Mend '
            f'the file, or install what it imports.'
        ) from None
    if not callable(found):
        raise exception.ClrError(f'{path} has no function {name}. Add it.')
    return found
