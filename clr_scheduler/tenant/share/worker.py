"""A worker: it serves one tenant, and keeps nothing between jobs."""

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
    """``tenant`` is the one certificate that is let in."""
    context = tls.context(key, [tenant], server=True)
    while True:
        # Running out of files, in a flood of strangers, must not end it.
        with contextlib.suppress(OSError):
            line, _ = listener.accept()
            threading.Thread(
                target=_admit, args=(line, context, tenant), daemon=True
            ).start()


def _admit(
    plain: socket.socket, context: ssl.SSLContext, tenant: bytes
) -> None:
    plain.settimeout(_HANDSHAKE_SECONDS)
    with (
        contextlib.suppress(OSError, wire.WorkerError),
        context.wrap_socket(plain, server_side=True) as line,
    ):
        if line.getpeercert(True) == tenant:
            line.settimeout(None)
            with contextlib.closing(
                wire.Channel(line, 'The tenant')
            ) as channel:
                _work(channel)


def _work(tenant: wire.Channel) -> None:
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
    """For a launcher: ADDRESS PORT KEY CERTIFICATE. It prints its port."""
    host, port, key, tenant = sys.argv[1:]
    try:
        listener = tls.listen(host, int(port))
        print(listener.getsockname()[1], flush=True)
        certificate = tls.read_certificate(pathlib.Path(tenant))
        serve(listener, pathlib.Path(key), certificate)
    except exception.ClrError as error:
        sys.exit(str(error))
