"""The errors that this package raises on purpose."""

from collections.abc import Iterable
import enum


class ClrError(Exception):
    """An error whose message names the cause and the remedy."""


class InvalidConfiguration(ClrError):
    """nova.conf holds settings that are invalid or void the guarantee."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__(
            'clr-scheduler cannot start. ' + ' '.join(self.problems)
        )


class InvalidTable(ClrError):
    """A table, such as a workload trace, cannot be read."""


class InvalidLabel(ClrError):
    """A ``clr:`` key or its value is unknown or malformed."""


class InvalidPolicy(ClrError):
    """The policy file cannot be used. The message follows the file's name."""


class Reason(enum.StrEnum):
    """The kinds of refusal, as the metrics count them."""

    #: The project may not have the label that it asks for.
    LABEL = 'label'
    #: Labels or task filters rule out every host.
    NO_HOST = 'no_host'
    SPILL = 'spill'
    DEDICATED = 'dedicated'
    HOARDING = 'hoarding'
    #: A database or a service that the decision needs has failed.
    OUTAGE = 'outage'


class Refused(ClrError):
    """The policy lets an instance go to no host at all."""

    kind = Reason.LABEL


class Unavailable(Refused):
    """An instance is refused because something could not be looked up."""

    kind = Reason.OUTAGE
