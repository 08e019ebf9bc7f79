"""Follow edits to the policy file, and keep the last good policy."""

from collections.abc import Callable
import functools
import os
import pathlib
import threading
import time
from typing import NamedTuple
import weakref

from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.common import shared_value
from clr_scheduler.labels import policy
from clr_scheduler.labels import policy_file
from clr_scheduler.labels import truncation

LOG = logging.getLogger(__name__)

#: A request waits until the file has been still for this long. That outlasts
#: an editor's write, and ensures that the next edit has another timestamp.
SETTLE_SECONDS = 0.25
#: A file that may be cut off takes effect after it has been still this long.
HOLD_SECONDS = 5.0
#: How often the file is looked at when no request comes.
POLL_SECONDS = 0.25

# A worker must not be forked while the polling thread is at work.
_LOCK = threading.Lock()
os.register_at_fork(
    before=_LOCK.acquire,
    after_in_parent=_LOCK.release,
    after_in_child=_LOCK.release,
)


class _Stamp(NamedTuple):
    inode: int = 0
    size: int = 0
    changed_ns: int = 0

    @property
    def age(self) -> float:
        # A file server's clock may run ahead of ours.
        return abs(time.time() - self.changed_ns / 1e9)


class Watcher:
    """Gives the policy in force, which all workers of a scheduler share.

    :param meanwhile: A policy to start with in place of the file, which is
        then read when it changes.
    """

    def __init__(
        self,
        path: pathlib.Path,
        on_load: Callable[[policy.Policy], None] = lambda _: None,
        meanwhile: bytes | None = None,
    ) -> None:
        self._path, self._on_load = path, on_load
        self._parse = functools.lru_cache(maxsize=1)(policy_file.parse)
        self._seen, self._holding = self._settled(), False
        #: The file is unusable, so another policy is in force.
        self.is_broken = bool(meanwhile) and path.exists()
        self._optional = meanwhile
        self._in_force = shared_value.SharedValue(
            meanwhile or policy_file.read(path)
        )
        self._load(quietly=bool(meanwhile))
        threading.Thread(
            target=_poll, args=[weakref.ref(self)], daemon=True
        ).start()

    def current(self) -> policy.Policy:
        """Return the policy. Raises InvalidPolicy rather than an older one."""
        # Requests wait here during a reload, so none outruns an edit.
        with _LOCK:
            if self._stamp() != self._seen or (
                self._holding and self._seen.age >= HOLD_SECONDS
            ):
                self._consider_file()
            if self._in_force.version != self._version:
                self._load()
            return self._policy

    def _consider_file(self) -> None:
        """Put the file in force for all workers, if it is good and whole."""
        stamp, self._holding = self._settled(), False
        try:
            with self._in_force.locked():
                old, new = self._in_force.read(), policy_file.read(self._path)
                if self._stamp() != stamp:
                    # It is still being written. The next call looks again.
                    return
                if new != old:
                    self._parse(new)
                    self._holding = (
                        truncation.suspect(old, new)
                        and stamp.age < HOLD_SECONDS
                    )
                    if not self._holding:
                        self._in_force.write(new)
            self.is_broken = False
        except exception.InvalidPolicy as error:
            # Where no file is needed and none was loaded, none is missed.
            self.is_broken = (
                stamp != _Stamp() or self._content != self._optional
            )
            LOG.error(
                'Keeping the last good policy. %s changed, but %s',
                self._path,
                error,
            )
        if self._holding:
            LOG.warning(
                'The policy %s may be half written. It takes effect once it '
                'has been still for %d seconds.',
                self._path,
                HOLD_SECONDS,
            )
        self._seen = stamp

    def _load(self, quietly: bool = False) -> None:
        with self._in_force.locked():
            version, content = self._in_force.version, self._in_force.read()
        self._policy, self._version = self._parse(content), version
        self._content, self.digest = content, policy_file.digest(content)
        if quietly:
            return
        LOG.info(
            'Loaded the policy %s: %d projects, %d domains, %d task filters',
            self._path,
            len(self._policy.projects),
            len(self._policy.domains),
            len(self._policy.filters),
        )
        self._on_load(self._policy)

    def _settled(self) -> _Stamp:
        for _ in range(8):
            stamp = self._stamp()
            if (wait := SETTLE_SECONDS - stamp.age) <= 0:
                break
            time.sleep(wait)
        return stamp

    def _stamp(self) -> _Stamp:
        try:
            status = self._path.stat()
        except OSError:
            # Reading it will say why.
            return _Stamp()
        # Unlike mtime, ctime also moves with chmod and can't be set back.
        return _Stamp(status.st_ino, status.st_size, status.st_ctime_ns)


def _poll(reference: weakref.ref[Watcher]) -> None:
    """Catch a good edit that a broken one replaces before any request."""
    while watcher := reference():
        try:
            watcher.current()
        except Exception as error:
            # A request meets the same error, and reports it.
            LOG.debug('Could not look at the policy: %s', error)
        del watcher
        time.sleep(POLL_SECONDS)
