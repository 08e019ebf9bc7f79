"""Watch the policy file, and check a policy against the cloud."""

from __future__ import annotations

from nova import context
from nova import objects
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.conf import options
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import watcher

LOG = logging.getLogger(__name__)


def watch(conf: cfg.ConfigOpts) -> watcher.Watcher:
    """Load the policy that nova.conf names, and follow its edits."""
    path = conf.clr_scheduler.policy_file
    try:
        path = options.policy_path(conf)
        return watcher.Watcher(path, on_load=_warn_of_unmatched_names)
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
