"""Give task filters their view of HostStates."""

from collections.abc import Callable
from collections.abc import Sequence
import functools

from nova.scheduler import host_manager
import numpy as np

from clr_scheduler import placement
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import vectors
from clr_scheduler.nova_adapter import untrusted
from clr_scheduler.nova_adapter import usage
from clr_scheduler.placement import model


def columns(
    hosts: Sequence[host_manager.HostState],
    task: vectors.Task,
    demand: model.Amounts,
    is_trusted: Callable[[str], bool],
    held_before: untrusted.Usage,
    ahead: int = 0,
) -> system_vector.Columns:
    """Show each host as if it had taken ``ahead`` more of the instance.

    ``held_before`` carries what the database said across a batch.
    """

    @functools.cache
    def tables() -> tuple[model.Amounts, model.Amounts]:
        capacity, used = usage.vectors(hosts, demand)
        return placement.merge_cpus(capacity), placement.merge_cpus(
            used + ahead * demand
        )

    def held_by_untrusted() -> model.Amounts:
        if new := [host for host in hosts if host not in held_before]:
            held_before.update(untrusted.usage(new, is_trusted))
        size = np.array([task.vcpus, task.memory_mb])
        placed = np.array(list(map(usage.placed_by_batch, hosts))) + ahead
        # Where the database did not answer, assume the worst.
        everything = tables()[1][:, :2] - np.outer(placed, size)
        held = np.array(
            [
                held_before[host] or worst
                for host, worst in zip(hosts, everything.tolist(), strict=True)
            ],
            dtype=float,
        )
        if not task.trusted:
            # Counting this instance too keeps a large one from leaping a cap.
            held += np.outer(placed + 1, size)
        return held

    return system_vector.Columns(
        hosts,
        [host.num_instances + ahead for host in hosts],
        tables,
        held_by_untrusted,
    )
