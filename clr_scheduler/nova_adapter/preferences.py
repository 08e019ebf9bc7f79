"""What the label filter tells placement about the hosts that it passed."""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
from typing import Any

from nova.scheduler import host_manager

from clr_scheduler.labels import admission
from clr_scheduler.nova_adapter import per_request


@dataclasses.dataclass
class Preferences:
    """Tiers and scores, which order hosts but rule none out."""

    by_host: dict[host_manager.HostState, admission.Preference] = (
        dataclasses.field(default_factory=dict)
    )
    #: A host that the filter has not seen yet might be reserved for the tier,
    #: or have a higher score.
    tiered: bool = False
    scored: bool = False

    def columns(
        self, hosts: Iterable[host_manager.HostState]
    ) -> dict[str, Any]:
        """Return them as arguments for placement.Hosts."""
        if not self.by_host:
            return {}
        plain = admission.Preference()
        return admission.columns([self.by_host.get(h, plain) for h in hosts])


OF = per_request.PerRequest(Preferences)
