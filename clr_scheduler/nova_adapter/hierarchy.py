"""Remember Keystone's tree of projects, from which entries are inherited."""

from __future__ import annotations

import collections
from collections.abc import Collection
import json
import math
import threading
import time

from nova import objects
from oslo_config import cfg

from clr_scheduler.common import exception
from clr_scheduler.common import shared_value
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import keystone
from clr_scheduler.nova_adapter import throttle

#: How long Keystone is left alone after it failed.
OUTAGE_SECONDS = 5
#: The same after it refused, or where a request can do without the answer.
LONG_PAUSE_SECONDS = 60


class Hierarchy:
    """Asks Keystone about each project once, for all workers of a scheduler.

    Keystone never gives a project another parent, so nothing here expires.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._parents: dict[str, str] = {}
        #: Projects that Keystone no longer has, though their instances run.
        self._deleted: set[str] = set()
        self._shared = shared_value.SharedValue(b'{}')
        self._version = self._shared.version
        self._sharing, self._asking = threading.Lock(), threading.Lock()
        self._failure: exception.ClrError | None = None
        self._failed_at = -math.inf
        self._warn = throttle.ThrottledWarning(
            __name__,
            'Projects may not get the entries of their parents or domains '
            'in the policy: %(reason)s',
        )

    def policy_for(
        self, spec: objects.RequestSpec, policy: label_policy.Policy
    ) -> label_policy.Policy:
        """Return the policy, with the ancestors of the request's project.

        Raises Refused if they are unknown, and could confine the project.
        """
        project, policy = spec.project_id, policy.with_parents(self._parents)
        if not policy.may_inherit(project):
            return policy
        failure = self._learn([project], urgent=True)
        if not self._unknown([project]):
            return policy
        if isinstance(failure, keystone.NoAccess) and (
            domain := _domain_in_token(spec)
        ):
            return policy.with_parents(
                collections.ChainMap(self._parents, {project: domain})
            )
        if any(each.confines for each in _sources(policy, failure)):
            reason = failure or 'Keystone has no such project. List its ID.'
            raise exception.Unavailable(
                f'its project may inherit a label, but {reason}'
            )
        return policy

    def trusted(
        self, policy: label_policy.Policy, projects: Collection[str]
    ) -> set[str]:
        """Return those of the projects that are known to be trusted."""
        policy, _ = self.resolve(policy, projects)
        return {each for each in projects if policy.project(each).trusted}

    def resolve(
        self,
        policy: label_policy.Policy,
        projects: Collection[str],
        by_domain: bool = False,
        urgent: bool = False,
    ) -> tuple[label_policy.Policy, set[str]]:
        """Return the policy with the ancestors that bear on trust and shards.

        The second result is the projects whose shard Keystone left in doubt.
        ``urgent`` is for a request's own project, which is refused if so.
        """
        needed = {each for each in projects if each}
        if not by_domain:
            grants = any(e.trusted or e.dedicated for e in policy.kinds)
            needed = {p for p in needed if grants and policy.may_inherit(p)}
        failure, doubtful = self._learn(needed - self._deleted, urgent), set()
        if not failure:
            self._deleted |= set(self._unknown(needed))
        elif by_domain:
            doubtful = set(self._unknown(needed - self._deleted))
        elif any(each.dedicated for each in _sources(policy, failure)):
            doubtful = set(filter(policy.may_inherit, self._unknown(needed)))
        return policy.with_parents(self._parents), doubtful

    def _learn(
        self, projects: Collection[str], urgent: bool
    ) -> exception.ClrError | None:
        """Find the projects' ancestors. Return the failure, if that fails."""
        if not self._unknown(projects):
            return None
        # While Keystone fails, one request at a time waits to try it again.
        failure = self._failure
        if not self._asking.acquire(blocking=urgent or not failure):
            return failure
        try:
            if not (unknown := self._unknown(projects)):
                return None
            soon = urgent and isinstance(self._failure, keystone.Outage)
            pause = OUTAGE_SECONDS if soon else LONG_PAUSE_SECONDS
            if time.monotonic() - self._failed_at >= pause:
                self._ask(unknown)
            return self._failure
        finally:
            self._asking.release()

    def _ask(self, projects: Collection[str]) -> None:
        try:
            self._share(keystone.parents(self._conf, projects))
        except (keystone.NoAccess, keystone.Outage) as error:
            self._warn(reason=str(error))
            self._failed_at = time.monotonic()
            # A scheduler that had no access loses nothing in an outage.
            if not isinstance(self._failure, keystone.NoAccess):
                # The original's traceback would keep the request alive.
                self._failure = type(error)(str(error))
        else:
            self._failure, self._failed_at = None, -math.inf

    def _unknown(self, projects: Collection[str]) -> list[str]:
        if self._shared.version != self._version:
            self._share({})
        return [
            p for p in projects if keystone.first_unknown(self._parents, p)
        ]

    def _share(self, found: dict[str, str]) -> None:
        """Take in what other workers have learnt, and add to it."""
        with self._sharing, self._shared.locked():
            known = found | json.loads(self._shared.read())
            if found:
                self._shared.write(json.dumps(known).encode())
            self._parents.update(known)
            self._version = self._shared.version


def _sources(
    policy: label_policy.Policy, failure: exception.ClrError | None
) -> Collection[label_policy.Project]:
    """Return the entries that a project with unknown ancestors may inherit."""
    # Without access, a cloud whose policy lists no domain must go on working.
    if isinstance(failure, keystone.NoAccess):
        return policy.domains.values()
    return policy.kinds


def _domain_in_token(spec: objects.RequestSpec) -> str | None:
    """Return the project's domain, if the request came from the project."""
    context = spec.obj_context
    if context and context.project_id == spec.project_id:
        return str(context.project_domain_id or '') or None
    return None
