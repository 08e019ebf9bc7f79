"""Check that Nova still has the private methods that the manager replaces."""

import inspect

from nova.scheduler import host_manager
from nova.scheduler import manager

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter.fast import launcher


def check() -> None:
    """Refuse a Nova in which the methods that we replace have changed.

    A Nova from Git has the last release's number, so that does not tell.
    """
    for owner, name, parameters in (
        (
            manager.SchedulerManager,
            '_schedule',
            'context spec_obj instance_uuids alloc_reqs_by_rp_uuid '
            'provider_summaries allocation_request_version return_alternates',
        ),
        (
            manager.SchedulerManager,
            '_get_all_host_states',
            'context spec_obj provider_summaries',
        ),
        (
            manager.SchedulerManager,
            '_get_sorted_hosts',
            'spec_obj host_states index',
        ),
        (
            host_manager.HostManager,
            '_get_computes_for_cells',
            'context cells compute_uuids',
        ),
        (host_manager.HostState, '_update_from_compute_node', 'compute'),
        (host_manager.HostState, '_locked_consume_from_request', 'spec_obj'),
    ):
        method = getattr(owner, name, lambda: None)
        found = list(inspect.signature(method).parameters)[1:]
        if found != parameters.split():
            raise exception.InvalidConfiguration(
                [
                    f'This Nova has changed {owner.__name__}.{name}.',
                    launcher.REMEDY,
                ]
            )
