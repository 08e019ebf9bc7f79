"""The errors that this package raises on purpose."""

from collections.abc import Iterable


class ClrError(Exception):
    """An error whose message names the cause and the remedy."""


class InvalidConfiguration(ClrError):
    """nova.conf holds settings that are invalid or void the guarantee."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__(
            'clr-scheduler cannot start. ' + ' '.join(self.problems)
        )


class InvalidTrace(ClrError):
    """A workload trace cannot be read."""


class InvalidLabel(ClrError):
    """A ``clr:`` key or its value is unknown or malformed."""


class InvalidPolicy(ClrError):
    """The policy file cannot be used. The message follows the file's name."""


class Refused(ClrError):
    """The policy lets an instance go to no host at all."""
