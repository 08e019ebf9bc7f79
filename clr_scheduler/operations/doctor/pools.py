"""Find the pools that a request can select, and those that are too small."""

import collections
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence

from clr_scheduler import placement
from clr_scheduler.analysis import spills
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import text
from clr_scheduler.labels import lattice
from clr_scheduler.operations.doctor import finding

#: What decides which hosts an instance may use: its label and its tier.
Class = tuple[lattice.Label, str | None]


def describe(view: cloud_view.View, each: Class) -> str:
    """Return a class in words."""
    label, tier = each
    name = label.describe(view.policy.levels)
    return f'{name} in tier {tier}' if tier else name


def offered(view: cloud_view.View) -> list[Class]:
    """Return the classes that the hosts' labels are made for."""
    found: dict[Class, None] = {}
    for host in dict.fromkeys(view.labels.values()):
        if isinstance(host, str):
            continue
        tiers: Sequence[str | None] = sorted(host.tiers)
        for level in range(host.level, host.max_level + 1):
            for tier in tiers or [None]:
                found[lattice.Label(level, host.compartments), tier] = None
    return list(found)


def find(view: cloud_view.View, classes: Iterable[Class]) -> list[spills.Pool]:
    """Return a pool for each class in each zone, and none of them twice.

    A class's hosts in all zones together last if those of each zone do.
    """
    zones: dict[str, dict[lattice.HostLabel, list[state.Node]]] = (
        collections.defaultdict(lambda: collections.defaultdict(list))
    )
    for node in view.nodes:
        host = view.labels[node.host]
        if node.works and _is_shared(node) and not isinstance(host, str):
            zones[node.zone][host].append(node)

    pools = {}
    for each in classes:
        for zone, nodes in sorted(zones.items()):
            taking = [host for host in nodes if not host.refusal(*each)]
            # A tier spills on its own hosts before it takes any other.
            taking = [host for host in taking if host.tiers] or taking
            if taking and (key := (zone, *taking)) not in pools:
                name = f'the pool for {describe(view, each)}'
                if len(zones) > 1:
                    name += f' in zone {text.quote(zone)}'
                members = [node for host in taking for node in nodes[host]]
                pools[key] = _pool(view, name, members)
    return list(pools.values())


def check_shards(settings: placement.Settings) -> Iterator[finding.Finding]:
    """Find settings that put all tenants into one shard."""
    if settings.draw is placement.Draw.SHARDED and settings.shards == 1:
        k = settings.hosts_per_project
        yield finding.Finding(
            'one-shard',
            f'open_hosts = {settings.open_hosts} and hosts_per_project = {k} '
            f'give one shard, which keeps no established tenants apart.',
            f'Raise open_hosts to {spills.FEWEST_SHARDS * k} or more'
            + (', or lower hosts_per_project.' if k > 1 else '.'),
        )


def check_empty_hosts(
    view: cloud_view.View, settings: placement.Settings
) -> Iterator[finding.Finding]:
    """Find tenants that may not spill, in a cloud with no empty host.

    Stock Nova leaves a cloud so, and enforcing may then refuse every launch.
    """
    nodes = [each for each in view.nodes if each.works and _is_shared(each)]
    if not nodes or not all(view.on(node) for node in nodes):
        return
    if settings.spill is placement.Spill.REFUSE:
        yield finding.Finding(
            'no-empty-host',
            'No working host is empty, so spill = refuse refuses each tenant '
            'whose shard has no room on a host of its own.',
            'Use spill = allow until "clr rebalance" has emptied some hosts, '
            'or add hosts.',
        )
    if view.policy.dedicates:
        yield finding.Finding(
            'no-empty-host',
            'No working host is empty, so a dedicated project is refused '
            'unless it has room on a host of its own.',
            'Empty some hosts with "clr rebalance", or add hosts.',
        )


def check(
    pools: Sequence[spills.Pool],
    settings: placement.Settings,
    group_quota: int,
) -> Iterator[finding.Finding]:
    """Find pools that are too small for the settings."""
    largest = max(pools, key=lambda each: each.hosts, default=None)
    for pool in pools:
        forecast = spills.Forecast(
            pool=pool, settings=settings, group_quota=group_quota
        )
        sharded = settings.draw is placement.Draw.SHARDED
        if sharded and settings.shards > 1 and not forecast.claim_holds:
            problem, remedy = forecast.problem(), forecast.remedy()
        elif pool.hosts < settings.open_hosts:
            problem = (
                f'Only {pool.hosts} of the working hosts are in {pool.name}, '
                f'fewer than open_hosts = {settings.open_hosts}. '
            ) + (
                'Some shards may find no host there, and be refused.'
                if sharded and settings.shards > 1
                else 'Tenants meet there more often than that promises.'
            )
            remedy = 'Add such hosts, or lower open_hosts.'
        else:
            continue
        # λ is one setting for all pools, so only the largest may ask for it.
        best = forecast.recommended_open_hosts()
        if sharded and pool is largest and best < settings.open_hosts:
            remedy += f' For a cloud of this size, use open_hosts = {best}.'
        yield finding.Finding('few-hosts', problem, remedy)


def _is_shared(node: state.Node) -> bool:
    """Tell a hypervisor from a bare-metal node, which needs no shard."""
    return not node.resources.keys().isdisjoint(placement.RESOURCES)


def _pool(
    view: cloud_view.View, name: str, nodes: Sequence[state.Node]
) -> spills.Pool:
    capacity: collections.Counter[str] = collections.Counter()
    used: collections.Counter[str] = collections.Counter()
    for node in nodes:
        for resource, inventory in node.resources.items():
            capacity[resource] += inventory.capacity
            used[resource] += inventory.used
    loads = [
        used[resource] / capacity[resource]
        for resource in placement.RESOURCES
        if capacity[resource] > 0
    ]
    return spills.Pool(
        name=name,
        hosts=len(nodes),
        load=max(loads, default=1),
        running=sum(bool(view.on(node)) for node in nodes),
    )
