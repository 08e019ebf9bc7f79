"""Compute on arrays that no single worker holds.

See docs/tenants/share.md.
"""

from clr_scheduler.tenant.share.fleet import Fleet
from clr_scheduler.tenant.share.fleet import connect
from clr_scheduler.tenant.share.fleet import local
from clr_scheduler.tenant.share.numbers import Input
from clr_scheduler.tenant.share.numbers import Overflow
from clr_scheduler.tenant.share.numbers import Unsupported
from clr_scheduler.tenant.share.wire import WorkerError

__all__ = [
    'Fleet',
    'Input',
    'Overflow',
    'Unsupported',
    'WorkerError',
    'connect',
    'local',
]
