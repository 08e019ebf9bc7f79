"""Check a host again after each claim, and give back a bad one.

Of two claims that clash, the later one sees the earlier. So task filters'
limits and shards hold among any number of workers, with no lock between them.
"""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Collection
import random
import time
from typing import Any
import weakref

from nova import context as nova_context
from oslo_concurrency import lockutils

#: Given an instance and the providers of its claim, gives None if other
#: claims do not matter, or else a test of whether the claim is admitted now.
Recheck = Callable[[str, Collection[str]], Callable[[], bool] | None]

_ATTEMPTS = 8
_PAUSE_SECONDS = 0.1

_RECHECKS: weakref.WeakKeyDictionary[
    nova_context.RequestContext, tuple[Recheck, ...]
] = weakref.WeakKeyDictionary()


def check(context: nova_context.RequestContext, *rechecks: Recheck) -> None:
    """Have every claim that is made with this context checked."""
    _RECHECKS[context] = rechecks


class CheckingClient:
    """Nova's Placement client, with claims that are checked."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def claim_resources(
        self,
        context: nova_context.RequestContext,
        instance: str,
        request: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        """Claim as Nova does. On False, Nova goes on to the next host."""

        def claim() -> bool:
            return bool(
                self._client.claim_resources(
                    context, instance, request, *args, **kwargs
                )
            )

        wanted = request['allocations']
        tests = [
            test
            for recheck in _RECHECKS.get(context, ())
            if (test := recheck(instance, wanted))
        ]
        if not tests:
            return claim()

        def admitted() -> bool:
            return all(test() for test in tests)

        # The lock only spares this worker's own requests from colliding.
        with lockutils.lock(f'clr-claim-{min(wanted)}', do_log=False):
            for attempt in range(1, _ATTEMPTS + 1):
                if not (admitted() and claim()):
                    break
                if admitted():
                    return True
                # An evacuation keeps its claim on the old host.
                self._client.remove_resources_from_instance_allocation(
                    context, instance, wanted
                )
                # The rival may have given way too, so one tries again first.
                time.sleep(random.uniform(0, attempt * _PAUSE_SECONDS))
        return False
