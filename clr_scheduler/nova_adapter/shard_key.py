"""Find the key of the shards' hash, so that one is always in force."""

import contextlib
import math
import os
import time
import uuid

from nova.db.api import models
from oslo_db import exception as db_exception
import sqlalchemy

from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import metrics

#: Schedulers agree again this soon after someone deletes the aggregate.
REFRESH_SECONDS = 60

_WITHOUT_A_CLOUD = os.urandom(16)


class Key:
    """Gives ``secret``, or else the UUID of an aggregate, which it may make.

    Only administrators see aggregates, and every scheduler sees the same.
    """

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._stored, self._read_at = b'', -math.inf
        metrics.use_key(secret)

    def get(self) -> bytes:
        """Return the key."""
        if self._secret or not databases.configured():
            return self._secret or _WITHOUT_A_CLOUD
        if time.monotonic() - self._read_at > REFRESH_SECONDS:
            self._stored, self._read_at = _stored_key(), time.monotonic()
            metrics.use_key(self._stored)
        return self._stored


def _stored_key() -> bytes:
    row, name = models.Aggregate, options.KEY_AGGREGATE
    query = sqlalchemy.select(row.uuid).where(row.name == name)
    if not (found := databases.api_rows(query)):
        # Nova's object would send the UUID out in a notification. Names are
        # unique, so only one of several schedulers succeeds.
        with contextlib.suppress(db_exception.DBDuplicateEntry):
            databases.api_write(
                sqlalchemy.insert(row).values(
                    name=name, uuid=str(uuid.uuid4())
                )
            )
        found = databases.api_rows(query)
    return str(found[0].uuid).encode()
