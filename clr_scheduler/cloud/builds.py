"""Read on which hosts Nova tried to build an instance."""

import datetime
from typing import Any

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state

#: How many of the newest failed instances are looked into.
MOST_FAILURES = 10
#: And among how many of the newest deleted ones they are looked for.
_DELETED = 50
_EVENT = 'compute__do_build_and_run_instance'


def tries(api: cloud_api.Api, uuid: str) -> list[tuple[str, str]]:
    """Return the start and the host of each try, in order. Takes two calls."""
    path = f'servers/{uuid}/os-instance-actions'
    try:
        events = [
            event
            for each in api.compute(path)['instanceActions']
            if each['action'] == 'create'
            for event in api.compute(f'{path}/{each["request_id"]}')[
                'instanceAction'
            ].get('events', ())
        ]
    except cloud_api.ApiError as error:
        # It is still waiting for a cell, or has just been archived.
        if error.status == 404:
            return []
        raise
    return sorted(
        (event['start_time'], event['host'])
        for event in events
        if event['event'] == _EVENT and event.get('host')
    )


def of_deleted(api: cloud_api.Api, now: int) -> list[state.Build]:
    """Return the builds of the newest deleted instances, if any failed.

    A failed instance is soon deleted, but its host goes on counting it.
    """
    since = datetime.datetime.fromtimestamp(
        now - state.FAILURE_SECONDS, datetime.UTC
    )
    query: dict[str, Any] = {'changes-since': f'{since:%Y-%m-%dT%H:%M:%SZ}'}
    deleted = api.compute(
        'servers/detail', all_tenants=1, deleted=True, limit=_DELETED, **query
    )['servers']
    unbuilt = [e for e in deleted if not e.get('OS-SRV-USG:launched_at')]
    failed = [
        state.Build(each['created'], host, each['tenant_id'], failed=True)
        for each in unbuilt[:MOST_FAILURES]
        for _, host in tries(api, each['id'])
    ]
    built = [
        state.Build(each['created'], host, each['tenant_id'], failed=False)
        for each in deleted
        if each not in unbuilt and (host := each.get('OS-EXT-SRV-ATTR:host'))
    ]
    return failed + built if failed else []
