"""Find when each project launched its first instance."""

from collections.abc import Collection
import datetime

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey


def with_deleted(
    api: cloud_api.Api,
    cloud: state.Cloud,
    days: float,
    progress: survey.Progress,
    projects: Collection[str] | None = None,
) -> state.Cloud:
    """Return the cloud with first launches that count deleted instances.

    That takes a call for each project. So of ``projects``, by default all,
    only those with no instance older than ``days`` are looked up.
    """
    known = cloud.first_launches
    since = cloud.taken - datetime.timedelta(days=days).total_seconds()
    if projects is None:
        projects = cloud.projects.keys() | known.keys()
    young = [
        each
        for each in sorted(projects)
        if days and known.get(each, cloud.taken) >= since
    ]
    oldest = survey.each_of(
        young,
        lambda project: _oldest_deleted(api, project),
        'Reading deleted instances',
        progress,
    )
    found = {
        project: min(created, known.get(project, created))
        for project, created in zip(young, oldest, strict=True)
        if created is not None
    }
    return msgspec.structs.replace(
        cloud, first_launches=known | found, history_days=days
    )


def _oldest_deleted(api: cloud_api.Api, project: str) -> int | None:
    servers = api.compute(
        'servers/detail',
        all_tenants=1,
        project_id=project,
        deleted=True,
        sort_key='created_at',
        sort_dir='asc',
        limit=1,
    )['servers']
    return state.seconds(servers[0]['created']) if servers else None
