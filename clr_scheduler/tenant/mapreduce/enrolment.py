"""Write RabbitMQ's users, queues and permissions for a fleet.

A worker may read its own orders and write its own replies, and nothing else.
So a reply's queue tells who sent it.
"""

import base64
import hashlib
import json
import pathlib
import secrets
from typing import Any
import urllib.parse

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import roster

DEFINITIONS = 'definitions.json'
#: Only one connection can have this queue, and so be the master.
LOCK = 'master.lock'
_VHOST = 'clr'


def orders(worker: str) -> str:
    """Return the name of a worker's queue of orders, and of its exchange."""
    return f'orders.{worker}'


def replies(worker: str) -> str:
    """Return the name of a worker's queue of replies, and of its exchange."""
    return f'replies.{worker}'


def enrol(
    workers: list[str], broker: urllib.parse.SplitResult, folder: pathlib.Path
) -> None:
    """Write the definitions, and each party's URL. Old passwords are kept."""
    vhost = urllib.parse.unquote(broker.path.strip('/')) or _VHOST
    users = []
    try:
        folder.mkdir(0o700, exist_ok=True)
        for name in roster.MASTER, *workers:
            path, password = folder / f'{name}.url', None
            if path.exists():
                password = urllib.parse.urlsplit(path.read_text()).password
            password = password or secrets.token_hex(24)
            url = broker._replace(
                netloc=f'{name}:{password}@{broker.netloc.rpartition("@")[2]}',
                path=urllib.parse.quote(vhost, safe=''),
            )
            path.touch(0o600)
            path.write_text(f'{url.geturl()}\n')
            users.append(_user(name, password))
        definitions = {'users': users, **_topology(workers, vhost)}
        (folder / DEFINITIONS).write_text(json.dumps(definitions, indent=1))
    except OSError as error:
        raise messages.JobError(
            f'Cannot write {error.filename}: {error.strerror}. Choose another '
            f'folder.'
        ) from None


def _user(name: str, password: str) -> dict[str, Any]:
    salt = secrets.token_bytes(4)
    salted = salt + hashlib.sha256(salt + password.encode()).digest()
    return {
        'name': name,
        'password_hash': base64.b64encode(salted).decode(),
        'hashing_algorithm': 'rabbit_password_hashing_sha256',
        'tags': '',
    }


def _topology(workers: list[str], vhost: str) -> dict[str, Any]:
    def exactly(name: str) -> str:
        return '^{}$'.format(name.replace('.', r'\.'))

    def permissions(user: str, *patterns: str) -> dict[str, str]:
        kinds = zip(('configure', 'write', 'read'), patterns, strict=True)
        return {'user': user, 'vhost': vhost, **dict(kinds)}

    # The broker drops the oldest past these, and so any reply that is too big.
    limits: dict[str, dict[str, int]] = {}
    for name in workers:
        limits[orders(name)] = {'x-max-length': 4}
        limits[replies(name)] = {
            'x-max-length': 8,
            'x-max-length-bytes': 4 * messages.MAX_REPLY_BYTES,
        }
    durable = {'vhost': vhost, 'durable': True, 'auto_delete': False}
    return {
        'vhosts': [{'name': vhost}],
        'permissions': [
            permissions(roster.MASTER, exactly(LOCK), r'^orders\.', '.*'),
            *(
                permissions(n, '^$', exactly(replies(n)), exactly(orders(n)))
                for n in workers
            ),
        ],
        'queues': [
            {'name': name, 'arguments': each, **durable}
            for name, each in limits.items()
        ],
        'exchanges': [
            {'name': name, 'type': 'fanout', 'arguments': {}, **durable}
            for name in limits
        ],
        'bindings': [
            {
                'vhost': vhost,
                'source': name,
                'destination': name,
                'destination_type': 'queue',
                'routing_key': '',
                'arguments': {},
            }
            for name in limits
        ],
    }
