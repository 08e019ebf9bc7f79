"""Read the scheduler's nova.conf and policy, on a machine without Nova."""

from collections.abc import Collection
from collections.abc import Sequence
import dataclasses
import pathlib
import re
import socket

from oslo_config import cfg

from clr_scheduler import conf as clr_conf
from clr_scheduler import placement
from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import running
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import policy_file

#: Those of Nova's own options that matter here. A test keeps them in step.
NOVA_OPTS: dict[str, list[cfg.Opt]] = {
    'filter_scheduler': [
        cfg.MultiStrOpt(
            'available_filters', default=['nova.scheduler.filters.all_filters']
        ),
        cfg.ListOpt(
            'enabled_filters',
            default=[
                'ComputeFilter',
                'ComputeCapabilitiesFilter',
                'ImagePropertiesFilter',
                'ServerGroupAntiAffinityFilter',
                'ServerGroupAffinityFilter',
            ],
        ),
        cfg.ListOpt(
            'weight_classes', default=['nova.scheduler.weights.all_weighers']
        ),
        cfg.IntOpt('host_subset_size', default=1, min=1),
        cfg.FloatOpt(nova_options.VERSION_KEY, default=1.0),
        cfg.BoolOpt('pci_in_placement', default=False),
        cfg.FloatOpt('pci_weight_multiplier', default=1.0, min=0.0),
        cfg.FloatOpt('image_props_weight_multiplier', default=0.0),
        cfg.FloatOpt('cpu_weight_multiplier', default=1.0),
        cfg.FloatOpt('disk_weight_multiplier', default=1.0),
        cfg.FloatOpt('io_ops_weight_multiplier', default=-1.0),
        cfg.FloatOpt('num_instances_weight_multiplier', default=0.0),
        cfg.FloatOpt('ram_weight_multiplier', default=1.0),
        cfg.FloatOpt('build_failure_weight_multiplier', default=1e6),
        cfg.FloatOpt('cross_cell_move_weight_multiplier', default=1e6),
        cfg.FloatOpt('soft_affinity_weight_multiplier', default=1.0, min=0.0),
        cfg.FloatOpt(
            'soft_anti_affinity_weight_multiplier', default=1.0, min=0.0
        ),
        cfg.IntOpt('max_instances_per_host', default=50, min=1),
        cfg.IntOpt('max_io_ops_per_host', default=8, min=0),
        cfg.BoolOpt('shuffle_best_same_weighed_hosts', default=False),
        cfg.BoolOpt('track_instance_changes', default=True),
    ],
    'DEFAULT': [cfg.IntOpt('max_concurrent_builds', default=10, min=0)],
    'metrics': [cfg.ListOpt('weight_setting', default=[])],
    'pci': [cfg.MultiStrOpt('alias', default=[])],
    'scheduler': [
        cfg.IntOpt('discover_hosts_in_cells_interval', default=-1, min=-1),
        cfg.IntOpt('max_attempts', default=3, min=1),
        cfg.IntOpt('max_placement_results', default=1000, min=1),
        cfg.IntOpt('workers', min=0),
        *(cfg.BoolOpt(n, default=False) for n in nova_options.REQUEST_FILTERS),
    ],
    'quota': [
        cfg.IntOpt(
            'server_group_members',
            default=placement.GROUP_QUOTA,
            min=-1,
            deprecated_group='DEFAULT',
            deprecated_name='quota_server_group_members',
        )
    ],
}
_MAY_BE_EMPTY = 'max_concurrent_builds', 'max_placement_results', 'workers'
#: The option that puts each filter in shadow.
_MODES = {startup.FILTER: 'mode', startup.LABEL_FILTER: 'label_mode'}


@dataclasses.dataclass(frozen=True)
class Deployment:
    """The scheduler's settings, policy and filters."""

    settings: placement.Settings
    policy: label_policy.Policy
    #: None if there is no nova.conf to tell.
    filters: Sequence[str] | None
    #: What a reader of any result should know.
    notes: Sequence[str] = ()
    #: The filters that only log what they would do.
    in_shadow: Collection[str] = ()
    #: A weigher may give each host a weight of its own, which no API shows.
    weighs_hosts: bool = False
    nova: nova_options.Options = nova_options.DEFAULTS

    def lacks(self, name: str) -> bool:
        """Return whether a filter is known to be off."""
        return self.filters is not None and name not in self.filters

    def why_idle(self, name: str) -> str | None:
        """Return why one of the plugin's filters has no effect, if so."""
        if self.lacks(name):
            return f'{name} is off'
        return f'{_MODES[name]} = shadow' if name in self.in_shadow else None


