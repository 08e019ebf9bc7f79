"""Ask a gateway's children once, without serving."""

from collections.abc import Iterator
import contextlib
import time

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.federation import messages
from clr_scheduler.federation import routing
from clr_scheduler.federation import settings
from clr_scheduler.federation import store
from clr_scheduler.federation import system as systems


def refresh(system: systems.System) -> None:
    """What goes wrong is in each child's ``faults``."""
    for child in system.children.values():
        with contextlib.suppress(exception.ClrError):
            child.refresh()


def faults(system: systems.System, peer: settings.Peer) -> Iterator[str]:
    """Why no task of the peer's could run somewhere. Refresh first."""
    if peer.certificate == tls.read_certificate(system.settings.key):
        yield "Its certificate is this gateway's own. Use the one it sent."
    if not peer.children:
        yield 'It has no "clouds" or "gateways". Give it some.'
    for name in peer.clouds:
        child, cloud = system.children[name], system.settings.children[name]
        if child.faults or not isinstance(cloud, settings.Cloud):
            continue
        level = system.settings.levels[0]
        least = messages.Submission(
            'a', messages.Size(1, 1), min(cloud.images), level
        )
        task = store.Task(
            '',
            peer.name,
            messages.State.PENDING,
            False,
            least,
            least.size,
            0,
            '',
        )
        if why := routing.choose(system, task, [name], [])[1].get(name):
            yield f'{name} would refuse even the smallest task, as {why}.'


def advert(system: systems.System, peer: settings.Peer) -> messages.Advert:
    """What the peer would be told now. Refresh first."""
    while True:
        try:
            return system.advert(peer, messages.Question())
        except messages.NotReady:
            time.sleep(0.1)
            refresh(system)
