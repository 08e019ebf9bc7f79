"""Checks that need calls which no snapshot records."""

import collections
from collections.abc import Iterator
import dataclasses
import itertools

from oslo_config import cfg

from clr_scheduler import placement
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import builds
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import keystone
from clr_scheduler.operations.doctor import files
from clr_scheduler.operations.doctor import finding

#: How many of the newest instances tell of the hosts' builds.
RECENT_INSTANCES = 200
FAILURES_IN_A_ROW = 3

#: Nova names a page's instances in one URL, which Neutron may limit to 4 KiB.
_PAGE = 50


def project_quotas(
    api: cloud_api.Api, cloud: state.Cloud, progress: cloud_api.Progress
) -> Iterator[finding.Finding]:
    """Find projects whose own quota lets a group reach many hosts."""
    projects = list(cloud.projects)
    quotas = cloud_api.each_of(
        projects,
        lambda each: api.compute(f'os-quota-sets/{each}')['quota_set'],
        'Reading quotas',
        progress,
    )
    by_quota = collections.defaultdict(list)
    for project, quota in zip(projects, quotas, strict=True):
        by_quota[quota['server_group_members']].append(cloud.projects[project])
    by_quota.pop(cloud.group_members, None)
    for members, names in by_quota.items():
        yield from files.group_quota(
            members,
            f'The quota of {finding.listed(names)}',
            f'Unless you trust them: openstack quota set '
            f'--server-group-members {placement.GROUP_QUOTA} PROJECT',
        )


def keystone_access(
    conf: cfg.ConfigOpts, view: cloud_view.View
) -> Iterator[finding.Finding]:
    """Try whether the scheduler's own user may read projects' parents."""
    policy, projects = view.policy, list(view.cloud.projects)
    by_domain = files.wants_domains(conf)
    if not (policy.projects or policy.domains or by_domain):
        return
    heirs = [
        each
        for each in projects
        if policy.may_inherit(each)
        and policy.project(each) != label_policy.Project()
    ]
    keystone.register_opts(conf)
    try:
        # Any user may read the project that it logs in to, so try two.
        keystone.parents(conf, projects[:2])
    except (keystone.NoAccess, keystone.Outage) as error:
        found = finding.Finding.of('keystone', str(error))
        can_log_in = not isinstance(error, keystone.NoCredentials)
        # The checks of the files find tenant = domain without credentials.
        if by_domain and can_log_in:
            yield dataclasses.replace(
                found,
                problem=f'{found.problem} With tenant = domain, the scheduler '
                f'refuses a project whose domain it cannot learn.',
            )
        # The file may be only the plugin's part of nova.conf.
        elif heirs or can_log_in:
            names = finding.listed(map(view.project_name, heirs))
            yield dataclasses.replace(
                found,
                problem=f'{found.problem} So the scheduler cannot give '
                f"{names or 'sub-projects'} their ancestors' entries.",
            )


def failing_hosts(
    api: cloud_api.Api, progress: cloud_api.Progress
) -> Iterator[finding.Finding]:
    """Find hosts whose last builds all failed, from instances' events."""
    # A failed instance is soon deleted, and only this filter lists those too.
    since = {'changes-since': '2000-01-01T00:00:00Z'}
    listing = api.listing(
        'servers/detail',
        'servers',
        None,
        all_tenants=1,
        limit=_PAGE,
        **since,
    )
    tried = cloud_api.each_of(
        list(itertools.islice(listing, RECENT_INSTANCES)),
        lambda server: list(_builds(api, server)),
        'Reading recent builds',
        progress,
    )
    in_a_row: collections.Counter[str] = collections.Counter()
    for _, host, failed in sorted(itertools.chain(*tried)):
        in_a_row[host] = in_a_row[host] + 1 if failed else 0
    for host, count in sorted(in_a_row.items()):
        if count >= FAILURES_IN_A_ROW:
            yield finding.Finding(
                'failed-builds',
                f'The last {count} builds on {host} failed. The plugin avoids '
                f'such a host, but tries it again now and then.',
                f'Read its log. If it is at fault: openstack compute service '
                f'set --disable {host} nova-compute',
            )


def _builds(
    api: cloud_api.Api, server: cloud_api.Json
) -> Iterator[tuple[str, str, bool]]:
    """Yield the start and host of each try to build, and if it failed."""
    tries = builds.tries(api, server['id'])
    # Each try ends as a success, even one that is handed on to another host.
    for number, (start, host) in enumerate(tries, 1):
        if number < len(tries):
            yield start, host, True
        elif server['status'] != 'BUILD':
            yield start, host, not server['OS-SRV-USG:launched_at']
