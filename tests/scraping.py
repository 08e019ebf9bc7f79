"""Read a scheduler's metrics as Prometheus would."""

import pathlib
import time

import fixtures
from prometheus_client import parser

from clr_scheduler.common import polling
from clr_scheduler.nova_adapter import metrics


class MetricsFile(fixtures.Fixture):
    def _setUp(self):
        folder = self.useFixture(fixtures.TempDir()).path
        self.path = pathlib.Path(folder, 'clr.prom')
        self.useFixture(
            fixtures.MockPatchObject(metrics, 'WRITE_SECONDS', 0.1)
        )
        # That ends the thread which writes.
        self.addCleanup(setattr, metrics, '_recorder', None)

    def scrape(self):
        """Read a file that was begun after this call."""
        self._wait_past(self._wait_past(time.time()))
        return self

    def _wait_past(self, moment):
        for _ in polling.polls(60, 0.05):
            if self.path.exists():
                text = self.path.read_text()
                families = parser.text_string_to_metric_families(text)
                self.samples = [s for each in families for s in each.samples]
                if (written := self.value('timestamp_seconds')) > moment:
                    return written
        raise AssertionError('No metrics were written.')

    def labels(self, name):
        return [s.labels for s in self._named(name)]

    def value(self, name, **labels):
        (found,) = (s.value for s in self._named(name) if s.labels == labels)
        return found

    def _named(self, name):
        return [s for s in self.samples if s.name == f'clr_scheduler_{name}']
