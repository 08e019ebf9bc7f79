"""Name the scheduler's metrics, and lay them out for Prometheus's client."""

from collections.abc import Iterator
from collections.abc import Mapping
import dataclasses
import itertools
import time
from typing import Any

from prometheus_client import core

from clr_scheduler.common import exception
from clr_scheduler.labels import watcher

PARTS = 'placement', 'labels'
#: The upper bounds of the decision times, in seconds.
BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10

_EVENTS = {
    'draws': 'Instances for which a host was drawn.',
    'spills': 'Choices of a host that holds another shard.',
    'lost_claims': 'Claims that failed, after which Nova tried another host.',
}
_PREFIX = 'clr_scheduler_'


def empty_record() -> dict[str, Any]:
    """Return a record in which nothing is counted yet."""
    return {
        'events': dict.fromkeys(_EVENTS, 0),
        'refusals': dict.fromkeys(exception.Reason, 0),
        'buckets': {part: [0] * (len(BUCKETS) + 1) for part in PARTS},
        'seconds': dict.fromkeys(PARTS, 0),
        'workers': {},
        'key': '',
    }


@dataclasses.dataclass
class Collector:
    """Gives the metrics of one moment."""

    record: Mapping[str, Any]
    modes: Mapping[str, str]
    settings: str
    policy: watcher.Watcher | None

    def collect(self) -> Iterator[core.Metric]:
        """Yield each family."""
        yield from self._gauges()
        for name, meaning in _EVENTS.items():
            yield core.CounterMetricFamily(
                _PREFIX + name, meaning, self.record['events'][name]
            )
        refusals = core.CounterMetricFamily(
            f'{_PREFIX}refusals', 'Requests refused.', labels=['reason']
        )
        for reason, count in self.record['refusals'].items():
            refusals.add_metric([reason], count)
        yield refusals

        times = core.HistogramMetricFamily(
            f'{_PREFIX}decision_seconds',
            "The time of one pass of the plugin's filters.",
            labels=['part'],
        )
        bounds = [*map(str, map(float, BUCKETS)), '+Inf']
        for part in PARTS:
            counts = itertools.accumulate(self.record['buckets'][part])
            buckets = list(zip(bounds, counts, strict=True))
            times.add_metric([part], buckets, self.record['seconds'][part])
        yield times

    def _gauges(self) -> Iterator[core.Metric]:
        policy = self.policy
        yield _gauge(
            'timestamp_seconds', 'When this was written.', [({}, time.time())]
        )
        yield _gauge(
            'mode',
            'Whether a part enforces, is in shadow or is off.',
            [
                ({'part': part, 'mode': mode}, mode == now)
                for part, now in self.modes.items()
                for mode in ('enforce', 'shadow', 'off')
            ],
        )
        in_force = {
            'settings': self.settings,
            'key': self.record['key'],
            'policy': policy.digest if policy else '',
        }
        yield _gauge('info', 'Hashes of what is in force.', [(in_force, 1)])
        yield _gauge(
            'worker_info',
            "The hash of the policy of each worker's last decision.",
            [
                ({'pid': pid, 'policy': digest}, 1)
                for pid, digest in self.record['workers'].items()
            ],
        )
        yield _gauge(
            'policy_file_broken',
            'Whether the file on disk is unusable, and so not in force.',
            [({}, bool(policy and policy.is_broken))],
        )


def _gauge(
    name: str, meaning: str, samples: list[tuple[dict[str, str], float]]
) -> core.Metric:
    family = core.GaugeMetricFamily(_PREFIX + name, meaning)
    for labels, value in samples:
        family.add_sample(family.name, labels, float(value))
    return family
