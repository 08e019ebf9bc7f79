"""Tell which tenant a project is. The scheduler and ``clr`` both ask here."""

from collections.abc import Mapping
import functools
import math

from clr_scheduler import placement
from clr_scheduler.labels import policy as label_policy

DAY_SECONDS = 86400


class Rules:
    """The tenants of one cloud at one time.

    :param policy: With the projects' parents, as far as they are known.
    :param first_launches: When each project made its first instance, in
        seconds since 1970. One that is not in it is new.
    """

    def __init__(
        self,
        policy: label_policy.Policy,
        settings: placement.Settings,
        first_launches: Mapping[str, float],
        now: float,
    ) -> None:
        self._policy, self._settings = policy, settings
        self._first_launches = first_launches
        self._cutoff = now - settings.probation_days * DAY_SECONDS

    def tenant(self, project: str) -> placement.Tenant | None:
        """Return a project's tenant, or None if its domain is not known."""
        entry = self._policy.project(project)
        if entry.dedicated:
            return placement.Tenant(project, dedicated=True)
        name: str | None = project
        first = self._first_launches.get(project, math.inf)
        if self._settings.tenant is placement.TenantKind.DOMAIN:
            name = self._policy.domain(project)
            first = self._first_of_domain.get(name, math.inf)
        if name is None:
            return None
        new = bool(self._settings.probation_days) and first > self._cutoff
        return placement.Tenant(name, new and not entry.trusted)

    @functools.cached_property
    def _first_of_domain(self) -> dict[str | None, float]:
        found: dict[str | None, float] = {}
        for project, first in self._first_launches.items():
            domain = self._policy.domain(project)
            found[domain] = min(first, found.get(domain, math.inf))
        return found
