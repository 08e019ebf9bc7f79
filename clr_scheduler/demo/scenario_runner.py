"""Run the placement scenario on an embedded cloud, through its API."""

# This chooses eventlet or threads, so it comes first.
import clr_scheduler.testing.embedded  # noqa: F401  # isort: skip

from collections.abc import Callable
import hashlib
import itertools
import uuid

from clr_scheduler.analysis import workload
from clr_scheduler.common import exception
from clr_scheduler.demo import scenario as demo_scenario
from clr_scheduler.testing.embedded import client
from clr_scheduler.testing.embedded import cloud as embedded_cloud
from clr_scheduler.testing.embedded import hypervisor

Advance = Callable[[int], None]


def run(
    scenario: demo_scenario.Scenario, nova_conf: str, advance: Advance
) -> demo_scenario.Outcome:
    """Run the scenario under one nova.conf, and return its outcome."""
    with embedded_cloud.EmbeddedCloud(nova_conf) as cloud:
        names = [f'host{number:02}' for number in range(scenario.hosts)]
        for name, (vcpus, memory_mb) in zip(
            names, itertools.cycle(demo_scenario.SHAPES)
        ):
            machine = hypervisor.Machine(
                vcpus=vcpus, memory_mb=memory_mb, disk_gb=2000
            )
            cloud.add_host(name, machine)
            advance(1)
        unplaced = _replay(cloud, scenario.background, advance)

        small = cloud.admin.create_flavor('small', 1, 1024)
        victims = [uuid.uuid4().hex for _ in range(scenario.rounds)]
        attackers = [uuid.uuid4().hex for _ in range(scenario.rounds)]
        for project in victims + attackers:
            cloud.establish(project)
        for victim, attacker in zip(victims, attackers, strict=True):
            cloud.tenant(victim).launch(small, scenario.victim_vms)
            cloud.tenant(attacker).launch(small, scenario.attack_vms)
            advance(scenario.victim_vms + scenario.attack_vms)

        project_hosts: dict[str, list[int]] = {}
        load = [0] * scenario.hosts
        for server in cloud.admin.active_servers():
            host = names.index(server['OS-EXT-SRV-ATTR:host'])
            project_hosts.setdefault(server['tenant_id'], []).append(host)
            load[host] += 1

    def hosts_of(projects: list[str], count: int) -> list[list[int]]:
        if any(
            len(project_hosts.get(project, ())) < count for project in projects
        ):
            raise exception.ClrError(
                'The cloud was full before the victims and attackers had all '
                'launched. Lower --background.'
            )
        return [project_hosts[project] for project in projects]

    return demo_scenario.Outcome(
        load=load,
        victims=hosts_of(victims, scenario.victim_vms),
        attackers=hosts_of(attackers, scenario.attack_vms),
        unplaced=unplaced,
    )


def _replay(
    cloud: embedded_cloud.EmbeddedCloud,
    launches: list[workload.Launch],
    advance: Advance,
) -> int:
    """Launch and delete in the trace's order. Return how many failed."""
    flavors = {
        size: cloud.admin.create_flavor('{}x{}'.format(*size), *size)
        for size in {(each.vcpus, each.memory_mb) for each in launches}
    }
    # A trace's tenant names need not be fit for an HTTP header.
    projects = {
        each.tenant: hashlib.sha256(each.tenant.encode()).hexdigest()[:32]
        for each in launches
    }
    for project in projects.values():
        cloud.establish(project)
    alive: list[tuple[float, client.Json]] = []
    unplaced = 0
    for (now, tenant, size), rows in itertools.groupby(
        launches,
        lambda row: (row.arrival_s, row.tenant, (row.vcpus, row.memory_mb)),
    ):
        for end, server in alive:
            if end <= now:
                cloud.admin.delete(server)
        alive = [(end, server) for end, server in alive if end > now]

        batch = list(rows)
        servers = cloud.tenant(projects[tenant]).launch(
            flavors[size], len(batch)
        )
        for row, server in zip(batch, servers, strict=True):
            unplaced += server['status'] != 'ACTIVE'
            alive.append((now + row.lifetime_s, server))
        advance(len(batch))
    return unplaced
