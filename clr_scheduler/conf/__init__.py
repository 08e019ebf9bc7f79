"""The ``[clr_scheduler]`` section of nova.conf."""

from oslo_config import cfg
from oslo_config import types

from clr_scheduler import placement

_DEFAULTS = placement.Settings()

GROUP = cfg.OptGroup(
    'clr_scheduler',
    title='Co-location-resistant scheduling',
    help="""
Options of the clr-scheduler plugin. Give every scheduler the same values, and
restart nova-scheduler after a change.
""",
)

OPTS: list[cfg.Opt] = [
    cfg.IntOpt(
        'open_hosts',
        default=_DEFAULTS.open_hosts,
        min=2,
        help="""
Lambda: how many hosts are open to new instances at a time. Over all projects,
no host gets more than one in this many first launches. A higher value makes
co-location harder and keeps more hosts running.
""",
    ),
    cfg.Opt(
        'draw',
        type=types.String(
            choices=[
                (
                    placement.Draw.SHARDED.value,
                    'Each project draws from its own few open hosts, so '
                    'repeated launches reach little more than one does.',
                ),
                (
                    placement.Draw.UNIFORM.value,
                    'Every launch draws from all open hosts. This is the '
                    'algorithm of "Co-Location-Resistant Clouds".',
                ),
            ],
            ignore_case=True,
        ),
        default=_DEFAULTS.draw.value,
        help='How a host is chosen among the open ones.',
    ),
    cfg.IntOpt(
        'hosts_per_project',
        default=_DEFAULTS.hosts_per_project,
        min=1,
        help="""
With the sharded draw, how many hosts a project spreads over. A lower value
makes it harder to get beside one of a project's instances, but puts more of
them on each host.
""",
    ),
    cfg.StrOpt(
        'secret',
        secret=True,
        help="""
A key for the hash that gives projects their hosts in the sharded draw.
Without it, anyone who knows the project IDs and the compute node UUIDs can
work out which projects meet. A new key moves no instance, but gives each
project new hosts for later launches.
""",
    ),
    cfg.Opt(
        'largest_flavor',
        type=types.Dict(types.Integer(min=0)),
        help="""
The size of the largest flavor, such as VCPU:8,MEMORY_MB:16384,DISK_GB:160
(PCPU counts dedicated CPUs). A host closes once that no longer fits, so that
flavors of every size see the same open hosts. Closed hosts are used again when
too few others are left. If unset, a host is open to any request that fits.
""",
    ),
    cfg.StrOpt(
        'policy_file',
        default='clr-policy.yaml',
        help="""
The YAML file that gives SecurityLabelFilter its levels, projects and task
filters. A relative path is looked up beside nova.conf. Edits to the file take
effect without a restart.
""",
    ),
]


def register_opts(conf: cfg.ConfigOpts) -> None:
    conf.register_group(GROUP)
    conf.register_opts(OPTS, group=GROUP)


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """The entry point for oslo-config-generator."""
    return [(GROUP, OPTS)]
