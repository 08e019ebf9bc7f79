"""Placement among λ open servers: NumPy arrays in, a ranking out.

The algorithm extends Figure 1 of Azar, Kamara, Menache, Raykova and
Shepherd, "Co-Location-Resistant Clouds" (CCSW 2014).
"""

from clr_scheduler.placement.model import APART
from clr_scheduler.placement.model import GROUP_QUOTA
from clr_scheduler.placement.model import RESOURCES
from clr_scheduler.placement.model import TOGETHER
from clr_scheduler.placement.model import Draw
from clr_scheduler.placement.model import GroupPolicy
from clr_scheduler.placement.model import Hosts
from clr_scheduler.placement.model import Request
from clr_scheduler.placement.model import Settings
from clr_scheduler.placement.model import Spill
from clr_scheduler.placement.model import Step
from clr_scheduler.placement.model import TenantKind
from clr_scheduler.placement.model import merge_cpus
from clr_scheduler.placement.model import vector
from clr_scheduler.placement.ranking import Ranking
from clr_scheduler.placement.ranking import allowed
from clr_scheduler.placement.ranking import order
from clr_scheduler.placement.ranking import rank
from clr_scheduler.placement.ranking import suits_alternate
from clr_scheduler.placement.reserve import needed
from clr_scheduler.placement.tenants import Tenant
from clr_scheduler.placement.tenants import shard_of
from clr_scheduler.placement.tenants import shard_of_host

__all__ = [
    'APART',
    'GROUP_QUOTA',
    'RESOURCES',
    'TOGETHER',
    'Draw',
    'GroupPolicy',
    'Hosts',
    'Ranking',
    'Request',
    'Settings',
    'Spill',
    'Step',
    'Tenant',
    'TenantKind',
    'allowed',
    'merge_cpus',
    'needed',
    'order',
    'rank',
    'shard_of',
    'shard_of_host',
    'suits_alternate',
    'vector',
]
