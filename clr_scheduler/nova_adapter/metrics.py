"""Count what a scheduler's workers do, and write it for Prometheus.

The workers add to one shared record. A thread of the process that forked them
writes it to ``metrics_file``. Without that option, all here does nothing.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import os
import pathlib
import threading
import time
from typing import Any
import weakref

from oslo_config import cfg
import prometheus_client

from clr_scheduler.common import exception
from clr_scheduler.common import output_file
from clr_scheduler.common import shared_value
from clr_scheduler.conf import fingerprints
from clr_scheduler.conf import options
from clr_scheduler.labels import watcher
from clr_scheduler.nova_adapter import metric_families
from clr_scheduler.nova_adapter import throttle

WRITE_SECONDS = 5

_warn = throttle.ThrottledWarning(__name__, 'Metrics are lost: %(error)s')


class _Recorder:
    """One scheduler's metrics."""

    def __init__(self, conf: cfg.ConfigOpts, path: pathlib.Path) -> None:
        self._path = path
        self._modes = fingerprints.modes(conf)
        # A part in shadow starts on settings that can't be read.
        invalid = any(options.problems(conf))
        self._settings = '' if invalid else fingerprints.of_settings(conf)
        self._shared = shared_value.SharedJson(metric_families.empty_record())

    def change(self, edit: Callable[[dict[str, Any]], object]) -> None:
        """Edit the record. A full disk must fail no launch."""
        with contextlib.suppress(OSError), self._shared.editing() as record:
            edit(record)

    def write(self) -> None:
        """Replace the file."""
        with self._shared.editing() as record:
            record['workers'] = {
                pid: policy
                for pid, policy in record['workers'].items()
                if _is_running(int(pid))
            }
        collector = metric_families.Collector(
            record, self._modes, self._settings, _policy()
        )
        content = prometheus_client.generate_latest(collector)
        # The exporter runs as another user.
        output_file.write(self._path, content, mode=0o644)


_recorder: _Recorder | None = None
_watcher: weakref.ref[watcher.Watcher] | None = None


def start(conf: cfg.ConfigOpts) -> None:
    """Begin afresh. Each filter calls this as it is built, before the fork."""
    global _recorder
    path = options.metrics_path(conf)
    _recorder = _Recorder(conf, path) if path else None
    if _recorder:
        threading.Thread(target=_write, args=[_recorder], daemon=True).start()


def follow(policy: watcher.Watcher) -> None:
    """Report on this policy file."""
    global _watcher
    _watcher = weakref.ref(policy)


def use_key(key: bytes) -> None:
    """Note the key that is in force."""
    if _recorder:
        fingerprint = fingerprints.of_key(key)
        _recorder.change(lambda record: record.update(key=fingerprint))


def count(event: str) -> None:
    """Count a draw, a spill or a lost claim."""
    _add('events', event)


def count_refusal(reason: exception.Reason) -> None:
    """Count a refusal."""
    _add('refusals', reason)


@contextlib.contextmanager
def timing(part: str) -> Iterator[None]:
    """Time one pass of a filter, and note the policy that it went by."""
    begun = time.monotonic()
    yield
    if _recorder:
        seconds, policy = time.monotonic() - begun, _policy()
        bucket = bisect.bisect_left(metric_families.BUCKETS, seconds)

        def add(record: dict[str, Any]) -> None:
            record['buckets'][part][bucket] += 1
            record['seconds'][part] += seconds
            record['workers'][str(os.getpid())] = (
                policy.digest if policy else ''
            )

        _recorder.change(add)


def _policy() -> watcher.Watcher | None:
    return _watcher() if _watcher else None


def _add(table: str, name: str) -> None:
    def add(record: dict[str, Any]) -> None:
        record[table][name] += 1

    if _recorder:
        _recorder.change(add)


def _write(recorder: _Recorder) -> None:
    # Under eventlet, a forked worker may inherit this thread.
    parent = os.getpid()
    # The filters are still being built.
    time.sleep(min(WRITE_SECONDS, 1))
    while recorder is _recorder and os.getpid() == parent:
        try:
            recorder.write()
        except Exception as error:
            _warn(error=error)
        time.sleep(WRITE_SECONDS)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
