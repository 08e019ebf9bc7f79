"""Store and compute on arrays that no single worker holds.

See docs/tenants/share.md.
"""

from clr_scheduler.tenant.share.fleet import Fleet
from clr_scheduler.tenant.share.fleet import connect
from clr_scheduler.tenant.share.local_workers import local
from clr_scheduler.tenant.share.numbers import Input
from clr_scheduler.tenant.share.numbers import Overflow
from clr_scheduler.tenant.share.numbers import Unsupported
from clr_scheduler.tenant.share.tables import Stored
from clr_scheduler.tenant.share.tables import Table
from clr_scheduler.tenant.share.wire import Tampered
from clr_scheduler.tenant.share.wire import WorkerError

__all__ = [
    'Fleet',
    'Input',
    'Overflow',
    'Stored',
    'Table',
    'Tampered',
    'Unsupported',
    'WorkerError',
    'connect',
    'local',
]
