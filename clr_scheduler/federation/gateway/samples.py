"""Remember what peers were shown of usage, so a restart shows no more."""

import msgspec
import sqlalchemy as sa

from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import schema

_SAMPLES = schema.SAMPLES.c


def load(store: database.Store) -> dict[str, records.Samples]:
    """Return the samples of each cloud, by its name."""
    with store.transaction() as db:
        return {
            row.child: msgspec.json.decode(row.samples, type=records.Samples)
            for row in db.execute(sa.select(schema.SAMPLES))
        }


def save(store: database.Store, child: str, samples: records.Samples) -> None:
    """Replace the samples of one cloud."""
    with store.transaction() as db:
        db.execute(schema.SAMPLES.delete().where(_SAMPLES.child == child))
        db.execute(
            schema.SAMPLES.insert().values(
                child=child, samples=msgspec.json.encode(samples)
            )
        )
