"""Load the tests that the file in $CLR_TEST_LIST names.

Each line is the exact ID of a package, a module, a class or a test. A leading
``-`` leaves those tests out, and ``#`` starts a comment. A line that selects
nothing is an error, which stestr's own lists and patterns let pass.
"""

import os
import pathlib
import pkgutil
import unittest

import testtools

ROOT = pathlib.Path(__file__).parents[2]


def load_tests(loader, tests, pattern):
    """Give the listed tests to unittest's discovery."""
    return unittest.TestSuite(listed())


def listed():
    """Return the tests that the list selects."""
    path = ROOT / os.environ['CLR_TEST_LIST']
    selected = {}
    for line in path.read_text().splitlines():
        name = line.partition('#')[0].strip()
        if name.startswith('-'):
            for test_id in _find(name[1:]):
                del selected[test_id]
        elif name:
            selected.update(_find(name))
    if not selected:
        raise LookupError(f'{path} selects no test.')
    return list(selected.values())


def _find(name):
    """Return the tests under a dotted name, by their IDs."""
    loader = unittest.TestLoader()
    target = pkgutil.resolve_name(name)
    if hasattr(target, '__path__'):
        suite = loader.discover(target.__path__[0], top_level_dir=str(ROOT))
    else:
        suite = loader.loadTestsFromName(name)
    if loader.errors:
        raise ImportError('\n'.join(loader.errors))
    found = {test.id(): test for test in testtools.iterate_tests(suite)}
    if not found:
        raise LookupError(f'{name} holds no test.')
    return found
