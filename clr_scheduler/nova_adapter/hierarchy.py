"""Remember Keystone's tree of projects, from which entries are inherited."""

from __future__ import annotations

import collections
from collections.abc import Collection
import json
import threading
import time

from nova import objects
from oslo_config import cfg

from clr_scheduler.common import exception
from clr_scheduler.common import shared_value
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import keystone
from clr_scheduler.nova_adapter import throttle

#: How long Keystone is left alone after it failed, and after it refused.
OUTAGE_SECONDS = 5
NO_ACCESS_SECONDS = 60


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
        self._retry_at = 0.0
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
        failure = self._learn([project])
        if not self._unknown([project]):
            return policy
        # Without access, a cloud whose policy lists no domain works as it did.
        sources = [*policy.domains.values()]
        if isinstance(failure, keystone.Outage):
            sources += policy.projects.values()
        elif domain := _domain_in_token(spec):
            return policy.with_parents(
                collections.ChainMap(self._parents, {project: domain})
            )
        if failure and any(each.confines for each in sources):
            raise exception.Refused(
                f'its project may inherit a label, but {failure}'
            )
        return policy

    def trusted(
        self, policy: label_policy.Policy, projects: Collection[str]
    ) -> set[str]:
        """Return those of the projects that are known to be trusted."""
        entries = [*policy.projects.values(), *policy.domains.values()]
        if any(each.trusted for each in entries):
            heirs = {p for p in projects if p and policy.may_inherit(p)}
            if not self._learn(heirs - self._deleted):
                self._deleted |= set(self._unknown(heirs))
        return {each for each in projects if policy.project(each).trusted}

    def _learn(self, projects: Collection[str]) -> exception.ClrError | None:
        """Find the projects' ancestors. Return the failure, if that fails."""
        # A known project never waits behind a call to Keystone.
        if not self._unknown(projects):
            return None
        with self._asking:
            if not (unknown := self._unknown(projects)):
                return None
            if time.monotonic() < self._retry_at:
                return self._failure
            try:
                self._share(keystone.parents(self._conf, unknown))
            except (keystone.NoAccess, keystone.Outage) as error:
                down = isinstance(error, keystone.Outage)
                pause = OUTAGE_SECONDS if down else NO_ACCESS_SECONDS
                self._retry_at = time.monotonic() + pause
                # The original's traceback would keep the request alive.
                self._failure = type(error)(str(error))
                self._warn(reason=str(error))
                return self._failure
        return None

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


def _domain_in_token(spec: objects.RequestSpec) -> str | None:
    """Return the project's domain, if the request came from the project."""
    context = spec.obj_context
    if context and context.project_id == spec.project_id:
        return str(context.project_domain_id or '') or None
    return None
