"""Check where a server is, and raise Failure if that is wrong."""

from collections.abc import Collection
from typing import Any

from clr_scheduler.testing.harness import hooks


def running(server: Any, what: str) -> str:
    """Expect a server to be active, and return its host."""
    if server.status != 'ACTIVE':
        fault = (server.fault or {}).get('message', '')
        raise hooks.Failure(f'{what} ended in {server.status}. {fault}')
    return str(server.compute_host)


def on(hosts: Collection[str], server: Any, what: str) -> None:
    """Expect a server to run on one of the hosts, or with none a refusal."""
    if not hosts:
        refused(server, what)
    elif (host := running(server, what)) not in hosts:
        raise hooks.Failure(f'{what} went to {host}, not {listed(hosts)}')


def refused(server: Any, what: str) -> None:
    """Expect the scheduler to have found no host for a server."""
    if 'No valid host' not in (server.fault or {}).get('message', ''):
        raise hooks.Failure(
            f'{what} should be refused, but the server is {server.status} '
            f'on {server.compute_host}'
        )


def listed(hosts: Collection[str]) -> str:
    """Join hosts' names, for a message."""
    return ', '.join(sorted(hosts))
