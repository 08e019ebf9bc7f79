"""The weigher that ``[filter_scheduler] weight_classes`` names."""

from __future__ import annotations

from collections.abc import Sequence

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import weights
from oslo_config import cfg

from clr_scheduler import conf
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import placer
from clr_scheduler.nova_adapter import shadow

conf.register_opts(cfg.CONF)


class OpenServerWeigher(weights.BaseHostWeigher):  # type: ignore[misc]
    """Put the hosts in the order that OpenServerFilter drew."""

    def __init__(self) -> None:
        self._settings = None
        if not options.is_shadow(cfg.CONF, 'mode'):
            startup.check(cfg.CONF)
            self._settings = options.settings(cfg.CONF)
        elif startup.FILTER not in cfg.CONF.filter_scheduler.enabled_filters:
            shadow.report_problems(cfg.CONF)

    def weight_multiplier(self, host_state: host_manager.HostState) -> float:
        """Return a factor that outweighs every other weigher."""
        # Nova sums weights, and any multiplier may be raised in nova.conf or
        # on an aggregate. Beside this one they vanish in the rounding.
        return 1e300

    def weigh_objects(
        self,
        weighed_obj_list: Sequence[weights.WeighedHost],
        weight_properties: objects.RequestSpec,
    ) -> list[int]:
        """Give each host minus its place in the ranking, or 0 in shadow."""
        if self._settings is None:
            return [0] * len(weighed_obj_list)
        hosts = [weighed.obj for weighed in weighed_obj_list]
        return [
            -place
            for place in placer.places(
                hosts, weight_properties, self._settings
            )
        ]

    def _weigh_object(
        self, obj: host_manager.HostState, spec_obj: objects.RequestSpec
    ) -> float:
        raise NotImplementedError('A host has a place only among others.')
