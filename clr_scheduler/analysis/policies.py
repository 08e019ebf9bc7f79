"""The policies that a simulation can compare, by name."""

from collections.abc import Callable
import functools

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import peers
from clr_scheduler.analysis import plugin
from clr_scheduler.analysis import scheduler

POLICIES: dict[
    str, Callable[[fleet.Fleet, placement.Settings], scheduler.Policy]
] = {
    'spread': functools.partial(peers.Weighers, packs=False),
    'pack': functools.partial(peers.Weighers, packs=True),
    'pack-subset': functools.partial(peers.Weighers, packs=True, subset=True),
    'random': peers.Random,
    'pssf': peers.PreviouslySelectedFirst,
    'uniform': functools.partial(plugin.Plugin, draw=placement.Draw.UNIFORM),
    'sharded': functools.partial(plugin.Plugin, draw=placement.Draw.SHARDED),
}
#: These take λ: as the subset's size, the group's size, or itself.
USING_OPEN_HOSTS = 'pack-subset', 'pssf', 'uniform', 'sharded'
