"""Collect a job's result in memory, or write it to a file."""

from collections.abc import Iterator
import json
import pathlib
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import work


def collect(result: Any) -> Any:
    """Return a result as plain values that JSON can hold."""
    if isinstance(result, Iterator):
        return dict(result)
    return json.loads(work.encode([[result]]))[0]


def write(path: pathlib.Path, result: Any) -> str:
    """Write a line of JSON for each key of a result, and return the path."""
    if not isinstance(result, dict | Iterator):
        result = {'result': result}
    pairs = result.items() if isinstance(result, dict) else result
    try:
        with path.open('wb') as file:
            for pair in pairs:
                file.write(work.encode([list(pair)]))
    except OSError as error:
        raise exception.ClrError(
            f'Cannot write {path}: {error.strerror}. Name another file, and '
            f'the job resumes at its end.'
        ) from None
    return str(path)
