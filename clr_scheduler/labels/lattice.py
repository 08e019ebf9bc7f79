"""Labels of instances and of hosts, and the rule that matches them."""

from collections.abc import Iterable
import dataclasses
import re
import unicodedata

from clr_scheduler import exception

DEFAULT_LEVELS = ('public', 'internal', 'confidential', 'secret')

_NAME = re.compile(r'\w([\w .:/+-]{0,253}[\w+])?')

#: The names of the levels, lowest first. A level is a place in this.
Levels = tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Label:
    level: int = 0
    compartments: frozenset[str] = frozenset()

    def join(self, other: 'Label') -> 'Label':
        return Label(
            max(self.level, other.level),
            self.compartments | other.compartments,
        )

    def meet(self, other: 'Label') -> 'Label':
        return Label(
            min(self.level, other.level),
            self.compartments & other.compartments,
        )

    def dominates(self, other: 'Label') -> bool:
        return (
            self.level >= other.level
            and self.compartments >= other.compartments
        )

    def describe(self, levels: Levels) -> str:
        names = f'[{_listed(self.compartments)}]' if self.compartments else ''
        return levels[self.level] + names


@dataclasses.dataclass(frozen=True, slots=True)
class HostLabel:
    level: int = 0
    max_level: int = 0
    compartments: frozenset[str] = frozenset()
    tiers: frozenset[str] = frozenset()

    def join(self, other: 'HostLabel') -> 'HostLabel':
        return HostLabel(
            max(self.level, other.level),
            max(self.max_level, other.max_level),
            self.compartments | other.compartments,
            self.tiers | other.tiers,
        )

    def describe(self, levels: Levels) -> str:
        span = f'..{levels[self.max_level]}' * (self.max_level > self.level)
        names = f'[{_listed(self.compartments)}]' * bool(self.compartments)
        tiers = f' for {_listed(self.tiers)}' * bool(self.tiers)
        return levels[self.level] + span + names + tiers

    def refusal(self, label: Label, tier: str | None) -> str | None:
        """Why the host does not take such an instance. None if it does."""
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


def fold(text: str) -> str:
    """Ignore case, outer spaces, and how accents were encoded."""
    return unicodedata.normalize('NFC', text.strip().casefold())


def name(text: str) -> str:
    """The one spelling of a level, compartment or tier."""
    folded = fold(text)
    if not _NAME.fullmatch(folded):
        raise exception.InvalidLabel(
            f'{quote(text)} is not a name. Use up to 255 letters, digits, '
            f'spaces and _.:/+-, and put commas between names.'
        )
    return folded


def names(text: str) -> list[str]:
    """The names in a comma list, of which there must be at least one."""
    return [name(part) for part in text.split(',') if part.strip()] or [
        name(text)
    ]


def level(text: str, levels: Levels) -> int:
    try:
        return levels.index(fold(text))
    except ValueError:
        raise exception.InvalidLabel(
            f'{quote(text)} is not a level. Use one of {", ".join(levels)}.'
        ) from None


def quote(text: str) -> str:
    """Make a user's text safe for one line of a log."""
    return repr(text if len(text) <= 60 else text[:60] + '...')


def _listed(compartments: Iterable[str]) -> str:
    text = ','.join(sorted(compartments))
    return text if len(text) <= 200 else text[:200] + '...'
