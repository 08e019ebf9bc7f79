"""Run the operator's weighers, which choose among a shard's hosts."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence

from nova import objects
from nova.scheduler import host_manager
from nova.scheduler import weights
import numpy as np
from oslo_config import cfg

from clr_scheduler.conf import nova_classes
from clr_scheduler.conf import startup
from clr_scheduler.placement import model

_VERSION_KEY = 'hypervisor_version_weight_multiplier'


class Weighers:
    """Those of ``weight_classes`` that the draw follows."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        section = conf.filter_scheduler
        self._handler = weights.HostWeightHandler()
        unused = {
            *nova_classes.GIVE_WAY,
            *nova_classes.BUILT_IN,
            startup.WEIGHER,
        }
        if not conf.metrics.weight_setting:
            unused.add(nova_classes.METRICS)
        if not section.image_props_weight_multiplier:
            unused.add(nova_classes.IMAGE)
        named = [
            (
                f'{each.__module__}.{each.__name__}'.removeprefix(
                    nova_classes.WEIGHERS
                ),
                each,
            )
            for each in self._handler.get_matching_classes(
                section.weight_classes
            )
        ]
        self._weighers = [each() for name, each in named if name not in unused]
        names = {name for name, _ in named} - unused
        self._more_than_version = bool(names - {nova_classes.VERSION})
        #: How much a newer hypervisor counts, where no aggregate says else.
        self.version_multiplier: float = (
            section[_VERSION_KEY] if nova_classes.VERSION in names else 0
        )

    def matter(self, versions: Iterable[int]) -> bool:
        """Return whether hosts of these versions may differ in weight."""
        return self._more_than_version or (
            bool(self._weighers) and len(set(versions)) > 1
        )

    def need_host_states(
        self, aggregates: Iterable[objects.Aggregate]
    ) -> bool:
        """Return whether weights hang on more than the version."""
        return self._more_than_version or any(
            _VERSION_KEY in each.metadata for each in aggregates
        )

    def weigh(
        self,
        hosts: Sequence[host_manager.HostState],
        spec: objects.RequestSpec,
    ) -> model.Amounts:
        """Return each host's weight, summed as Nova does."""
        weighed = self._handler.get_weighed_objects(
            self._weighers, hosts, spec
        )
        by_host = {each.obj: each.weight for each in weighed}
        return np.array([by_host[host] for host in hosts], dtype=float)
