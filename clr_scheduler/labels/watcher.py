"""Follow edits to the policy file, and keep the last good policy."""

from collections.abc import Callable
import contextlib
import dataclasses
import pathlib
import threading
import time
from typing import BinaryIO

from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.common import yaml_nodes
from clr_scheduler.labels import policy
from clr_scheduler.labels import policy_file

LOG = logging.getLogger(__name__)

#: A request waits until the file has been still for this long. That outlasts
#: an editor's write, and ensures that the next edit has another timestamp.
SETTLE_SECONDS = 0.25
#: An edit in place that may be a write cut short waits this long.
HOLD_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class _Stamp:
    inode: int = 0
    size: int = 0
    changed_ns: int = 0

    @property
    def age(self) -> float:
        # A file server's clock may run ahead of ours.
        return abs(time.time() - self.changed_ns / 1e9)


class Watcher:
    """Each worker looks at the file when a request asks for the policy."""

    def __init__(
        self,
        path: pathlib.Path,
        on_load: Callable[[policy.Policy], None] = lambda _: None,
    ) -> None:
        self._path, self._on_load = path, on_load
        self._lock = threading.Lock()
        self._pin: BinaryIO | None = None
        self._see(self._settled())
        self._held: tuple[bytes, policy.Policy] | None = None
        content = policy_file.read(path)
        self._adopt(content, policy_file.parse(content))

    def current(self) -> policy.Policy:
        # Requests wait here during a reload, so none outruns an edit.
        with self._lock:
            if self._stamp() != self._seen:
                self._reload()
            if self._held and self._seen.age >= HOLD_SECONDS:
                self._adopt(*self._held)
            return self._policy

    def _reload(self) -> None:
        self._held = None
        stamp = self._settled()
        try:
            content = policy_file.read(self._path)
            if self._stamp() != stamp:
                # It is still being written. The next request looks again.
                return
            new = policy_file.parse(content)
            # A file that was renamed into place is whole.
            if stamp.inode == self._seen.inode and self._may_be_cut(content):
                self._held = content, new
                LOG.warning(
                    'The policy %s may be half written. It takes effect once '
                    'it has been still for %d seconds.',
                    self._path,
                    HOLD_SECONDS,
                )
            else:
                self._adopt(content, new)
        except exception.InvalidPolicy as error:
            LOG.error(
                'Keeping the last good policy. %s changed, but %s',
                self._path,
                error,
            )
        self._see(stamp)

    def _see(self, stamp: _Stamp) -> None:
        self._seen = stamp
        # While the file is open, no new one can get its inode number and so
        # pass for an edit in place.
        if self._pin:
            self._pin.close()
        with contextlib.suppress(OSError):
            self._pin = self._path.open('rb')

    def _may_be_cut(self, content: bytes) -> bool:
        """The first part of a policy is often a valid policy too."""
        old = self._content
        lost = (
            old.startswith(content) and old.rstrip() != content.rstrip()
        ) or bool(yaml_nodes.outline(old) - yaml_nodes.outline(content))
        mid_line = old.endswith(b'\n') and not content.endswith(b'\n')
        if lost and mid_line:
            raise exception.InvalidPolicy(
                'it has lost entries and stops in mid-line, as if half '
                'written. If it is whole, end it with a line break.'
            )
        return lost or mid_line

    def _adopt(self, content: bytes, new: policy.Policy) -> None:
        self._content, self._policy, self._held = content, new, None
        LOG.info(
            'Loaded the policy %s: %d projects, %d task filters',
            self._path,
            len(new.projects),
            len(new.filters),
        )
        self._on_load(new)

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
