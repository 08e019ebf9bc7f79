"""Turn the plugin on in one of Nova's tests, and check that it was on."""

import functools

import fixtures
from nova import service
from nova.scheduler import manager
from oslo_config import cfg

from clr_scheduler import filters
from clr_scheduler import weights
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter.fast import launcher

_BINARY = 'nova-scheduler'
_LAST = {
    'available_filters': 'clr_scheduler.filters.all_filters',
    'enabled_filters': startup.FILTER,
    'weight_classes': startup.WEIGHER,
}


class PluginOn(fixtures.Fixture):
    """Adds the plugin to whatever options a scheduler starts with.

    The test fails if it starts no scheduler, or if one places an instance
    without the plugin.
    """

    def __init__(self, fast):
        super().__init__()
        self._fast = fast

    def _setUp(self):
        self._started = False
        self._filtered, self._bypassed = [], []
        self._wrap(service.Service, '__init__', self._start)
        self._wrap(filters.OpenServerFilter, 'filter_all', self._filter)
        self._wrap(manager.SchedulerManager, '_schedule', self._schedule)
        self.addCleanup(self._check)

    def _wrap(self, owner, name, wrapper):
        """Send a method's calls to wrapper(method, self, ...)."""
        method = getattr(owner, name)

        # clr-nova-scheduler checks the signatures of Nova's methods.
        @functools.wraps(method)
        def wrapped(*args, **kwargs):
            return wrapper(method, *args, **kwargs)

        self.useFixture(fixtures.MockPatchObject(owner, name, wrapped))

    def _start(self, init, started, host, binary, topic, path, *args, **kw):
        if binary == _BINARY:
            self._started = True
            path = launcher.MANAGER if self._fast else path
            for option, ours in _LAST.items():
                names = cfg.CONF.filter_scheduler[option]
                theirs = [name for name in names if name != ours]
                cfg.CONF.set_override(
                    option, [*theirs, ours], 'filter_scheduler'
                )
        init(started, host, binary, topic, path, *args, **kw)

    def _filter(self, filter_all, open_filter, hosts, spec):
        self._filtered.append(spec)
        return filter_all(open_filter, hosts, spec)

    def _schedule(self, schedule, scheduler, context, spec, *args, **kwargs):
        # Nova runs no filter for a forced host.
        forced = spec.force_hosts or spec.force_nodes
        selections = schedule(scheduler, context, spec, *args, **kwargs)
        filtered = forced or any(each is spec for each in self._filtered)
        weighers = map(type, scheduler.host_manager.weighers)
        weighed = weights.OpenServerWeigher in weighers
        if not (filtered and weighed and startup.enforces_placement(cfg.CONF)):
            # An error here could pass for the failure that a test expects.
            self._bypassed.append(spec.instance_uuid)
        return selections

    def _check(self):
        self._filtered.clear()
        if not self._started:
            raise AssertionError('The test started no scheduler.')
        if self._bypassed:
            raise AssertionError(f'The plugin was off for {self._bypassed}.')
