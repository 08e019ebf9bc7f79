"""Warnings about a lasting condition, which must not flood the log."""

import math
import threading
import time

from oslo_log import log as logging

INTERVAL_SECONDS = 600


class ThrottledWarning:
    """One warning, logged at most once an interval in each worker."""

    def __init__(self, module: str, text: str) -> None:
        self._log, self._text = logging.getLogger(module), text
        self._lock = threading.Lock()
        self._due = -math.inf
        self._skipped = 0

    def __call__(self, **values: object) -> None:
        now = time.monotonic()
        with self._lock:
            if now < self._due:
                self._skipped += 1
                return
            skipped, self._skipped = self._skipped, 0
            self._due = now + INTERVAL_SECONDS
        suffix = f' ({skipped} more since the last warning)' if skipped else ''
        self._log.warning(self._text + suffix, values)
