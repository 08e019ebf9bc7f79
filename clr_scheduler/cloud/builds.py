"""Read on which hosts Nova tried to build an instance."""

from clr_scheduler.cloud import api as cloud_api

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
