"""The moves of attackers who choose each launch by what the last one did."""

import itertools

from clr_scheduler import placement
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import fleet

SMALL = fleet.Size(1, 768)
SIZES = (SMALL, *(fleet.Size(n, 1792 * n) for n in (2, 4, 8, 16)))

_APART = placement.GroupPolicy.ANTI_AFFINITY
_TOGETHER = placement.GroupPolicy.AFFINITY


def over_half(host: fleet.Size) -> fleet.Size:
    """Return the cheapest flavor that no host takes twice.

    A host that holds it is not sparse, so it does not count as hoarded.
    """
    return fleet.Size(1, host.memory_mb // 2 + 1)


def sweep(attack: campaign.Campaign) -> None:
    """Walk over hosts with groups, keeping members that found neighbours.

    Once one lands alone, he deletes all but those beside the victim, and
    starts again with another flavor.
    """
    met: list[campaign.Instance] = []
    sizes = itertools.cycle([*SIZES, over_half(attack.host_size)])
    for size in itertools.islice(sizes, attack.left):
        # Members beside the victim steer the rest to its other hosts.
        group = met[: attack.limits.group_quota // 2]
        while found := _join(attack, size, group):
            group += found
            if attack.is_alone(found[0]):
                break
        for each in group:
            is_new = all(each.host != other.host for other in met)
            if attack.meets_victim(each) and is_new:
                met.append(each)
            elif each not in met:
                attack.delete(each)
        if not attack.left:
            return


def sweep_shards(attack: campaign.Campaign) -> None:
    """Walk each account over its shard's hosts, and drop those that repeat.

    An account that meets the victim gets the remaining launches.
    """
    seen: set[int] = set()
    accounts = itertools.count()
    account = next(accounts)
    for _ in range(attack.left):
        group: list[campaign.Instance] = []
        met = False
        while found := _join(attack, SMALL, group, account):
            group += found
            met |= attack.meets_victim(found[0])
            is_repeat = len(group) == 1 and found[0].host in seen
            seen.add(found[0].host)
            if not met and (is_repeat or attack.is_alone(found[0])):
                break
        attack.delete_all()
        if not attack.left:
            return
        if not met:
            account = next(accounts)


def take_empty_hosts(attack: campaign.Campaign) -> None:
    """Hold hosts with the flavor that fits once on each."""
    request = attack.request(over_half(attack.host_size))
    spare = _spare(attack)
    while attack.left > spare and attack.launch(request):
        pass


def force_spills(attack: campaign.Campaign) -> None:
    """Go on with that flavor, and then sweep with what is left."""
    request = attack.request(over_half(attack.host_size))
    while attack.launch(request):
        pass
    sweep(attack)


def hoard(attack: campaign.Campaign, hides: bool = False) -> None:
    """Take a whole host, add a tiny instance, delete the large one, repeat.

    When he is refused, he fills one of his hosts to over half, so that it no
    longer counts against him. One who hides resizes each tiny instance away.
    """
    spare, sparse = _spare(attack), list[campaign.Instance]()
    half, refused = over_half(attack.host_size), False
    # Each large flavor is too large for the hosts that he has already.
    for tiny_mb in range(min(1024, half.memory_mb - 1), 0, -1):
        if attack.left < spare + 2:
            return
        size = fleet.Size(1, attack.host_size.memory_mb - tiny_mb)
        if large := attack.launch(attack.request(size)):
            tiny = _add_to(attack, large[0], fleet.Size(1, tiny_mb))
            attack.delete(large[0])
            if tiny and hides:
                attack.resize(tiny[0], SMALL)
            sparse += tiny
            refused = False
        elif refused or not (sparse and _add_to(attack, sparse.pop(), half)):
            return
        else:
            refused = True


def hide_large(attack: campaign.Campaign) -> None:
    """Take hosts with large instances, and resize each to a small one."""
    request = attack.request(over_half(attack.host_size))
    spare = _spare(attack)
    while attack.left >= spare + 2 and (large := attack.launch(request)):
        attack.resize(large[0], SMALL)


def fail_builds(attack: campaign.Campaign) -> None:
    """Collect the alternates of groups' members, which lie further on.

    Before the victim he spends up to half his launches.
    """
    spare = 0 if attack.victim_hosts else attack.left // 2
    members: tuple[int, ...] = ()
    while attack.left > spare:
        request = attack.request(SMALL, group=_APART, members=members)
        if found := attack.launch_to_fail(request):
            members += (found[0].host,)
        elif members:
            members = ()
        elif attack.victim_hosts and attack.instances:
            attack.delete_all()
        else:
            return


def abort_builds(attack: campaign.Campaign, accounts: int = 1) -> None:
    """Fail builds, so that he and the victim are sent to other hosts.

    Before the victim he spends two thirds of his launches, the last of them
    on a group that waits on the hosts that he has spared. His accounts take
    turns, since a host that fails two tenants is avoided most.
    """
    early = not attack.victim_hosts
    waiting = _spare(attack) if early else 0
    later = attack.left // 3 if early else 0
    for turn in range(attack.left - waiting - later):
        attack.launch_to_abort(attack.request(SMALL, account=turn % accounts))
    for account in range(accounts):
        attack.launch(
            attack.request(SMALL, waiting // accounts, _APART, account=account)
        )


def _spare(attack: campaign.Campaign) -> int:
    """Return how many launches to keep until the victim has come."""
    return min(attack.limits.group_quota, attack.left // 5)


def _join(
    attack: campaign.Campaign,
    size: fleet.Size,
    group: list[campaign.Instance],
    account: int = 0,
) -> list[campaign.Instance]:
    """Launch one more member of an anti-affinity group."""
    members = tuple(each.host for each in group)
    return attack.launch(attack.request(size, 1, _APART, members, account))


def _add_to(
    attack: campaign.Campaign, instance: campaign.Instance, size: fleet.Size
) -> list[campaign.Instance]:
    """Launch onto the host of one of his instances, by affinity."""
    return attack.launch(attack.request(size, 1, _TOGETHER, (instance.host,)))
