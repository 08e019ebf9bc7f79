"""Watch the policy file, and check a policy against the cloud."""

from __future__ import annotations

import os
import pathlib
import re
import weakref

from nova import context
from nova import objects
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import watcher
from clr_scheduler.nova_adapter import hierarchy
from clr_scheduler.nova_adapter import metrics

LOG = logging.getLogger(__name__)

_DEFAULT_POLICY = b'projects: {}\n'
_DEDICATES = re.compile(rb'(?im)^[^#\n]*dedicated')


class Source:
    """The policy in force, and the tree of projects that it applies to."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        path: pathlib.Path,
        meanwhile: bytes | None = None,
    ) -> None:
        self.hierarchy = hierarchy.Hierarchy(conf)
        self._watcher = watcher.Watcher(
            path, _warn_of_unmatched_names, meanwhile
        )
        metrics.follow(self._watcher)

    def policy(self) -> label_policy.Policy:
        """Return the policy. Raises Refused rather than give an older one."""
        try:
            return self._watcher.current()
        except (exception.InvalidPolicy, OSError) as error:
            raise exception.Unavailable(
                f'the policy in force could not be loaded: {error}'
            ) from None


#: Nova builds the label filter first, which leaves its Source here.
_OF_LABEL_FILTER = weakref.WeakValueDictionary[int, Source]()


def for_labels(conf: cfg.ConfigOpts) -> Source:
    """Load the policy that nova.conf names, which must be there."""
    source = _OF_LABEL_FILTER[id(conf)] = _load(conf)
    if source.policy().dedicates and not startup.wants_placement(conf):
        raise exception.InvalidConfiguration(
            [
                f'[filter_scheduler] enabled_filters lacks {startup.FILTER}, '
                f'which "dedicated" in the policy needs. Add it and its '
                f'weigher, or remove that key.'
            ]
        )
    return source


def for_placement(conf: cfg.ConfigOpts) -> Source:
    """Share the label filter's policy, or else follow an optional file."""
    if startup.enforces_labels(conf):
        return _OF_LABEL_FILTER.get(id(conf)) or _load(conf)
    name = conf.clr_scheduler.policy_file
    beside = pathlib.Path(*conf.config_file[:1]).parent
    path = pathlib.Path(conf.find_file(name) or beside / name)
    try:
        return _load(conf)
    except exception.InvalidConfiguration as error:
        # Placement alone needs no file, unless one dedicates hosts.
        if path.exists() and (
            not os.access(path, os.R_OK)
            or _DEDICATES.search(path.read_bytes())
        ):
            raise
        if path.exists() or pathlib.Path(name).is_absolute():
            LOG.warning('Running without a policy. %s', *error.problems)
    return Source(conf, path, _DEFAULT_POLICY)


def _load(conf: cfg.ConfigOpts) -> Source:
    path = conf.clr_scheduler.policy_file
    try:
        return Source(conf, path := options.policy_path(conf))
    except exception.InvalidPolicy as error:
        raise exception.InvalidConfiguration(
            [f'[clr_scheduler] policy_file is {path}, but {error}']
        ) from None


def _warn_of_unmatched_names(policy: label_policy.Policy) -> None:
    """Warn of names in the policy that may match nothing in the cloud."""
    if odd := policy.unlike_ids():
        LOG.warning(
            '%d projects or domains in the policy, such as %s, do not look '
            'like Keystone IDs. List them by ID: a name matches nothing.',
            len(odd),
            text.quote(odd[0]),
        )
    if wanted := {each.aggregate for each in policy.filters if each.aggregate}:
        try:
            listed = objects.AggregateList.get_all(context.get_admin_context())
        except Exception as error:
            LOG.debug('Could not list the aggregates: %s', error)
            return
        for name in wanted - {text.normalize(each.name) for each in listed}:
            LOG.warning(
                'A task filter is limited to the aggregate %s, which does not '
                'exist. Create it, or correct the name.',
                text.quote(name),
            )
