"""Identify each caller by its certificate, and limit its connections."""

import asyncio
import collections
import math
import ssl
import time
from typing import Any

from oslo_log import log
from uvicorn.protocols.http import h11_impl

from clr_scheduler.federation import config
from clr_scheduler.federation.gateway import web

LOG = log.getLogger(__name__)
#: How many connections one peer may have open.
MAX_CONNECTIONS = 32


class LoggingSslObject(ssl.SSLObject):
    """Logs a warning about unknown certificates, at most once a minute."""

    _last_warning = -math.inf

    def do_handshake(self) -> None:
        try:
            return super().do_handshake()
        except ssl.SSLCertVerificationError as error:
            failure = error
        if time.monotonic() - LoggingSslObject._last_warning > 60:
            LoggingSslObject._last_warning = time.monotonic()
            LOG.warning(
                "Turned away a caller whose certificate is no peer's, or has "
                'expired. "clr gateway check" prints fingerprints.'
            )
        raise failure


def peer_protocol(peers: dict[bytes, config.Peer]) -> type[asyncio.Protocol]:
    """Return an HTTP protocol that serves only these peers.

    It puts the peer in each request's state, as uvicorn does not tell an
    application who the caller is.
    """
    open_now: collections.Counter[config.Peer] = collections.Counter()

    class PeerProtocol(h11_impl.H11Protocol):
        _peer: config.Peer | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            shown = transport.get_extra_info('ssl_object').getpeercert(True)
            peer = peers.get(shown)
            if peer is None or open_now[peer] >= MAX_CONNECTIONS:
                # Close it late, or the caller would at once start another
                # costly handshake.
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

    return PeerProtocol
