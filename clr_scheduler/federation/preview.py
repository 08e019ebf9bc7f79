"""Ask a gateway's children once, without serving."""

import time

from clr_scheduler import exception
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings
from clr_scheduler.federation import system as systems


def refresh(system: systems.System) -> dict[str, str]:
    """Gives the trouble with each child that has any."""
    troubles = {}
    for name, child in system.children.items():
        try:
            child.refresh()
        except exception.ClrError as error:
            troubles[name] = str(error)
    return troubles


def advert(system: systems.System, peer: settings.Peer) -> messages.Advert:
    """What the peer would be told now. Refresh first."""
    while True:
        try:
            return system.advert(peer, messages.Question())
        except messages.NotReady:
            time.sleep(0.1)
            refresh(system)
