"""The counters of one simulation."""

import collections
import dataclasses


@dataclasses.dataclass
class Outcome:
    """What one simulation counted."""

    #: Seconds of running hosts, and the least that could have held the load.
    server_s: float = 0
    least_server_s: float = 0
    #: Seconds of all hosts, running or not.
    fleet_s: float = 0
    launches: int = 0
    #: Launches for which no host had room.
    refused: int = 0
    builds: int = 0
    failed_builds: int = 0
    #: Moves and resizes, and those for which no host had room.
    moves: int = 0
    moves_refused: int = 0
    #: The same for the members that affinity groups add later.
    new_members: int = 0
    members_refused: int = 0
    #: Launches since the warm-up, and those of them that spilled.
    measured_launches: int = 0
    spills: int = 0
    #: Sightings of affinity groups, and those with no room for a new member.
    groups: int = 0
    stuck_groups: int = 0
    victims: int = 0
    #: The sum, as each victim comes, of the busiest hosts' vCPUs a core.
    vcpus_per_core: float = 0
    #: For each victim that was placed, on how many hosts.
    victim_hosts: list[int] = dataclasses.field(default_factory=list)
    #: The sum, over those victims, of their share on their busiest host.
    busiest_shares: float = 0
    #: For each attacker, the trials in which he or the victim spilled.
    spilled: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    #: For each attacker and trial, how many of the victim's VMs he reached.
    reached: dict[str, list[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
