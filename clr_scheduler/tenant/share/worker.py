"""Serve one tenant's jobs, and keep nothing between them."""

import contextlib
import pathlib
import socket
import ssl
import sys
import threading
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import wire

PORT = 8471
_HANDSHAKE_SECONDS = 10
_JOBS: Any = wire.SharedJob | wire.EncryptedJob


def serve(listener: socket.socket, key: pathlib.Path, tenant: bytes) -> None:
    """Run jobs for ever, for clients that show the certificate ``tenant``."""
    context = tls.context(key, [tenant], server=True)
    while True:
        # Keep serving if a flood of connections uses up the file descriptors.
        with contextlib.suppress(OSError):
            sock, _ = listener.accept()
            threading.Thread(
                target=_handle_connection,
                args=(sock, context, tenant),
                daemon=True,
            ).start()


def _handle_connection(
    plain: socket.socket, context: ssl.SSLContext, tenant: bytes
) -> None:
    plain.settimeout(_HANDSHAKE_SECONDS)
    with (
        contextlib.suppress(OSError, wire.WorkerError),
        context.wrap_socket(plain, server_side=True) as sock,
    ):
        if sock.getpeercert(True) == tenant:
            sock.settimeout(None)
            with contextlib.closing(
                wire.Channel(sock, 'The tenant')
            ) as channel:
                _run_jobs(channel)


def _run_jobs(tenant: wire.Channel) -> None:
    tenant.send(wire.VERSION)
    try:
        while True:
            job: wire.Job = tenant.receive(_JOBS)
            if isinstance(job, wire.SharedJob):
                sharing.compute(job, tenant)
            elif isinstance(job, wire.EncryptedJob):
                from clr_scheduler.tenant.share import encryption

                encryption.compute(job, tenant)
    except wire.WorkerError:
        raise
    except Exception as error:
        tenant.send(f'{type(error).__name__}: {error}')


def main() -> None:
    """Listen, print the port, and serve.

    The command's arguments are ADDRESS PORT KEY CERTIFICATE.
    """
    host, port, key, tenant = sys.argv[1:]
    try:
        listener = tls.listen(host, int(port))
        print(listener.getsockname()[1], flush=True)
        certificate = tls.read_certificate(pathlib.Path(tenant))
        serve(listener, pathlib.Path(key), certificate)
    except exception.ClrError as error:
        sys.exit(str(error))
