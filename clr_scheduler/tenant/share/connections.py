"""Open channels to a tenant's workers, and keep them for the next call."""

from collections.abc import Iterator
import contextlib
import functools
import os
import socket
import ssl
import weakref

from clr_scheduler.common import tls
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import wire

_CONNECT_SECONDS = 10


class Pool:
    """Lends out channels. Each thread or process gets a set of its own."""

    def __init__(self, listed: roster.Roster) -> None:
        self.roster = listed
        #: By the ID of the process that opened them.
        self._idle: dict[int, list[wire.Channel]] = {}
        weakref.finalize(self, _close_all, self._idle)

    @contextlib.contextmanager
    def channels(self, timeout: float) -> Iterator[list[wire.Channel]]:
        """Yield a channel to each worker, and then unlock any table."""
        channels = self._idle.pop(os.getpid(), [])
        try:
            if not channels or not all(e.is_idle() for e in channels):
                _close(channels)
                self._connect(channels, timeout)
            for each in channels:
                each.set_timeout(timeout)
            yield channels
        except BaseException:
            _close(channels)
            raise
        # The work is done. A worker that has died since is seen next time.
        for each in channels:
            with contextlib.suppress(wire.WorkerError):
                each.send(wire.Close())
        if self._idle.setdefault(os.getpid(), channels) is not channels:
            _close(channels)

    def _connect(self, channels: list[wire.Channel], timeout: float) -> None:
        # In one order however they are listed, so that locks cannot deadlock.
        for each in sorted(self.roster.workers, key=lambda e: e.certificate):
            channels.append(self._channel(each, timeout))
        for channel in channels:
            if channel.receive(int) != wire.VERSION:
                raise wire.WorkerError(
                    f'{channel.name} is of another release. Deploy the '
                    f'workers again, or upgrade clr-scheduler on both '
                    f'sides.'
                )

    @functools.cached_property
    def _context(self) -> ssl.SSLContext:
        trusted = [each.certificate for each in self.roster.workers]
        return tls.context(self.roster.key, trusted, server=False)

    def _channel(self, worker: roster.Worker, timeout: float) -> wire.Channel:
        name = f'Worker {worker.host}:{worker.port}'
        impostor = wire.WorkerError(
            f'{name} shows another certificate than the one on file. Check '
            f'its address.'
        )
        try:
            sock = self._context.wrap_socket(
                socket.create_connection(
                    (worker.host, worker.port), min(timeout, _CONNECT_SECONDS)
                )
            )
        except ssl.SSLCertVerificationError:
            raise impostor from None
        except OSError as error:
            raise wire.WorkerError(
                f'{name} cannot be reached: {error}. Check that it is up.'
            ) from None
        if sock.getpeercert(True) != worker.certificate:
            sock.close()
            raise impostor
        sock.settimeout(timeout)
        return wire.Channel(sock, name)


def _close(channels: list[wire.Channel]) -> None:
    while channels:
        channels.pop().close()


def _close_all(idle: dict[int, list[wire.Channel]]) -> None:
    for each in idle.values():
        _close(each)
