"""What a check finds."""

from collections.abc import Iterable
import dataclasses
import re


@dataclasses.dataclass(frozen=True)
class Finding:
    """A problem that a check found, and its remedy."""

    check: str
    problem: str
    remedy: str

    @classmethod
    def of(cls, check: str, message: str) -> 'Finding':
        """Split one of the scheduler's messages, which end with the remedy."""
        problem, *rest = re.split(r'(?<=\.) (?=[A-Z])', message, maxsplit=1)
        return cls(check, problem, rest[0] if rest else 'Correct that.')


def listed(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names in order, and count the rest."""
    ordered = sorted(names)
    more = f' and {len(ordered) - most} more' if len(ordered) > most else ''
    return ', '.join(ordered[:most]) + more
