"""Checks that need only nova.conf and the policy."""

from collections.abc import Iterator
import pathlib

from oslo_config import cfg

from clr_scheduler import placement
from clr_scheduler.cloud import running
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.nova_adapter import keystone
from clr_scheduler.operations.doctor import classes
from clr_scheduler.operations.doctor import finding


def check_conf(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find what would stop the scheduler, or weaken it."""
    yield from _shadows(conf)
    if not startup.is_labels_alone(conf):
        # With the plugin off, these are the steps that turn it on.
        check = 'turning-on'
        if startup.wants_placement(conf):
            is_enforced = startup.enforces_placement(conf)
            check = 'start-up' if is_enforced else 'enforcing'
        for each in startup.placement_problems(conf):
            yield finding.Finding.of(check, each)
    problems = list(options.problems(conf))
    for each in problems:
        yield finding.Finding.of(stopping_check(conf), each)
    if not problems and wants_domains(conf):
        yield from _credentials(conf)

    yield from classes.check(conf)
    yield from group_quota(
        conf.quota.server_group_members,
        '[quota] server_group_members',
        f'Set it to {placement.GROUP_QUOTA} or less.',
    )


def stopping_check(conf: cfg.ConfigOpts) -> str:
    """Name the check for a fault in ``[clr_scheduler]`` or in the policy.

    While all that is on is in shadow, the scheduler starts in spite of it.
    """
    enforces = startup.enforces_placement(conf) or startup.enforces_labels(
        conf
    )
    return 'enforcing' if any(_shadows(conf)) and not enforces else 'start-up'


def policy_check(conf: cfg.ConfigOpts) -> str:
    """Name the check for a policy that can't be loaded."""
    # Placement alone may start without it.
    needed = startup.LABEL_FILTER in conf.filter_scheduler.enabled_filters
    return stopping_check(conf) if needed else 'policy'


def check_in_force(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find signs that the running scheduler does not go by these files."""
    for each in running.differences(conf):
        yield finding.Finding.of('in-force', each)


def check_policy(policy: label_policy.Policy) -> Iterator[finding.Finding]:
    """Find entries that can match nothing, whatever the cloud."""
    if odd := policy.unlike_ids():
        yield finding.Finding(
            'unknown-project',
            f'In the policy, these do not look like project or domain IDs, '
            f'and a name matches nothing: {finding.listed(odd)}.',
            'List them by ID: openstack project show NAME -c id.',
        )


def check_dedicated(
    conf: cfg.ConfigOpts, policy: label_policy.Policy
) -> Iterator[finding.Finding]:
    """Find dedicated projects that no filter keeps to themselves."""
    if startup.FILTER not in conf.filter_scheduler.enabled_filters:
        state, remedy = 'off', f'Turn on {startup.FILTER} and its weigher'
    elif options.is_shadow(conf, 'mode'):
        state, remedy = 'in shadow', 'Set mode = enforce'
    else:
        return
    if policy.dedicates:
        entries = {**policy.domains, **policy.projects}
        names = [key for key, each in entries.items() if each.dedicated]
        yield finding.Finding(
            'dedicated',
            f'The policy marks {finding.listed(names)} as dedicated, but '
            f'{startup.FILTER} is {state}, so others may share those hosts.',
            f'{remedy}, or drop the mark.',
        )


def check_policy_place(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find a policy in the ``etc`` folder of a virtual environment.

    OpenStack-Ansible makes /etc/nova a link to such a folder. This shows only
    on the scheduler's own host.
    """
    found = conf.find_file(conf.clr_scheduler.policy_file)
    if not found:
        return
    # The file may be a link to a safe place, but the link is lost too.
    path = pathlib.Path(found)
    for place in path.parent.resolve() / path.name, path.resolve():
        for folder in place.parents:
            if (
                folder.name == 'etc'
                and (folder.parent / 'pyvenv.cfg').exists()
            ):
                yield finding.Finding(
                    'policy-place',
                    f'The policy lies in the Python environment '
                    f'{folder.parent}, and is lost when an upgrade replaces '
                    f'that.',
                    'Move it to /etc/clr-scheduler, and set [clr_scheduler] '
                    'policy_file to its full path.',
                )
                return


def wants_domains(conf: cfg.ConfigOpts) -> bool:
    """Return whether placement needs Keystone to tell projects' domains."""
    return (
        not startup.is_labels_alone(conf)
        and options.settings(conf).tenant is placement.TenantKind.DOMAIN
    )


def _shadows(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find the parts that are on, but only log."""
    has_labels = startup.LABEL_FILTER in conf.filter_scheduler.enabled_filters
    for option, is_on, effect in (
        (
            'mode',
            startup.wants_placement(conf),
            'Nova puts any tenant beside any other',
        ),
        (
            'label_mode',
            has_labels,
            'labels and task filters keep no instance off any host',
        ),
    ):
        if is_on and options.is_shadow(conf, option):
            yield finding.Finding(
                'shadow',
                f'[clr_scheduler] {option} = shadow protects no one: '
                f'{effect}.',
                f'Mend the other findings, and then set {option} = enforce.',
            )


def _credentials(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find ``tenant = domain`` with no user to ask Keystone as."""
    keystone.register_opts(conf)
    try:
        keystone.connect(conf)
    except keystone.NoCredentials as error:
        yield finding.Finding.of(
            'keystone',
            f'[clr_scheduler] tenant = domain needs Keystone, but {error}',
        )


def group_quota(
    members: int, whose: str, remedy: str
) -> Iterator[finding.Finding]:
    """Find a quota that lets one server group reach many hosts."""
    if not 0 <= members <= placement.GROUP_QUOTA:
        yield finding.Finding(
            'group-quota',
            f'{whose} lets one anti-affinity group reach '
            + ('every host' if members < 0 else f'{members} hosts')
            + '. With shards, that uses up the empty hosts and causes spills.',
            remedy,
        )
