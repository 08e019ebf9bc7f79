"""The demo's placement scenario, and the schedulers that it compares."""

import dataclasses

from clr_scheduler.analysis import workload
from clr_scheduler.testing import nova_conf

#: Cores and MiB. No shape is larger than another on both counts, which is the
#: best case for Nova's spreading: it would fill the largest hosts first.
SHAPES = [(32, 262144), (48, 196608), (64, 131072)]

_PACK = """
cpu_weight_multiplier = -1
ram_weight_multiplier = -1
disk_weight_multiplier = -1
io_ops_weight_multiplier = 0
"""
#: Each scheduler's nova.conf.
SCHEDULERS = {
    'stock spreading': nova_conf.STOCK,
    'stock packing': nova_conf.STOCK + _PACK,
    'uniform': nova_conf.WITH_PLACEMENT + 'draw = uniform',
    'sharded': nova_conf.WITH_PLACEMENT + 'draw = sharded',
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scenario:
    """The sizes of the fleet, the background load and the attacks."""

    background: list[workload.Launch]
    hosts: int = 60
    #: In each round, a new victim launches, and then a new attacker.
    rounds: int = 10
    victim_vms: int = 4
    attack_vms: int = 8

    @property
    def steps(self) -> int:
        """The number of host starts and launches, for the progress bar."""
        launches = self.rounds * (self.victim_vms + self.attack_vms)
        return self.hosts + len(self.background) + launches


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    """Where everything landed. A host is its number in the fleet."""

    #: Instances on each host.
    load: list[int]
    #: For each victim, the host of each of its instances.
    victims: list[list[int]]
    attackers: list[list[int]]
    #: Background launches that found no host.
    unplaced: int
