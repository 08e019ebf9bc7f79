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
import contextlib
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

from clr_scheduler.nova_adapter import allocations

LOG = logging.getLogger(__name__)

#: Tells whether a claim is admitted now.
Test = Callable[[], bool]
#: Given an instance and the providers of its claim, gives None if other
#: claims do not matter.
Recheck = Callable[[str, Collection[str]], Test | None]

_CONCURRENT_UPDATE = 'placement.concurrent_update'
_CLAIMED_ALREADY = 'consumer generation conflict'
_ATTEMPTS = 8
_PAUSE_SECONDS = 0.1
#: A joint claim with no answer is watched for 30 seconds in all.
_LATE_ATTEMPTS, _LATE_SECONDS = 6, 2.0


class OneByOne:
    """Makes each claim at once, as Nova does.

    :param moving: The instance may hold a claim already.
    """

    def __init__(
        self, rechecks: Sequence[Recheck], moving: bool = False
    ) -> None:
        self._rechecks, self._moving = rechecks, moving
        self._is_first = True
        #: The new instances that may hold a claim.
        self._tried: set[str] = set()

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
        """Claim as Nova's client. On False, Nova goes on to the next host."""
        client = report.report_client_singleton()
        wanted, version = request['allocations'], allocation_request_version

        def claim() -> bool:
            if not self._moving:
                self._tried.add(instance)
                # Nova would first ask what the instance holds already.
                with contextlib.suppress(http_exceptions.ConnectFailure):
                    reply = client.put(
                        f'/allocations/{instance}',
                        _first_claim(request, project, user),
                        version,
                        context.global_id,
                    )
                    # After an error the claim may stand, and one on the next
                    # host would be added to it. The same one is not.
                    if not (
                        reply.status_code >= 500
                        or _CONCURRENT_UPDATE in reply.text
                    ):
                        return bool(reply)
            return bool(
                client.claim_resources(
                    context, instance, request, project, user, version
                )
            )

        tests = [t for each in self._rechecks if (t := each(instance, wanted))]
        if not tests:
            return claim()

        def admitted() -> bool:
            return all(test() for test in tests)

        # An evacuation keeps its old claim, and Nova adds nothing to a
        # provider that both hosts share.
        held = allocations.providers(instance) if self._moving else set()
        added = {p: each for p, each in wanted.items() if p not in held}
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
                client.remove_resources_from_instance_allocation(
                    context, instance, added or wanted
                )
                # The rival may have given way too, so one tries again first.
                time.sleep(random.uniform(0, attempt * _PAUSE_SECONDS))
        return False

    def release(
        self, context: nova_context.RequestContext, instance: str, **how: Any
    ) -> None:
        """Give back an instance's claim."""
        self._tried.discard(instance)
        report.report_client_singleton().delete_allocation_for_instance(
            context, instance, **how
        )

    def abandon(self, context: nova_context.RequestContext) -> None:
        """Give back the claims of a request that has ended in an error."""
        for instance in list(self._tried):
            self.release(context, instance, force=True)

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
        self._claims[instance] = _first_claim(request, project, user)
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

    def abandon(self, context: nova_context.RequestContext) -> None:
        """Do nothing, since Placement has got no claim yet."""

    def commit(self, context: nova_context.RequestContext) -> bool:
        """Make all claims. After False there are none, and a retry is safe.

        Raises NoValidHost if Placement's answer was lost.
        """
        status = self._post(context, self._claims)
        made = status == http.HTTPStatus.NO_CONTENT
        if made and all(test() for test in self._tests.values()):
            return True
        if 400 <= status < 500:
            return False
        # After any other status, Placement may still be at work on the call.
        over = made or status == http.HTTPStatus.INTERNAL_SERVER_ERROR
        self._give_back(context, 1 if over else _LATE_ATTEMPTS)
        if over:
            return False
        raise nova_exception.NoValidHost(reason='Placement did not answer.')

    def _room(self, provider: str, name: str) -> int:
        found = self._by_provider[provider]['resources'][name]
        return int(
            found['capacity'] - found['used'] - self._taken[provider, name]
        )

    def _give_back(
        self, context: nova_context.RequestContext, attempts: int
    ) -> None:
        """Undo the claims in one call, so that a kill can't leave some."""
        # A consumer's first claim makes its generation 1.
        nothing = {'allocations': {}, 'consumer_generation': 1}
        undone = {i: claim | nothing for i, claim in self._claims.items()}
        for attempt in range(attempts):
            time.sleep(attempt * _LATE_SECONDS)
            if self._post(context, undone) == http.HTTPStatus.NO_CONTENT:
                return
        if attempts > 1:
            LOG.warning(
                'Placement may yet make claims for the refused instances %s. '
                'Deleting the instances frees them.',
                ', '.join(self._claims),
            )
        for instance in self._claims:
            OneByOne(()).release(context, instance, force=True)

    def _post(
        self, context: nova_context.RequestContext, body: dict[str, Any]
    ) -> int:
        """Return Placement's status, or 0 if its answer was lost."""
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
        # With [placement] connect_retries, the call may have been made twice.
        return 0 if _CLAIMED_ALREADY in reply.text else int(reply.status_code)


def _first_claim(
    request: dict[str, Any], project: str, user: str
) -> dict[str, Any]:
    """Return a claim that fails if its instance holds anything already."""
    owner = {'project_id': project, 'user_id': user}
    return request | owner | {'consumer_generation': None}
