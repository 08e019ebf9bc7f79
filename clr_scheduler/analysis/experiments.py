"""Set up a simulator's experiment from a fleet, a workload and a victim."""

import collections
from collections.abc import Callable
from collections.abc import Hashable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import pathlib
from typing import NamedTuple

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import plugin
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import traces
from clr_scheduler.analysis import workload
from clr_scheduler.common import exception

DAY_S = workload.DAY_S
MOST_DAYS = 400
MOST_LAUNCHES = 20_000_000
GENERATED_DAYS = 3.5

#: Amounts by Placement's resource class.
Resources = Mapping[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    """Says where a workload comes from, and how much of it to replay."""

    #: None to generate the workload, from ``seed`` and ``load``.
    trace: pathlib.Path | None
    trace_format: traces.Format | None = None
    #: Is passed what the user should know of the trace.
    tell: Callable[[str], object] = lambda _: None
    seed: int
    #: The part of the free vCPUs that a generated workload holds.
    load: float
    #: (I, N) keeps every Nth tenant, starting from number I.
    part: tuple[int, int]
    #: How many tenants make each launch.
    copies: int
    #: None for the whole trace, or for ``GENERATED_DAYS``.
    days: float | None


class Cloud(NamedTuple):
    """A fleet, with an entry for each host in each field."""

    #: With allocation ratios applied.
    hosts: Sequence[fleet.Size]
    cores: Sequence[float]
    #: The instances that stay throughout. Empty if there are none.
    residents: Sequence[Sequence[fleet.LaunchRequest]] = ()


def from_sizes(sizes: Sequence[fleet.Size], cpu_ratio: float) -> Cloud:
    """Return an empty cloud, with so many vCPUs for each in ``sizes``."""
    return Cloud(
        [each._replace(vcpus=int(each.vcpus * cpu_ratio)) for each in sizes],
        [each.vcpus for each in sizes],
    )


def from_cloud(
    capacities: Mapping[Hashable, Resources],
    cores: Sequence[float],
    instances: Iterable[tuple[Hashable, str, Resources]],
) -> Cloud:
    """Convert a real cloud's hosts and instances.

    An instance is its host's key, its project and its resources. One whose
    host is not in ``capacities`` is left out.
    """
    residents = collections.defaultdict(list)
    for host, project, resources in instances:
        residents[host].append(fleet.LaunchRequest(project, _size(resources)))
    return Cloud(
        [_size(each) for each in capacities.values()],
        cores,
        [residents[host] for host in capacities],
    )


def build(
    *,
    cloud: Cloud,
    workload_spec: WorkloadSpec,
    victim: fleet.LaunchRequest,
    attack_vms: int,
    hosts_per_project: int,
    largest_flavor: fleet.Size | None,
) -> simulation.Experiment:
    """Load the workload and return the experiment.

    Raise ClrError if it is too large, or could measure nothing.
    """
    hosts, cores, residents = cloud
    if len(hosts) > fleet.MOST_HOSTS:
        raise exception.ClrError(
            f'--hosts adds up to more than {fleet.MOST_HOSTS}. Simulate '
            f'one cell or zone.'
        )
    if not any(
        host.vcpus >= victim.size.vcpus
        and host.memory_mb >= victim.size.memory_mb
        for host in hosts
    ):
        raise exception.ClrError(
            '--victim-flavor fits none of the hosts. Sizes are VCPUS:GIB.'
        )
    used_vcpus = sum(each.size.vcpus for some in residents for each in some)
    free_vcpus = sum(host.vcpus for host in hosts) - used_vcpus
    launches = list(_launches(workload_spec, free_vcpus))
    span = launches[-1].arrival_s - launches[0].arrival_s if launches else 0
    if not span:
        raise exception.ClrError(
            'The workload has no two launches at different times. Give a '
            'longer one, or more of it with --part, --days or --load.'
        )
    if workload_spec.trace and span < simulation.VICTIM_LIFE_S:
        workload_spec.tell(
            f'The trace covers {span:,.0f} s, which is too short to judge a '
            f'policy by: a victim arrives every {simulation.VICTIM_GAP_S:,} '
            f's. Give one of several days.'
        )
    return simulation.Experiment(
        hosts=hosts,
        cores=cores,
        residents=residents,
        launches=launches,
        copies=workload_spec.copies,
        settings=placement.Settings(
            hosts_per_project=hosts_per_project,
            largest_flavor=(
                plugin.demand(largest_flavor) if largest_flavor else None
            ),
        ),
        victim=victim,
        attack_vms=attack_vms,
        warm_up_s=min(DAY_S, span / 3),
    )


def _size(resources: Resources) -> fleet.Size:
    vcpus, memory_mb, _ = placement.merge_cpus(placement.vector(resources))
    return fleet.Size(int(vcpus), int(memory_mb))


def _launches(
    spec: WorkloadSpec, free_vcpus: int
) -> Iterator[workload.Launch]:
    days = spec.days
    if spec.trace:
        source = traces.read(spec.trace, spec.trace_format, spec.tell)
    else:
        source = workload.generate(spec.seed, spec.load * max(free_vcpus, 1))
        days = days or GENERATED_DAYS
    start = None
    for count, launch in enumerate(workload.part_of(source, *spec.part), 1):
        start = launch.arrival_s if start is None else start
        if launch.arrival_s - start > (days or MOST_DAYS) * DAY_S:
            if days:
                return
            raise exception.ClrError(
                f'The trace is longer than {MOST_DAYS} days. Check that '
                f'arrival_s is in seconds, or give --days.'
            )
        if count * spec.copies > MOST_LAUNCHES:
            raise exception.ClrError(
                f'The workload has more than {MOST_LAUNCHES} launches. Cut it '
                f'with --days or --part.'
            )
        yield launch
