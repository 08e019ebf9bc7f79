"""Find and load jobs.

A job is a module with ``map`` and ``reduce``, and perhaps ``drive``.
"""

import functools
import hashlib
import importlib
import importlib.resources
import json
import pathlib
from typing import Any

from clr_scheduler.common import text
from clr_scheduler.tenant.mapreduce import bundle
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import tables

BUILT_IN = 'wordcount', 'bayes', 'canopy', 'kmeans', 'fuzzy', 'dirichlet'

Key = str | int


def find(name: str) -> str:
    """Return a job as tasks carry it: a built-in name, or its files' text."""
    if name.lower() in BUILT_IN:
        return name.lower()
    if not (path := pathlib.Path(name)).is_file():
        raise messages.JobError(
            f'{text.quote(name)} is no job. Use {", ".join(BUILT_IN)}, or '
            f'a Python file.'
        )
    return json.dumps(bundle.collect(path))


@functools.lru_cache(1)
def load(job: str) -> Any:
    """Return the module for a job that ``find`` gave."""
    if job in BUILT_IN:
        return importlib.import_module(f'{__package__}.jobs.{job}')
    # Only the master can write to a worker's queue, so this is its code.
    module = bundle.load(json.loads(job))
    if not {'map', 'reduce'} <= vars(module).keys():
        raise messages.JobError(
            'The job must define map(text) and reduce(key, values). Add them.'
        )
    return module


def schema(job: str) -> tables.Schema | None:
    """Return what a built-in job needs of a table, or None if it has text."""
    return getattr(load(job), 'SCHEMA', None) if job in BUILT_IN else None


@functools.cache
def release() -> str:
    """Return a hash of the code that computes results.

    A worker whose hash differs from the master's refuses its orders, since its
    results could differ too.
    """
    root = importlib.resources.files(__package__)
    names = ['work', 'values', 'tables', 'portable']
    names += [f'jobs/{each}' for each in (*BUILT_IN, 'points')]
    code = ''.join(root.joinpath(f'{name}.py').read_text() for name in names)
    return hashlib.sha256(code.encode()).hexdigest()[:16]
