"""Carry a job's file, and those beside it that it imports, to the workers."""

import ast
from collections.abc import Iterator
from collections.abc import Mapping
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import pathlib
import sys
import types
from typing import Any

from clr_scheduler.tenant.mapreduce import messages

#: Tracebacks show a job's files as if they were in this folder.
FOLDER = '<job>/'
MAIN = 'clr_job.py'
MAX_BYTES = 2**20


def collect(path: pathlib.Path) -> dict[str, str]:
    """Return the source of each file, by its path from the job's folder.

    Workers are not trusted, so a file that is not imported stays at home.
    """
    folder = path.resolve().parent
    files: dict[str, str] = {}
    waiting, size = [(MAIN, path)], 0
    while waiting:
        name, file = waiting.pop()
        if name in files:
            continue
        try:
            if (size := size + file.stat().st_size) > MAX_BYTES:
                raise messages.JobError(
                    f'The job and the files that it imports are over '
                    f'{MAX_BYTES >> 20} MiB. Install some on the workers.'
                )
            files[name] = importlib.util.decode_source(file.read_bytes())
            tree = ast.parse(files[name], file.name)
        except (OSError, SyntaxError, ValueError) as error:
            raise messages.JobError(
                f'Mend {file}: {type(error).__name__}: {error}'
            ) from None
        waiting += [
            (each, folder / each)
            for each in _imported(tree, name.split('/')[:-1])
            if (folder / each).is_file()
        ]
    return files


def _imported(tree: ast.AST, package: list[str]) -> Iterator[str]:
    """Yield each path that a module's imports could refer to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            base = []
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] * bool(node.level)
            base += node.module.split('.') if node.module else []
        else:
            continue
        for alias in node.names:
            parts = base + alias.name.split('.')
            if parts[0] not in sys.stdlib_module_names:
                for length in range(1, len(parts) + 1):
                    stem = '/'.join(parts[:length])
                    yield from (f'{stem}.py', f'{stem}/__init__.py')


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules of one job, from memory."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self.loaded: list[str] = []

    def find_spec(
        self, name: str, *_: Any, **__: Any
    ) -> importlib.machinery.ModuleSpec | None:
        stem = name.replace('.', '/')
        is_package = any(each.startswith(f'{stem}/') for each in self._files)
        path = f'{stem}/__init__.py' if is_package else f'{stem}.py'
        if not is_package and path not in self._files:
            return None
        return importlib.machinery.ModuleSpec(
            name, self, origin=path, is_package=is_package
        )

    def exec_module(self, module: types.ModuleType) -> None:
        path = getattr(module.__spec__, 'origin', '')
        self.loaded.append(module.__name__)
        source = self._files.get(path, '')
        exec(compile(source, FOLDER + path, 'exec'), vars(module))


def load(files: Mapping[str, str]) -> types.ModuleType:
    """Import a job, in place of any that was imported before."""
    for finder in list(sys.meta_path):
        if isinstance(finder, _Importer):
            sys.meta_path.remove(finder)
            for name in finder.loaded:
                sys.modules.pop(name, None)
    sys.meta_path.insert(0, _Importer(files))
    return importlib.import_module(MAIN.removesuffix('.py'))
