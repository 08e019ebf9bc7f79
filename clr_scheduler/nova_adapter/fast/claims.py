"""Claim a batch in one call, and check each host again after its claim.

Of two claims that clash, the later one sees the earlier. So task filters'
limits and shards hold among any number of workers, with no lock between them.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Mapping
from collections.abc import Sequence
import http
import random
import time
from typing import Any

from keystoneauth1 import exceptions as http_exceptions
from nova import context as nova_context
from nova import exception as nova_exception
from nova.scheduler.client import report
from oslo_concurrency import lockutils
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

#: Tells whether a claim is admitted now.
Test = Callable[[], bool]
#: Given an instance and the providers of its claim, gives None if other
#: claims do not matter.
Recheck = Callable[[str, Collection[str]], Test | None]

_ATTEMPTS = 8
_PAUSE_SECONDS = 0.1


class OneByOne:
    """Makes each claim at once, as Nova does."""

    def __init__(self, rechecks: Sequence[Recheck]) -> None:
        self._rechecks, self._is_first = rechecks, True

    def claim(
        self,
        context: nova_context.RequestContext,
        instance: str,
        request: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        """Claim as Nova's client. On False, Nova goes on to the next host."""
        client, wanted = (
            report.report_client_singleton(),
            request['allocations'],
        )

        def claim() -> bool:
            return bool(
                client.claim_resources(
                    context, instance, request, *args, **kwargs
                )
            )

        tests = [t for each in self._rechecks if (t := each(instance, wanted))]
        if not tests:
            return claim()

        def admitted() -> bool:
            return all(test() for test in tests)

        # The lock only spares this worker's own requests from colliding.
        with lockutils.lock(f'clr-claim-{min(wanted)}', do_log=False):
            for attempt in range(1, _ATTEMPTS + 1):
                if not (self._is_first or admitted()):
                    break
                # The request has only just read the hosts, so its first claim
                # is tested afterwards alone.
                self._is_first = False
                if not claim():
                    break
                if admitted():
                    return True
                # An evacuation keeps its claim on the old host.
                client.remove_resources_from_instance_allocation(
                    context, instance, wanted
                )
                # The rival may have given way too, so one tries again first.
                time.sleep(random.uniform(0, attempt * _PAUSE_SECONDS))
        return False

    def release(
        self, context: nova_context.RequestContext, instance: str, **how: Any
    ) -> None:
        """Give back an instance's claim."""
        report.report_client_singleton().delete_allocation_for_instance(
            context, instance, **how
        )

    def commit(self, context: nova_context.RequestContext) -> bool:
        """Return True, since every claim is made already."""
        return True


class Joint:
    """Gathers the claims of a new batch. Placement takes all or none.

    :param by_provider: Placement's summaries, by which it tells what fits.
    """

    def __init__(
        self, rechecks: Sequence[Recheck], by_provider: Mapping[str, Any]
    ) -> None:
        self._rechecks, self._by_provider = rechecks, by_provider
        self._claims: dict[str, dict[str, Any]] = {}
        self._taken = collections.Counter[tuple[str, str]]()
        self._tests: dict[tuple[Recheck, frozenset[str]], Test] = {}
        self._version = ''

    def claim(
        self,
        context: nova_context.RequestContext,
        instance: str,
        request: dict[str, Any],
        project: str,
        user: str,
        allocation_request_version: str,
        consumer_generation: None = None,
    ) -> bool:
        """Note a claim, and return whether Placement has room for it."""
        wanted = request['allocations']
        amounts = {
            (provider, name): amount
            for provider, each in wanted.items()
            for name, amount in each['resources'].items()
        }
        if any(self._room(*key) < amount for key, amount in amounts.items()):
            return False
        self._taken.update(amounts)
        self._version = allocation_request_version
        self._claims[instance] = request | {
            'project_id': project,
            'user_id': user,
            'consumer_generation': None,
        }
        for recheck in self._rechecks:
            # A host's last instance is tested beside all its others.
            if test := recheck(instance, wanted):
                self._tests[recheck, frozenset(wanted)] = test
        return True

    def release(
        self, context: nova_context.RequestContext, instance: str, **how: Any
    ) -> None:
        """Forget a claim, which Placement never got."""
        del self._claims[instance]

    def commit(self, context: nova_context.RequestContext) -> bool:
        """Make all claims. After False there are none, and a retry is safe.

        Raises NoValidHost if Placement might yet act on the call.
        """
        status = self._post(context, self._claims)
        made = status == http.HTTPStatus.NO_CONTENT
        if made and all(test() for test in self._tests.values()):
            return True
        if 400 <= status < 500:
            return False
        self._give_back(context)
        if made or status == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            return False
        raise nova_exception.NoValidHost(reason='Placement did not answer.')

    def _room(self, provider: str, name: str) -> int:
        found = self._by_provider[provider]['resources'][name]
        return int(
            found['capacity'] - found['used'] - self._taken[provider, name]
        )

    def _give_back(self, context: nova_context.RequestContext) -> None:
        """Undo the claims in one call, so that a kill can't leave some."""
        # A consumer's first claim makes its generation 1.
        nothing = {'allocations': {}, 'consumer_generation': 1}
        undone = {
            each: claim | nothing for each, claim in self._claims.items()
        }
        if self._post(context, undone) != http.HTTPStatus.NO_CONTENT:
            client = report.report_client_singleton()
            for instance in self._claims:
                client.delete_allocation_for_instance(
                    context, instance, force=True
                )

    def _post(
        self, context: nova_context.RequestContext, body: dict[str, Any]
    ) -> int:
        """Return Placement's status, or 0 if there was none."""
        try:
            reply = report.report_client_singleton().post(
                '/allocations',
                body,
                version=self._version,
                global_request_id=context.global_id,
            )
        except http_exceptions.ClientException as error:
            LOG.warning('Placement did not answer a joint claim: %s', error)
            return 0
        if not reply:
            LOG.info('Placement turned down a joint claim: %s', reply.text)
        return int(reply.status_code)
