"""Collect a job's result in memory, or write it to a file."""

from collections.abc import Iterator
import pathlib
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import values


def collect(result: Any) -> Any:
    """Return a result as plain values that JSON can hold."""
    is_pairs = isinstance(result, Iterator)
    found = values.plain(dict(result) if is_pairs else result)
    # This refuses NaN while the job can still be blamed for it.
    values.dumps(found)
    return found


def write(path: pathlib.Path, result: Any) -> str:
    """Write a line of JSON for each key of a result, and return the path."""
    if not isinstance(result, dict | Iterator):
        result = {'result': result}
    pairs = result.items() if isinstance(result, dict) else result
    try:
        with path.open('w') as file:
            for pair in pairs:
                file.write(f'{values.dumps(values.plain(pair))}\n')
    except OSError as error:
        raise exception.ClrError(
            f'Cannot write {path}: {error.strerror}. Name another file, and '
            f'the job resumes at its end.'
        ) from None
    return str(path)
