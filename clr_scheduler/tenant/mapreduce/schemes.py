"""The settings that decide how results are checked."""

from collections.abc import Mapping
import dataclasses
from typing import Self

from clr_scheduler.tenant.mapreduce import risk as risks


@dataclasses.dataclass(frozen=True)
class Scheme:
    """One way to check a job. The defaults are the default scheme's."""

    #: N: how many of a worker's results must match before any is accepted.
    credit: int = 9
    #: The least part of the matches that a verifier does again.
    audit: float = 0.05
    #: What was accepted from a worker is checked again when it is caught.
    rechecks: bool = True
    #: How many workers run each task.
    replicas: int = 2
    #: A job is verified wholly if that takes no more seconds than this.
    verify_seconds: float = 60
    #: How many workers are taken to collude, in working out the risk.
    colluders: int = 2
    #: The chance of a wrong result that is tolerated.
    risk: float = 1

    def fitted(self, clouds: Mapping[str, str | None], part: float) -> Self:
        """Return the scheme for a fleet of which ``part`` may collude."""
        colluders, replicas = risks.colluders(clouds, part), self.replicas
        if self.risk < 1:
            replicas = risks.replicas(clouds, colluders, self.risk)
        return dataclasses.replace(
            self, colluders=colluders, replicas=replicas
        )


SCHEMES = {
    'default': Scheme(),
    'poster': Scheme(audit=0.2, rechecks=False, verify_seconds=0),
    'unchecked': Scheme(
        credit=1, audit=0, rechecks=False, replicas=1, verify_seconds=0
    ),
}
