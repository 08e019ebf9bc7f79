"""Read labels from ``clr:`` keys. Any other ``clr:`` key is an error."""

from collections.abc import Iterable
from collections.abc import Iterator

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import lattice

PREFIX = 'clr:'
LEVEL = 'clr:level'
MAX_LEVEL = 'clr:max_level'
COMPARTMENTS = 'clr:compartments'
TIERS = 'clr:tiers'

Items = Iterable[tuple[str, str]]


def is_ours(key: str) -> bool:
    """Return whether this is a ``clr:`` key, in any case."""
    return text.normalize(key).startswith(PREFIX)


def ours(items: Items) -> Iterator[tuple[str, str]]:
    """Yield the ``clr:`` items, with their keys in the one spelling."""
    for key, value in items:
        if is_ours(key):
            yield text.normalize(key), value


def instance_label(items: Items, levels: lattice.Levels) -> lattice.Label:
    """Return the label that extra specs or scheduler hints ask for."""
    level, compartments = 0, set()
    for key, value in ours(items):
        if key == LEVEL:
            level = max(level, lattice.level(value, levels))
        elif key == COMPARTMENTS:
            compartments.update(text.names(value))
        else:
            raise _unknown(key, LEVEL, COMPARTMENTS)
    return lattice.Label(level, frozenset(compartments))


def host_label(items: Items, levels: lattice.Levels) -> lattice.HostLabel:
    """Return the label that one aggregate's metadata gives its hosts."""
    ranks: dict[str, list[int]] = {LEVEL: [0], MAX_LEVEL: []}
    lists: dict[str, set[str]] = {COMPARTMENTS: set(), TIERS: set()}
    for key, value in ours(items):
        if key in ranks:
            ranks[key].append(lattice.level(value, levels))
        elif key in lists:
            lists[key].update(text.names(value))
        else:
            raise _unknown(key, *ranks, *lists)
    level = max(ranks[LEVEL])
    max_level = max(ranks[MAX_LEVEL], default=level)
    if max_level < level:
        raise exception.InvalidLabel(
            f'{MAX_LEVEL} is below {LEVEL}. Raise it, or remove it.'
        )
    return lattice.HostLabel(
        level,
        max_level,
        frozenset(lists[COMPARTMENTS]),
        frozenset(lists[TIERS]),
    )


def _unknown(key: str, *known: str) -> exception.InvalidLabel:
    return exception.InvalidLabel(
        f'{text.quote(key)} is not a key. Use {" or ".join(known)}.'
    )
