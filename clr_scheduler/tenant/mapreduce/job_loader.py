"""Find and load jobs.

A job is a module with ``map`` and ``reduce``, and perhaps ``drive``.
"""

import functools
import hashlib
import importlib
import importlib.resources
import pathlib
import sys
import types
from typing import Any

from clr_scheduler.common import text
from clr_scheduler.tenant.mapreduce import messages

BUILT_IN = 'wordcount', 'bayes', 'canopy', 'kmeans', 'fuzzy', 'dirichlet'
#: The file name that tracebacks show for a tenant's own job.
FILE_NAME = '<job>'
MAX_SOURCE_BYTES = 2**18

Key = str | int


def find(name: str) -> str:
    """Return a job as tasks carry it: a built-in name, or a file's source."""
    if name.lower() in BUILT_IN:
        return name.lower()
    path = pathlib.Path(name)
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        raise messages.JobError(
            f'{text.quote(name)} is no job. Use {", ".join(BUILT_IN)}, or '
            f'a Python file of up to {MAX_SOURCE_BYTES >> 10} KiB.'
        )
    return path.read_text('utf-8-sig')


@functools.lru_cache(8)
def load(job: str) -> Any:
    """Return the module for a job that ``find`` gave."""
    if job in BUILT_IN:
        return importlib.import_module(f'{__package__}.jobs.{job}')
    # Only the master can write to a worker's queue, so this is its code.
    module = sys.modules['clr_job'] = types.ModuleType('clr_job')
    exec(compile(job, FILE_NAME, 'exec'), vars(module))
    if not {'map', 'reduce'} <= vars(module).keys():
        raise messages.JobError(
            'The job must define map(text) and reduce(key, values). Add them.'
        )
    return module


@functools.cache
def release() -> str:
    """Return a hash of the code that computes results.

    A worker whose hash differs from the master's refuses its orders, since its
    results could differ too.
    """
    root = importlib.resources.files(__package__)
    names = ['work', 'portable', *(f'jobs/{n}' for n in (*BUILT_IN, 'points'))]
    code = ''.join(root.joinpath(f'{name}.py').read_text() for name in names)
    return hashlib.sha256(code.encode()).hexdigest()[:16]
