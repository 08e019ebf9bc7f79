"""Store what decides a peer's vector, and can't be read from the cloud.

With the samples of usage, a restart shows nothing new. With those and the
closures, a command can tell what the running gateway does.
"""

from collections.abc import Callable
import dataclasses
import functools

import msgspec
import sqlalchemy as sa

from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import schema


@dataclasses.dataclass(frozen=True)
class Memory:
    """What is known of each cloud, by its name, and how news is saved."""

    #: What peers were last shown of its usage.
    samples: dict[str, records.Samples] = dataclasses.field(
        default_factory=dict
    )
    #: Why it is closed to a peer, by the peer's name.
    closures: dict[str, dict[str, str]] = dataclasses.field(
        default_factory=dict
    )
    save_samples: Callable[[str, records.Samples], object] = lambda *_: None
    save_closure: Callable[[str, str, str], object] = lambda *_: None


def read(store: database.Store) -> Memory:
    """Return what is stored, as a memory that saves nothing."""
    found = Memory()
    with store.transaction() as db:
        for row in db.execute(sa.select(schema.SAMPLES)):
            found.samples[row.child] = msgspec.json.decode(
                row.samples, type=records.Samples
            )
        for row in db.execute(sa.select(schema.CLOSURES)):
            found.closures.setdefault(row.child, {})[row.peer] = row.reason
    return found


def for_serving(store: database.Store) -> Memory:
    """End all closures, as a restart does, and return a memory that saves."""
    with store.transaction() as db:
        db.execute(schema.CLOSURES.delete())
    return dataclasses.replace(
        read(store),
        save_samples=functools.partial(_save_samples, store),
        save_closure=functools.partial(_save_closure, store),
    )


def _save_samples(
    store: database.Store, child: str, samples: records.Samples
) -> None:
    table = schema.SAMPLES
    with store.transaction() as db:
        db.execute(table.delete().where(table.c.child == child))
        db.execute(
            table.insert().values(
                child=child, samples=msgspec.json.encode(samples)
            )
        )


def _save_closure(
    store: database.Store, child: str, peer: str, reason: str
) -> None:
    with store.transaction() as db:
        db.execute(
            schema.CLOSURES.insert().values(
                child=child, peer=peer, reason=reason
            )
        )
