"""Placement among λ open servers: NumPy arrays in, a ranking out.

The algorithm extends Figure 1 of Azar, Kamara, Menache, Raykova and
Shepherd, "Co-Location-Resistant Clouds" (CCSW 2014).
"""

from clr_scheduler.placement.model import GROUP_QUOTA
from clr_scheduler.placement.model import RESOURCES
from clr_scheduler.placement.model import TOGETHER
from clr_scheduler.placement.model import Draw
from clr_scheduler.placement.model import GroupPolicy
from clr_scheduler.placement.model import Hosts
from clr_scheduler.placement.model import Request
from clr_scheduler.placement.model import Settings
from clr_scheduler.placement.model import merge_cpus
from clr_scheduler.placement.model import vector
from clr_scheduler.placement.ranking import Ranking
from clr_scheduler.placement.ranking import rank
from clr_scheduler.placement.reserve import needed

__all__ = [
    'GROUP_QUOTA',
    'RESOURCES',
    'TOGETHER',
    'Draw',
    'GroupPolicy',
    'Hosts',
    'Ranking',
    'Request',
    'Settings',
    'merge_cpus',
    'needed',
    'rank',
    'vector',
]
