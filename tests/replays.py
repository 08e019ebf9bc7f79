"""Clouds that the simulator's policies have placed, with their history."""

import collections
import dataclasses
import datetime
import random

from msgspec.structs import replace

from clr_scheduler import placement
from clr_scheduler.analysis import events
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import workload
from clr_scheduler.analysis.events import Phase
from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import state
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy
from clr_scheduler.operations import report
from clr_scheduler.operations import tenancy
from tests import states

KEY = 'hunter2'
SETTINGS = placement.Settings(secret=KEY.encode())
#: When each replay starts.
START = states.NOW - 30 * workload.DAY_S


def audit(cloud, seconds=None, weighs_hosts=False, **changes):
    """Audit a cloud whose nova.conf turns the plugin on."""
    settings = dataclasses.replace(SETTINGS, **changes)
    given = deployment.Deployment(
        settings, policy.Policy(), [startup.FILTER], weighs_hosts=weighs_hosts
    )
    return report.make(tenancy.of_snapshot(cloud, given), given, seconds)


class Fleet(fleet.Fleet):
    """Records each instance's stay, as Nova's database would."""

    def __init__(self, *args, **kwargs):
        self.now, self.stays, self.first_launches = 0, [], {}
        self._open = collections.defaultdict(list)
        super().__init__(*args, **kwargs)

    def time(self):
        return START + int(self.now)

    def add(self, host, request):
        super().add(host, request)
        time, owner = self.time(), request.tenant or request.project
        self.first_launches.setdefault(
            owner, int(max(time - request.age_s, 0))
        )
        self._open[host, owner, request.size].append(len(self.stays))
        self.stays.append(
            state.Stay(
                f'vm{len(self.stays)}',
                owner,
                f'h{host}',
                f'h{host}',
                time,
                None,
                dict(zip(['VCPU', 'MEMORY_MB'], request.size, strict=True)),
                moved_in=request.source is not None,
                group=self.group_of(request),
            )
        )

    def group_of(self, request):
        return f'{request.group} {request.group_id}' if request.group else ''

    def remove(self, host, request):
        super().remove(host, request)
        owner = request.tenant or request.project
        self.end(self._open[host, owner, request.size].pop(0))

    def end(self, number):
        self.stays[number] = replace(self.stays[number], end=self.time())


class Replay:
    """Places requests with any policy, and deletes them in their time."""

    def __init__(
        self, hosts, seed=0, size=(64, 262144), kind=Fleet, **options
    ):
        self.rng = random.Random(seed)
        self.fleet = kind([fleet.Size(*size)] * hosts, self.rng, **options)
        self.clock = events.Events(0, 10**9, self._advance)
        self.use('sharded')

    def use(self, name, **changes):
        """Restart the scheduler with a policy, and with other settings."""
        settings = dataclasses.replace(SETTINGS, **changes)
        made = policies.POLICIES.get(name, name)
        self.policy = made(self.fleet, settings)
        self.policy.advance(self.clock.now)
        # A policy learns of the fleet from its changes.
        self.fleet.changed.update(range(len(self.fleet.node)))

    def _advance(self, now):
        self.fleet.now = now
        self.fleet.builds.advance(now)
        self.policy.advance(now)

    def launch(self, time, request, lifetimes=()):
        """Launch a batch. Those beyond ``lifetimes`` are never deleted."""
        self.clock.run_until(time, Phase.LAUNCH)
        hosts = self.policy.launch(request, self.rng)
        for host, life in zip(hosts, lifetimes, strict=False):
            self.clock.schedule(
                time + life, Phase.DELETE, self.fleet.remove, host, request
            )
        return hosts

    def cloud(self, stays=None, since=0, recent=True):
        """Return the cloud as ``clr snapshot`` would save it now."""
        stays = self.fleet.stays if stays is None else stays
        servers = [
            states.server(
                each.server,
                each.host[1:],
                id=each.server,
                resources=each.resources,
                created=datetime.datetime.fromtimestamp(
                    each.start, datetime.UTC
                ).isoformat(),
            )
            for each in stays
            if each.end is None and each.host
        ]
        members = collections.defaultdict(list)
        for each in stays:
            if each.group and each.end is None:
                members[each.group].append(each.server)
        size = dict(
            zip(['VCPU', 'MEMORY_MB'], self.fleet.usual_size, strict=True)
        )
        made = states.cloud(
            len(self.fleet.node),
            servers,
            size=size,
            taken=START + int(self.clock.now) + 1,
            projects={each: each for each in self.fleet.first_launches},
            first_launches=dict(self.fleet.first_launches),
            groups=[
                state.Group(name, name.split()[0], ids)
                for name, ids in members.items()
            ],
        )
        owners = {each.server: each.project for each in stays}
        made.servers[:] = [replace(s, project=owners[s.id]) for s in servers]
        made.nodes[:] = [
            replace(node, uuid=uuid.decode())
            for node, uuid in zip(made.nodes, self.fleet.node, strict=True)
        ]
        if not recent:
            return made
        since += START
        changed = [s for s in stays if (s.end or s.start) >= since]
        return replace(made, recent=state.Recent(since, changed))
