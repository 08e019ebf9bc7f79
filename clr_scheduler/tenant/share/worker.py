"""Serve one tenant: run its jobs, and keep its shares of tables."""

import contextlib
import pathlib
import socket
import ssl
import sys
import threading
import time
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import store
from clr_scheduler.tenant.share import wire

PORT = 8471
_HANDSHAKE_SECONDS = 10
_PAUSE_SECONDS = 0.1
_REQUESTS: Any = (
    wire.SharedJob
    | wire.EncryptedJob
    | wire.ListTables
    | wire.Open
    | wire.Close
    | wire.Write
    | wire.Stage
    | wire.Settle
)


def serve(
    listener: socket.socket,
    key: pathlib.Path,
    tenant: bytes,
    shares: store.Store,
) -> None:
    """Serve for ever the clients that show the certificate ``tenant``."""
    context = tls.context(key, [tenant], server=True)
    while True:
        try:
            sock, _ = listener.accept()
            threading.Thread(
                target=_handle_connection,
                args=(sock, context, tenant, shares),
                daemon=True,
            ).start()
        except (OSError, RuntimeError):
            # Out of descriptors or threads, until some connection ends.
            time.sleep(_PAUSE_SECONDS)


def _handle_connection(
    plain: socket.socket,
    context: ssl.SSLContext,
    tenant: bytes,
    shares: store.Store,
) -> None:
    plain.settimeout(_HANDSHAKE_SECONDS)
    with (
        contextlib.suppress(OSError, wire.WorkerError),
        context.wrap_socket(plain, server_side=True) as sock,
        contextlib.closing(wire.Channel(sock, 'The tenant')) as channel,
    ):
        if sock.getpeercert(True) != tenant:
            return
        sock.settimeout(None)
        channel.send(wire.VERSION)
        try:
            _answer_requests(channel, shares)
        except wire.WorkerError:
            raise
        except exception.ClrError as error:
            channel.fail(str(error))
        except Exception as error:
            channel.fail(f'{type(error).__name__}: {error}')


def _answer_requests(tenant: wire.Channel, shares: store.Store) -> None:
    table: store.Table

    def read(step: wire.Step, prime: int) -> sharing.Value:
        return table.read(step, prime)

    with contextlib.ExitStack() as lock:
        while True:
            match request := tenant.receive(_REQUESTS):
                case wire.SharedJob():
                    sharing.compute(request, tenant, read)
                case wire.EncryptedJob():
                    from clr_scheduler.tenant.share import encryption

                    encryption.compute(request, tenant)
                case wire.ListTables():
                    tenant.send([each.encode() for each in shares.names()])
                case wire.Open(name, wait):
                    lock.close()
                    table = lock.enter_context(shares.open(name, wait))
                    tenant.send(table.state())
                case wire.Close():
                    lock.close()
                case wire.Write(parts):
                    table.write(parts)
                    tenant.send([])
                case wire.Stage(manifest, replaces):
                    table.stage(manifest, replaces)
                    tenant.send([])
                case wire.Settle(commit):
                    table.settle(commit)
                    tenant.send([])


def main() -> None:
    """Listen, print the port, and serve.

    The command's arguments are ADDRESS PORT KEY CERTIFICATE STORE.
    """
    host, port, *files = sys.argv[1:]
    key, tenant, path = map(pathlib.Path, files)
    try:
        shares, listener = store.Store(path), tls.listen(host, int(port))
        print(listener.getsockname()[1], flush=True)
        serve(listener, key, tls.read_certificate(tenant), shares)
    except exception.ClrError as error:
        sys.exit(str(error))
