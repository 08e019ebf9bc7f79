"""Give hosts a label, by changing which aggregates they are in."""

from collections.abc import Collection
from collections.abc import Iterator
import dataclasses
import hashlib

import msgspec

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice
from clr_scheduler.operations import audit

#: Aggregates with such names are made here, and deleted once empty.
PREFIX = 'clr-label-'
#: An unknown key, so a host takes nothing while it is between two labels.
GUARD = state.Aggregate(0, f'{PREFIX}changing', [], {'clr:changing': 'true'})
_VALUE_CHARACTERS = 255


@dataclasses.dataclass(frozen=True)
class Change:
    """The aggregates that one host must join and leave."""

    host: str
    joins: list[state.Aggregate]
    leaves: list[state.Aggregate]


def changes(
    view: cloud_view.View, hosts: Collection[str], label: lattice.HostLabel
) -> list[Change]:
    """Plan the changes that give these hosts the label."""
    wanted = list(_carriers(view, label))
    names = {each.name for each in wanted}
    named_by_filters = {each.aggregate for each in view.policy.filters}
    names_matter = any(each.reads_aggregates for each in view.policy.filters)
    found = []
    for host in hosts:
        now = view.aggregates[host]
        # An aggregate with other keys has another job, such as being a zone.
        leaves = [
            each
            for each in now
            if each.name not in names
            and each.metadata
            and all(map(keys.is_ours, each.metadata))
            and text.normalize(each.name) not in named_by_filters
            and (each.name.startswith(PREFIX) or not names_matter)
        ]
        for each in now:
            reading = host_labels.read(each, view.policy.levels)
            if each not in leaves and (
                isinstance(reading, str) or label.join(reading) != label
            ):
                raise exception.ClrError(
                    f'{host} has a label from the aggregate '
                    f'{text.quote(each.name)}, which has other keys too or '
                    f'may matter to a task filter. '
                    f'Move its clr: keys to an aggregate of their own, or '
                    f'take the host out of it.'
                )
        joins = [each for each in wanted if each not in now]
        if view.labels[host] != label:
            found.append(Change(host, joins, leaves))
    return found


def stranded(
    view: cloud_view.View, planned: list[Change]
) -> list[audit.Finding]:
    """Find the instances that are in order now, and would not be."""
    members = {
        each.name: (each, set(each.hosts)) for each in view.cloud.aggregates
    }
    for change in planned:
        for each in change.leaves:
            members[each.name][1].discard(change.host)
        for each in change.joins:
            hosts = members.get(each.name, (each, set()))[1]
            members[each.name] = each, hosts | {change.host}
    after = msgspec.structs.replace(
        view.cloud,
        aggregates=[
            msgspec.structs.replace(each, hosts=list(hosts))
            for each, hosts in members.values()
        ],
    )
    hosts = {change.host for change in planned}
    before = {
        each.server.id
        for each in audit.findings(view, hosts)
        if each.kind is not audit.Kind.UNDETERMINED
    }
    return [
        each
        for each in audit.findings(cloud_view.View(after, view.policy), hosts)
        if each.server.id not in before
    ]


def apply(
    api: cloud_api.Api, planned: list[Change], progress: cloud_api.Progress
) -> None:
    """Make the changes.

    If this is killed, a host may stay closed until it is run again.
    """
    existing = {each.name: each for each in survey.aggregates(api)}

    def act(
        aggregate: state.Aggregate, action: str, body: cloud_api.Json
    ) -> None:
        path = f'os-aggregates/{existing[aggregate.name].id}/action'
        api.compute(path, {action: body})

    def join(aggregate: state.Aggregate, host: str) -> None:
        name = aggregate.name
        if name not in existing:
            made = api.compute('os-aggregates', {'aggregate': {'name': name}})
            existing[name] = state.Aggregate(
                made['aggregate']['id'], name, [], {}
            )
        if existing[name].metadata != aggregate.metadata:
            act(aggregate, 'set_metadata', {'metadata': aggregate.metadata})
            existing[name] = msgspec.structs.replace(
                existing[name], metadata=aggregate.metadata
            )
        if host not in existing[name].hosts:
            act(aggregate, 'add_host', {'host': host})

    for done, change in enumerate(planned):
        progress('Relabelling', done / len(planned))
        joins = change.joins
        leaves = [each for each in change.leaves if each.name != GUARD.name]
        if len(joins) + len(change.leaves) > 1 or leaves != change.leaves:
            joins, leaves = [GUARD, *joins], [*leaves, GUARD]
        for each in joins:
            join(each, change.host)
        for each in leaves:
            act(each, 'remove_host', {'host': change.host})
    for each in survey.aggregates(api):
        if each.name.startswith(PREFIX) and not each.hosts:
            api.compute(f'os-aggregates/{each.id}', method='DELETE')


def _carriers(
    view: cloud_view.View, label: lattice.HostLabel
) -> Iterator[state.Aggregate]:
    """Yield the aggregates that together give the label."""
    levels = view.policy.levels
    parts: list[dict[str, str]] = [{}]
    if label.level:
        parts[0][keys.LEVEL] = levels[label.level]
    if label.max_level > label.level:
        parts[0][keys.MAX_LEVEL] = levels[label.max_level]
    for key, names in (
        (keys.COMPARTMENTS, label.compartments),
        (keys.TIERS, label.tiers),
    ):
        for name in sorted(names):
            value = f'{parts[-1][key]},{name}' if key in parts[-1] else name
            if len(value) > _VALUE_CHARACTERS:
                parts.append({key: name})
            else:
                parts[-1][key] = value
    existing = {each.name: each for each in view.cloud.aggregates}
    for metadata in filter(None, parts):
        digest = hashlib.sha256(repr(metadata).encode()).hexdigest()[:8]
        name = f'{PREFIX}{levels[label.level]:.200}-{digest}'
        found = existing.get(name)
        # A run that was killed may have left it bare, but then with no hosts.
        if (
            found
            and found.metadata != metadata
            and (found.metadata or found.hosts)
        ):
            raise exception.ClrError(
                f'The aggregate {text.quote(name)} has been edited, so it '
                f'no longer gives the label of its name. Rename it.'
            )
        yield (
            found
            if found and found.metadata
            else state.Aggregate(0, name, [], metadata)
        )