def read_conf(files: Sequence[str], folders: Sequence[str]) -> cfg.ConfigOpts:
    """Read the same files that nova-scheduler would with these flags."""
    conf = cfg.ConfigOpts()
    clr_conf.register_opts(conf)
    conf.register_opt(nova_options.DEFAULT_ZONE)
    # Other values may name these, as in $state_path/clr-policy.yaml.
    conf.register_opt(cfg.StrOpt('state_path', default='/var/lib/nova'))
    conf.register_opt(cfg.StrOpt('host', default=socket.gethostname()))
    for group, opts in NOVA_OPTS.items():
        conf.register_opts(opts, None if group == 'DEFAULT' else group)
    try:
        conf(
            [f'--config-file={each}' for each in files]
            + [f'--config-dir={each}' for each in folders],
            project='nova',
            prog='nova-scheduler',
            use_env=False,
        )
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may hold a password.
        line = re.search(r':(\d+),', str(error.msg))
        raise exception.InvalidConfiguration(
            [
                f'Nova cannot parse line {line and line[1]} of '
                f'{error.config_file}. Write [section] or option = value '
                f'there, unindented and with no byte-order mark.'
            ]
        ) from None
    except UnicodeDecodeError:
        raise exception.InvalidConfiguration(
            ['nova.conf is not UTF-8 text. Save it as UTF-8.']
        ) from None
    except (cfg.Error, OSError) as error:
        raise exception.ClrError(
            f"{error}. Give --config-file a readable copy of the scheduler's "
            f'nova.conf.'
        ) from None
    return conf


def mend_invalid(conf: cfg.ConfigOpts) -> list[str]:
    """Put Nova's invalid options at their defaults, and say which they are."""
    found = []
    for group, opts in NOVA_OPTS.items():
        for opt in opts:
            if not _is_valid(conf, group, opt.dest):
                found.append(
                    f'[{group}] {opt.dest} is invalid. Correct it, or '
                    f'remove it.'
                )
                conf.set_override(
                    opt.dest,
                    opt.default,
                    None if group == 'DEFAULT' else group,
                )
    return found


def found_files(conf: cfg.ConfigOpts) -> bool:
    """Return whether any nova.conf was read."""
    return bool(conf.config_file or conf.config_dirs)


def read_policy(
    conf: cfg.ConfigOpts, path: pathlib.Path | None
) -> label_policy.Policy | None:
    """Read the policy. Return None if none is given, needed or found."""
    name = path or conf.clr_scheduler.policy_file
    needed = startup.LABEL_FILTER in conf.filter_scheduler.enabled_filters
    if not (
        path or needed or (found_files(conf) and conf.find_file(str(name)))
    ):
        return None
    try:
        name = path or options.policy_path(conf)
        return policy_file.parse(policy_file.read(name))
    except exception.InvalidPolicy as error:
        raise exception.InvalidConfiguration(
            [f'The policy file is {name}, but {error}']
        ) from None


def load(
    files: Sequence[str],
    folders: Sequence[str],
    policy_path: pathlib.Path | None,
) -> Deployment:
    """Read nova.conf and the policy. Raises ClrError if either is faulty."""
    try:
        conf = read_conf(files, folders)
        if problems := [*mend_invalid(conf), *options.problems(conf)]:
            raise exception.InvalidConfiguration(problems)
        policy = read_policy(conf, policy_path)
    except exception.InvalidConfiguration as error:
        raise exception.ClrError(' '.join(error.problems)) from None
    if not found_files(conf) and policy is None:
        raise exception.ClrError(
            "No API tells the scheduler's settings. Give --config-file with "
            'its nova.conf, or --policy-file.'
        )
    notes = (
        [] if policy else ['There is no policy file, so the default is used.']
    )
    if found_files(conf) and not policy_path:
        notes += running.differences(conf)
    return Deployment(
        options.settings(conf),
        policy or label_policy.Policy(),
        conf.filter_scheduler.enabled_filters if found_files(conf) else None,
        notes,
        [name for name in _MODES if options.is_shadow(conf, _MODES[name])],
        _weighs_hosts(conf),
        nova_options.read(conf),
    )


def _weighs_hosts(conf: cfg.ConfigOpts) -> bool:
    section = conf.filter_scheduler
    return bool(
        conf.metrics.weight_setting
        or section.image_props_weight_multiplier
        or any(
            name != startup.WEIGHER and not name.startswith('nova.')
            for name in section.weight_classes
        )
    )


def _is_valid(conf: cfg.ConfigOpts, group: str, name: str) -> bool:
    try:
        value = conf[name] if group == 'DEFAULT' else conf[group][name]
        return value is not None or name in _MAY_BE_EMPTY
    except (cfg.Error, ValueError):
        return False
