"""The host filters that ``[filter_scheduler] available_filters`` names."""

from __future__ import annotations

from collections.abc import Iterable

from nova import objects
from nova.scheduler import filters
from nova.scheduler import host_manager
from oslo_config import cfg

from clr_scheduler import conf
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.nova_adapter import candidate_limit
from clr_scheduler.nova_adapter import label_filter
from clr_scheduler.nova_adapter import metrics
from clr_scheduler.nova_adapter import placer
from clr_scheduler.nova_adapter import shadow

conf.register_opts(cfg.CONF)


class SecurityLabelFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Pass the hosts that an instance's label and the task filters allow."""

    RUN_ON_REBUILD = True

    def __init__(self) -> None:
        metrics.start(cfg.CONF)
        if options.is_shadow(cfg.CONF, 'label_mode'):
            self._filter = shadow.Shadow(
                cfg.CONF,
                'label_mode',
                lambda: label_filter.LabelFilter(cfg.CONF).foresee,
            ).watch
        else:
            startup.check(cfg.CONF)
            self._filter = label_filter.LabelFilter(cfg.CONF).admit
        if startup.FILTER not in cfg.CONF.filter_scheduler.enabled_filters:
            candidate_limit.warn_if_fleet_exceeds(cfg.CONF)

    def filter_all(
        self,
        filter_obj_list: Iterable[host_manager.HostState],
        spec_obj: objects.RequestSpec,
    ) -> list[host_manager.HostState]:
        """Return the hosts that the request's next instance may use."""
        with metrics.timing('labels'):
            return self._filter(list(filter_obj_list), spec_obj)

    def host_passes(
        self, host_state: host_manager.HostState, spec_obj: objects.RequestSpec
    ) -> bool:
        """Return whether one host passes."""
        return bool(self.filter_all([host_state], spec_obj))


class OpenServerFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Draw a host among the open ones, and drop hosts that are not needed.

    It must run last, so that the open set holds only hosts that pass every
    other filter. OpenServerWeigher makes Nova follow the draw.
    """

    # A tenant can forge the hint that marks a rebuild, so it exempts nobody.
    RUN_ON_REBUILD = True

    def __init__(self) -> None:
        metrics.start(cfg.CONF)
        if options.is_shadow(cfg.CONF, 'mode'):
            self._filter = shadow.Shadow(
                cfg.CONF, 'mode', lambda: placer.Placer(cfg.CONF).foresee
            ).watch
        else:
            startup.check(cfg.CONF)
            self.placer = placer.Placer(cfg.CONF)
            self._filter = self.placer.shortlist
        candidate_limit.warn_if_fleet_exceeds(cfg.CONF)

    def filter_all(
        self,
        filter_obj_list: Iterable[host_manager.HostState],
        spec_obj: objects.RequestSpec,
    ) -> list[host_manager.HostState]:
        """Return the hosts that the request may need, best first."""
        with metrics.timing('placement'):
            return self._filter(list(filter_obj_list), spec_obj)


def all_filters() -> list[type[filters.BaseHostFilter]]:
    """Return both filters, for ``available_filters``."""
    return [OpenServerFilter, SecurityLabelFilter]
