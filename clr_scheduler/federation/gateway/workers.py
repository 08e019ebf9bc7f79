"""The threads that refresh children, dispatch tasks and prune the database."""

from collections.abc import Callable
import functools
import threading
import time

from oslo_log import log

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation.children import base
from clr_scheduler.federation.gateway import collector
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import dispatcher
from clr_scheduler.federation.gateway import logs
from clr_scheduler.federation.gateway import reconciler
from clr_scheduler.federation.gateway import virtual_system

LOG = log.getLogger(__name__)
_POLL_SECONDS = 0.3
_RETRY_SECONDS = 2
_TIDY_SECONDS = 3600


def start(
    system: virtual_system.VirtualSystem, store: database.Store
) -> Callable[[], None]:
    """Start the threads, and return a function that wakes them for new work.

    Each child has its own threads, so a slow one holds up no other.
    """
    wakeups: list[threading.Event] = []

    def wake() -> None:
        for each in wakeups:
            each.set()

    def poll(name: str, run_once: Callable[[], bool]) -> None:
        def work() -> float:
            if run_once():
                wake()
            return _POLL_SECONDS

        wakeups.append(threading.Event())
        _repeat(name, work, wakeups[-1])

    def prune() -> float:
        for name in system.settings.peers:
            store.prune(name)
            logs.prune(store, name)
        return 60

    for child in system.children.values():
        _repeat(f'Child {child.name}', child.refresh, child.refresh_wanted)
        worker = reconciler.Reconciler(child, system.settings, store)
        poll(f'Tasks at child {child.name}', worker.run_once)
        if isinstance(system.settings.children[child.name], config.Cloud):
            collect = collector.Collector(child, store).run_once
            _repeat(f'Output at {child.name}', collect, threading.Event())
            tidy = functools.partial(_tidy, child)
            _repeat(f'Tidying at {child.name}', tidy, threading.Event())
    poll('Dispatcher', dispatcher.Dispatcher(system, store).run_once)
    _repeat('Pruning', prune, threading.Event())
    return wake


def _tidy(child: base.Child) -> float:
    """Tidy a child that answers, and return the seconds until next time."""
    if not child.reachable:
        return _POLL_SECONDS
    try:
        child.tidy()
    except exception.ClrError as error:
        # It may list every instance, so it is not tried again at once.
        LOG.warning(
            'Child %s: old traits or flavors are left for now: %s',
            child.name,
            text.printable(str(error)),
        )
    return _TIDY_SECONDS


def _repeat(
    name: str, work: Callable[[], float], wakeup: threading.Event
) -> None:
    """Call ``work`` for ever in a thread, and log each new failure once.

    ``work`` returns the seconds to pause, which ``wakeup`` cuts short.
    """

    def run() -> None:
        last_logged = None
        while True:
            wakeup.clear()
            try:
                pause, failure = work(), None
            except Exception as error:
                failure = error
            if failure is None:
                if last_logged:
                    LOG.info('%s: working again', name)
                last_logged = None
                wakeup.wait(pause)
                continue
            message = text.printable(str(failure))
            if message != last_logged:
                last_logged = message
                expected = isinstance(failure, exception.ClrError)
                LOG.warning(
                    '%s: %s',
                    name,
                    last_logged,
                    exc_info=None if expected else failure,
                )
            time.sleep(_RETRY_SECONDS)

    threading.Thread(target=run, name=name, daemon=True).start()
