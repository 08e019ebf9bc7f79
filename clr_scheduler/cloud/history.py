"""Read a cloud's past: projects' first launches, and recent instances."""

import collections
from collections.abc import Collection
from collections.abc import Iterator
from collections.abc import Sequence
import datetime
import heapq
import itertools

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import state

DAY_SECONDS = 86400
#: Unless told otherwise, the recent past takes in the last launches of so many
#: projects, and at most so many days.
RECENT_PROJECTS, RECENT_DAYS = 100, 7

#: A migration with one of these has put its instance on the destination.
_MOVED = 'completed', 'confirmed', 'done', 'finished'
#: An extra spec that starts so may rule out hosts, in ways that no API shows.
_SPECIAL = (
    'accel:',
    'capabilities:',
    'hw:mem_',
    'hw:numa_',
    'pci_passthrough:',
    'trait',
)


class Listed:
    """Keeps what a survey's listing tells of the past, to list only once."""

    def __init__(self) -> None:
        #: Each instance's life, as if it had never moved.
        self.stays: dict[str, state.Stay] = {}
        #: When Nova last changed each.
        self.updated: dict[str, int] = {}

    def add(self, shown: cloud_api.Json, server: state.Server) -> None:
        """Record an instance, given as the API shows it and as parsed."""
        assert server.shape
        is_over = server.status == 'DELETED' or (
            server.status == 'ERROR' and not server.host
        )
        updated = self.updated[server.id] = state.seconds(shown['updated'])
        hints = shown.get('scheduler_hints') or {}
        self.stays[server.id] = state.Stay(
            server.id,
            server.project,
            server.host,
            server.node,
            _created(server),
            updated if is_over else None,
            dict(server.shape.resources),
            group=''.join(hints.get('group', [])[:1]),
            special=any(
                key.startswith(_SPECIAL)
                for key in shown['flavor']['extra_specs']
            ),
        )


def with_deleted(
    api: cloud_api.Api,
    cloud: state.Cloud,
    days: float,
    progress: cloud_api.Progress,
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
    oldest = cloud_api.each_of(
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


def start(cloud: state.Cloud, seconds: int | None) -> int:
    """Return when the last so many seconds began, or else the recent past."""
    if seconds is not None:
        return max(cloud.taken - seconds, 0)
    last: dict[str, int] = {}
    for each in cloud.servers:
        last[each.project] = max(_created(each), last.get(each.project, 0))
    newest = heapq.nlargest(RECENT_PROJECTS, last.values())
    enough = newest[-1] if len(newest) == RECENT_PROJECTS else 0
    return max(enough, cloud.taken - RECENT_DAYS * DAY_SECONDS)


def with_recent(
    api: cloud_api.Api,
    cloud: state.Cloud,
    listed: Listed,
    seconds: int | None,
    progress: cloud_api.Progress,
) -> state.Cloud:
    """Return the cloud with its launches, moves and deletions since ``start``.

    Their projects' first launches are then known well enough to tell who is
    on probation and, with ``seconds``, who is new in that time.
    """
    since = start(cloud, seconds)
    progress('Listing recent instances', 0)
    moves = _moves(api, since)
    shown = (
        instances.find(api, uuid)
        for uuid, (*_, last) in moves.items()
        # It may have moved after it was listed.
        if uuid in listed.stays
        and listed.stays[uuid].node != last['dest_node']
    )
    deleted = api.listing(
        'servers/detail',
        'servers',
        None,
        all_tenants=1,
        deleted=True,
        **_changes(since),
    )
    for each in itertools.chain(filter(None, shown), deleted):
        listed.add(each, instances.parse(each, {}, {}))
    known = sorted(listed.stays.values(), key=lambda s: (-s.start, s.server))
    found = [
        part
        for stay in known
        if listed.updated[stay.server] >= since
        for part in _split(stay, moves.get(stay.server, []))
    ]

    projects = {each.project for each in found}
    days = max(cloud.history_days, (seconds or 0) / DAY_SECONDS)
    if days == cloud.history_days:
        # Those that have instances were looked up that far back already.
        projects -= {each.project for each in cloud.servers}
    return msgspec.structs.replace(
        with_deleted(api, cloud, days, progress, projects),
        history_days=cloud.history_days,
        recent=state.Recent(since, found),
    )


def moved_since(api: cloud_api.Api, since: int) -> frozenset[str]:
    """Return the instances with a move that began since then, and worked."""
    return frozenset(
        uuid
        for uuid, (*_, last) in _moves(api, since).items()
        if _time(last, 'created_at') >= since
    )


def stays(cloud: state.Cloud) -> list[state.Stay]:
    """Return the recent stays, and one for each other instance on a host."""
    recent = cloud.recent.stays if cloud.recent else []
    known = {each.server for each in recent}
    groups = {m: group.id for group in cloud.groups for m in group.members}
    return [
        msgspec.structs.replace(each, group=groups[each.server])
        if each.server in groups
        else each
        for each in recent
    ] + [
        state.Stay(
            each.id,
            each.project,
            each.host,
            each.node,
            _created(each),
            None,
            each.resources,
            group=groups.get(each.id, ''),
            special=bool(each.tied_by),
        )
        for each in cloud.servers
        if each.id not in known
    ]


def _created(server: state.Server) -> int:
    try:
        return state.seconds(server.created)
    except ValueError:
        return 0


def _changes(since: int) -> cloud_api.Json:
    time = datetime.datetime.fromtimestamp(since, datetime.UTC)
    return {'changes-since': time.isoformat()}


def _moves(api: cloud_api.Api, since: int) -> dict[str, list[cloud_api.Json]]:
    """Return each instance's moves that ended since then, oldest first."""
    moves = collections.defaultdict(list)
    found = api.listing('os-migrations', 'migrations', None, **_changes(since))
    for each in sorted(found, key=lambda each: each['created_at']):
        if each['status'] in _MOVED:
            moves[each['instance_uuid']].append(each)
    return moves


def _time(move: cloud_api.Json, key: str) -> int:
    # Unlike a server's times, these name no time zone.
    return state.seconds(f'{move[key] or move["created_at"]}Z')


def _split(
    stay: state.Stay, moves: Sequence[cloud_api.Json]
) -> Iterator[state.Stay]:
    """Cut an instance's life into a stay for each node that it was on."""
    for move in moves:
        began, ended = _time(move, 'created_at'), _time(move, 'updated_at')
        yield msgspec.structs.replace(
            stay,
            host=move['source_compute'] or '',
            node=move['source_node'] or '',
            # A resize holds its source until it is confirmed.
            end=stay.end if move['status'] == 'finished' else ended,
            moved_out=True,
        )
        stay = msgspec.structs.replace(stay, start=began, moved_in=True)
    yield stay
