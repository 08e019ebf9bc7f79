"""Load Nova's own functional tests, each with the plugin on.

The file in $CLR_TEST_LIST names them. $CLR_TEST_SCHEDULER may be ``fast`` for
clr-nova-scheduler, or ``stock`` to see whether a test fails without us too.
"""

import gc
import logging
import os
import unittest

# This chooses eventlet or threads, so it comes before any test module.
import clr_scheduler.testing.embedded  # noqa: F401
from tests import lists
from tests.nova import plugin
from tests.nova import wheel


def load_tests(loader, tests, pattern):
    """Give the listed tests to unittest's discovery."""
    scheduler = os.environ.get('CLR_TEST_SCHEDULER')
    listed = lists.listed()
    for test in listed:
        _set_up_first(test, wheel.FromWheel())
        if scheduler != 'stock':
            _set_up_first(test, plugin.PluginOn(scheduler == 'fast'))
    # Each test keeps its own log. What comes between tests is only noise.
    logging.getLogger().handlers = [logging.NullHandler()]
    # By default the collector takes a good part of these tests' time.
    gc.freeze()
    gc.set_threshold(50_000)
    return unittest.TestSuite(listed)


def _set_up_first(test, fixture):
    """Use a fixture before the test's setUp, which starts the services."""
    set_up = test.setUp

    def both():
        test.useFixture(fixture)
        set_up()

    test.setUp = both
