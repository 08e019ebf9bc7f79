"""Labels of instances and of hosts, and the rule that matches them."""

from collections.abc import Iterable
import dataclasses

from clr_scheduler.common import exception
from clr_scheduler.common import text

DEFAULT_LEVELS = ('public', 'internal', 'confidential', 'secret')

#: The names of the levels, lowest first. A level is a place in this.
Levels = tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Label:
    """The level and the compartments of an instance, or a clearance."""

    level: int = 0
    compartments: frozenset[str] = frozenset()

    def join(self, other: 'Label') -> 'Label':
        """Return the least label that dominates both."""
        return Label(
            max(self.level, other.level),
            self.compartments | other.compartments,
        )

    def meet(self, other: 'Label') -> 'Label':
        """Return the greatest label that both dominate."""
        return Label(
            min(self.level, other.level),
            self.compartments & other.compartments,
        )

    def dominates(self, other: 'Label') -> bool:
        """Return whether this label is at least the other in every way."""
        return (
            self.level >= other.level
            and self.compartments >= other.compartments
        )

    def describe(self, levels: Levels) -> str:
        """Return the label as text, such as ``secret[hr]``."""
        names = f'[{_listed(self.compartments)}]' if self.compartments else ''
        return levels[self.level] + names


@dataclasses.dataclass(frozen=True, slots=True)
class HostLabel:
    """The range of levels, compartments and tiers that a host takes."""

    level: int = 0
    max_level: int = 0
    compartments: frozenset[str] = frozenset()
    tiers: frozenset[str] = frozenset()

    def join(self, other: 'HostLabel') -> 'HostLabel':
        """Return the label of a host that is in both aggregates."""
        return HostLabel(
            max(self.level, other.level),
            max(self.max_level, other.max_level),
            self.compartments | other.compartments,
            self.tiers | other.tiers,
        )

    def describe(self, levels: Levels) -> str:
        """Return the label as text, such as ``public..secret for gold``."""
        described = levels[self.level]
        if self.max_level > self.level:
            described += f'..{levels[self.max_level]}'
        if self.compartments:
            described += f'[{_listed(self.compartments)}]'
        if self.tiers:
            described += f' for {_listed(self.tiers)}'
        return described

    def refusal(self, label: Label, tier: str | None) -> str | None:
        """Return why the host refuses such an instance, if it does."""
        if label.level < self.level:
            return 'host level is higher'
        if label.level > self.max_level:
            return 'host level is lower'
        if not label.compartments <= self.compartments:
            return 'host lacks a compartment'
        if self.compartments and not label.compartments:
            return 'host is only for instances with a compartment'
        if self.tiers and tier not in self.tiers:
            return 'host is reserved for another tier'
        return None


def level(typed: str, levels: Levels) -> int:
    """Return a level's place by its name. Raises InvalidLabel."""
    try:
        return levels.index(text.normalize(typed))
    except ValueError:
        raise exception.InvalidLabel(
            f'{text.quote(typed)} is not a level. Use one of '
            f'{", ".join(levels)}.'
        ) from None


def _listed(compartments: Iterable[str]) -> str:
    typed = ','.join(sorted(compartments))
    return typed if len(typed) <= 200 else typed[:200] + '...'
