"""Gather, for each request, what is needed to tell whose each host is."""

from __future__ import annotations

from collections.abc import Collection
from collections.abc import Iterable
import dataclasses

from oslo_config import cfg
from oslo_utils import timeutils

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import first_launches
from clr_scheduler.nova_adapter import keystone
from clr_scheduler.nova_adapter import policy_source
from clr_scheduler.nova_adapter import shard_key
from clr_scheduler.nova_adapter import tenant_rules
from clr_scheduler.placement import tenants


class Census:
    """Knows projects' shards. A scheduler has one, for all its requests."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._settings = options.settings(conf)
        self._key = shard_key.Key(self._settings.secret)
        self._first_launches = first_launches.FirstLaunches()
        self._source = policy_source.for_placement(conf)
        if self._settings.tenant is placement.TenantKind.DOMAIN:
            _check_access(conf)
        if not databases.configured():
            # With no record of any tenant's age, none can be called new.
            self._settings = dataclasses.replace(
                self._settings, probation_days=0
            )
        if self._settings.draw is placement.Draw.SHARDED:
            # clr can then read the key before the first launch.
            self._key.get()

    def settings(self) -> placement.Settings:
        """Return the settings, with the key that is in force."""
        if self._settings.draw is placement.Draw.UNIFORM:
            return self._settings
        return dataclasses.replace(self._settings, secret=self._key.get())

    def policy(self) -> label_policy.Policy:
        """Return the policy in force, or the default if there is no file."""
        return self._source.policy()

    def tenants(
        self,
        projects: Collection[str],
        policy: label_policy.Policy,
        urgent: bool,
    ) -> dict[str, placement.Tenant | None]:
        """Return each project's tenant, or None where Keystone must tell."""
        settings, now = (
            self._settings,
            first_launches.seconds(timeutils.utcnow()),
        )
        firsts: dict[str, float] = {}
        if settings.probation_days and settings.draw is placement.Draw.SHARDED:
            # Only the request's own project is worth a query while it is new.
            began = now - settings.probation_days * tenant_rules.DAY_SECONDS
            firsts = (
                self._first_launches.get(projects, new_since=began)
                if urgent
                else self._first_launches.get(projects)
            )
        by_domain = settings.tenant is placement.TenantKind.DOMAIN
        policy, doubtful = self._source.hierarchy.resolve(
            policy,
            {*projects, *firsts} if by_domain else projects,
            by_domain,
            urgent,
        )
        rules = tenant_rules.Rules(policy, settings, firsts, now)
        # A project that Keystone has deleted is a tenant of its own.
        return {
            p: None
            if p in doubtful
            else rules.tenant(p) or placement.Tenant(p)
            for p in projects
        }


class Shards:
    """Gives shards for one request, and looks up each project only once."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self.settings, self.policy = census.settings(), census.policy()
        self.tenants: dict[str, placement.Tenant | None] = {}
        self._shards: dict[str, int] = {}
        self._sharded = self.settings.draw is placement.Draw.SHARDED
        #: Whether it matters who is on a host.
        self.matter = self._sharded or self.policy.dedicates
        self.own = 0

    def begin(self, request: placement.Request) -> None:
        """Look up the request's own shard. Raises Refused if it can't."""
        # Bare metal is never shared.
        self.matter &= bool(request.demand.any())
        if not self.matter:
            return
        self.learn([request.project])
        if self.tenants[request.project] is None:
            raise exception.Unavailable(
                "its shard depends on its project's domain or ancestors, "
                'which Keystone did not tell'
            )
        self.own = self._shards[request.project]

    def learn(self, projects: Iterable[str]) -> None:
        """Look up the projects that are not known yet, all at once."""
        if not (new := set(projects) - self._shards.keys()):
            return
        # The request's own project is the first to be learnt.
        self.tenants |= self._census.tenants(
            new, self.policy, not self.tenants
        )
        # An unknown project might be dedicated, if any is.
        unknown = (
            tenants.MIXED_DEDICATED if self.policy.dedicates else tenants.MIXED
        )
        for project in new:
            if (tenant := self.tenants[project]) is None:
                self._shards[project] = unknown
            elif self._sharded or tenant.dedicated:
                self._shards[project] = placement.shard_of(
                    tenant, self.settings
                )
            else:
                self._shards[project] = 0

    def of_host(self, projects: Iterable[str]) -> int:
        """Return whose a host is with these projects, which were learnt."""
        return placement.shard_of_host(
            map(self._shards.__getitem__, projects), self.settings
        )


def _check_access(conf: cfg.ConfigOpts) -> None:
    try:
        keystone.connect(conf)
    except keystone.NoCredentials as error:
        raise exception.InvalidConfiguration(
            [f'[clr_scheduler] tenant = domain needs Keystone, but {error}']
        ) from None
