"""Run a gateway: the listener, and the threads that work behind it."""

import asyncio
import collections
from collections.abc import Callable
import math
import ssl
import threading
import time
from typing import Any

from oslo_log import log
import uvicorn
from uvicorn.protocols.http import h11_impl

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.common import tls
from clr_scheduler.federation import courier as couriers
from clr_scheduler.federation import desk
from clr_scheduler.federation import dispatcher as dispatchers
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.federation import store as stores
from clr_scheduler.federation import system as systems
from clr_scheduler.federation import web

LOG = log.getLogger(__name__)
MAX_CONNECTIONS = 32
_POLL_SECONDS = 0.3
_RETRY_SECONDS = 2


def serve(settings: all_settings.Settings) -> None:
    """Until a signal comes. It is safe to be killed at any point."""
    system = systems.System.of(settings)
    # First, so that a second start of the same gateway touches nothing.
    listener = tls.listen(*settings.listen)
    store = stores.Store(settings.database)
    store.check(settings)
    wake = _start_work(system, store)
    app = web.api(desk.Desk(system, store, wake))
    certificates = {p.certificate: p for p in settings.peers.values()}
    context = tls.context(settings.key, certificates, server=True)
    context.sslobject_class = _Handshake
    config = uvicorn.Config(
        app,
        http=_door(certificates),
        ssl_context_factory=lambda *_: context,
        loop='asyncio',
        ws='none',
        lifespan='off',
        log_config=None,
        log_level='error',
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    LOG.info('Listening on %s:%d', *settings.listen)
    uvicorn.Server(config).run([listener])


class _Handshake(ssl.SSLObject):
    """Tells the owner of strangers, at most once a minute."""

    told = -math.inf

    def do_handshake(self) -> None:
        try:
            return super().do_handshake()
        except ssl.SSLCertVerificationError as error:
            failure = error
        if time.monotonic() - _Handshake.told > 60:
            _Handshake.told = time.monotonic()
            LOG.warning(
                "Turned away a caller whose certificate is no peer's, or has "
                'expired. "clr gateway check" prints fingerprints.'
            )
        raise failure


def _door(peers: dict[bytes, all_settings.Peer]) -> type[asyncio.Protocol]:
    """uvicorn does not tell an application who the caller is, so this does."""
    open_now: collections.Counter[all_settings.Peer] = collections.Counter()

    class Door(h11_impl.H11Protocol):
        _peer: all_settings.Peer | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            shown = transport.get_extra_info('ssl_object').getpeercert(True)
            peer = peers.get(shown)
            if peer is None or open_now[peer] >= MAX_CONNECTIONS:
                # At once, and the caller would be back for another handshake.
                self.loop.call_later(web.PENALTY_SECONDS, transport.abort)
                transport.pause_reading()
                return
            open_now[peer] += 1
            self._peer, self.app_state = peer, {web.PEER: peer}

        def data_received(self, data: bytes) -> None:
            if self._peer:
                super().data_received(data)

        def connection_lost(self, exc: Exception | None) -> None:
            if self._peer:
                open_now[self._peer] -= 1
            super().connection_lost(exc)

    return Door


def _start_work(
    system: systems.System, store: stores.Store
) -> Callable[[], None]:
    """Each child has its own threads, so a slow one holds up no other."""
    alarms: list[threading.Event] = []

    def wake() -> None:
        for each in alarms:
            each.set()

    def poll(name: str, step: Callable[[], bool]) -> None:
        def turn() -> float:
            if step():
                wake()
            return _POLL_SECONDS

        alarms.append(threading.Event())
        _repeat(name, turn, alarms[-1])

    def prune() -> float:
        for name in system.settings.peers:
            store.prune(name)
        return 60

    for child in system.children.values():
        _repeat(f'Child {child.name}', child.refresh, child.wanted)
        courier = couriers.Courier(child, system.settings, store)
        poll(f'Tasks at child {child.name}', courier.step)
    poll('Dispatcher', dispatchers.Dispatcher(system, store).step)
    _repeat('Pruning', prune, threading.Event())
    return wake


def _repeat(
    name: str, turn: Callable[[], float], alarm: threading.Event
) -> None:
    def run() -> None:
        known = None
        while True:
            alarm.clear()
            try:
                pause, trouble = turn(), None
            except Exception as error:
                trouble = error
            if trouble is None:
                if known:
                    LOG.info('%s: working again', name)
                known = None
                alarm.wait(pause)
                continue
            if known != (known := text.printable(str(trouble))):
                foreseen = isinstance(trouble, exception.ClrError)
                LOG.warning(
                    '%s: %s',
                    name,
                    known,
                    exc_info=None if foreseen else trouble,
                )
            time.sleep(_RETRY_SECONDS)

    threading.Thread(target=run, name=name, daemon=True).start()
