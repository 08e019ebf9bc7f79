"""Check a gateway's settings and show peers' vectors, without serving."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import dataclasses
import math

from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.common import tls
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import memory
from clr_scheduler.federation.gateway import routing
from clr_scheduler.federation.gateway import schema
from clr_scheduler.federation.gateway import virtual_system


@dataclasses.dataclass(frozen=True)
class Report:
    """The outcome of ``check``."""

    #: Of each certificate in the settings, by whose it is.
    fingerprints: dict[str, str]
    #: How many hosts each peer's vector counts.
    hosts_shown: dict[str, int]
    findings: list[str]


def _system(settings: config.Settings) -> virtual_system.VirtualSystem:
    """Build and refresh a system that shows what the running gateway does."""
    known = memory.Memory()
    if schema.exists(settings.database):
        with contextlib.closing(database.Store(settings.database)) as store:
            known = memory.read(store)
    system = virtual_system.VirtualSystem.from_settings(settings, known)
    refresh(system)
    return system


def refresh(system: virtual_system.VirtualSystem) -> None:
    """Refresh each child once. Errors are left in each child's ``faults``."""
    for child in system.children.values():
        with contextlib.suppress(exception.ClrError):
            child.refresh()


def advert(
    system: virtual_system.VirtualSystem, peer: config.Peer
) -> messages.Advert:
    """Return what a peer would be told now. Call ``refresh`` first."""
    # It ends, since a child that stays unready is left out after a while.
    for waited in polling.polls(math.inf, longest_pause=0.1):
        if waited > 0:
            refresh(system)
        with contextlib.suppress(messages.NotReady):
            return system.advert(peer, messages.Question())
    raise AssertionError('The polls have no time limit.')


def peer_vector(
    settings: config.Settings, peer: config.Peer, warn: Callable[[str], object]
) -> vectors.Vector:
    """Ask the children, and return the vector that a peer would be shown.

    Raises if one of the peer's children does not answer. Lesser faults go to
    ``warn``.
    """
    system = _system(settings)
    for name in peer.children:
        child = system.children[name]
        if not child.reachable:
            raise exception.ClrError(f'Child {name}: {child.faults[0]}')
        for fault in child.faults:
            warn(f'Child {name}: {fault}')
    return advert(system, peer).vector


def check(settings: config.Settings) -> Report:
    """Check the settings against each child, and for each peer."""
    system = _system(settings)
    certificates = {'this gateway': tls.read_certificate(settings.key)}
    findings = []
    for name, child in settings.children.items():
        findings += [
            f'Child {name}: {e}' for e in system.children[name].faults
        ]
        if isinstance(child, config.Gateway):
            certificates[f'child {name}'] = child.certificate
    for name, peer in settings.peers.items():
        findings += [f'Peer {name}: {e}' for e in _peer_faults(system, peer)]
        certificates[f'peer {name}'] = peer.certificate
    return Report(
        {name: tls.fingerprint(each) for name, each in certificates.items()},
        {
            name: advert(system, peer).vector.count
            for name, peer in settings.peers.items()
        },
        findings,
    )


def _peer_faults(
    system: virtual_system.VirtualSystem, peer: config.Peer
) -> Iterator[str]:
    """Yield the reasons why none of a peer's tasks could run somewhere."""
    if peer.certificate == tls.read_certificate(system.settings.key):
        yield "Its certificate is this gateway's own. Use the one it sent."
    if not peer.children:
        yield 'It has no "clouds" or "gateways". Give it some.'
    for name in peer.clouds:
        child, cloud = system.children[name], system.settings.children[name]
        if child.faults or not isinstance(cloud, config.Cloud):
            continue
        level = system.settings.levels[0]
        smallest = messages.Submission(
            'a', messages.Size(1, 1), min(cloud.images), level
        )
        task = records.Task(
            handle='',
            peer=peer.name,
            state=messages.State.PENDING,
            released=False,
            submission=smallest,
            size=smallest.size,
            created=0,
            reason='',
        )
        if why := routing.choose(system, task, [name], [])[1].get(name):
            yield f'{name} would refuse even the smallest task, as {why}.'
