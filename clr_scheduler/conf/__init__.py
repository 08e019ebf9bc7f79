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
    cfg.Opt(
        'mode',
        type=types.String(
            choices=[
                ('enforce', 'The plugin chooses the host.'),
                (
                    'shadow',
                    'Nova places as it does without the plugin, which only '
                    'logs what it would have drawn or refused.',
                ),
            ],
            ignore_case=True,
        ),
        default='enforce',
        help='Whether placement acts. Labels follow label_mode instead.',
    ),
    cfg.Opt(
        'label_mode',
        type=types.String(
            choices=[
                ('enforce', 'Labels and task filters rule out hosts.'),
                ('shadow', 'They only log what they would have ruled out.'),
            ],
            ignore_case=True,
        ),
        default='enforce',
        help='Whether SecurityLabelFilter acts, if it is enabled.',
    ),
    cfg.IntOpt(
        'open_hosts',
        default=_DEFAULTS.open_hosts,
        min=2,
        help="""
Lambda: how many hosts are open to new instances at a time. The sharded draw
has open_hosts / hosts_per_project shards, and one attacker is in his victim's
with a chance of one in that many. A higher value makes co-location harder and
keeps more hosts running. "clr plan" recommends one for a small cloud.
""",
    ),
    cfg.Opt(
        'draw',
        type=types.String(
            choices=[
                (
                    placement.Draw.SHARDED.value,
                    'Tenants are in shards that share no host, whatever '
                    'they launch.',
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
With the sharded draw, how many hosts are open in each shard. A project's
instances are level over that many. A lower value gives more shards, but puts
more of a project on each host.
""",
    ),
    cfg.StrOpt(
        'secret',
        secret=True,
        help="""
The key of the hash that puts tenants into shards. If it is unset, the key is
the UUID of the aggregate clr-scheduler-key, which the first scheduler makes. A
new key moves no instance, but gives every tenant a new shard, and so new hosts
for later launches.
""",
    ),
    cfg.Opt(
        'spill',
        type=types.String(
            choices=[
                (
                    placement.Spill.ALLOW.value,
                    'Use a host that holds another shard, and log that.',
                ),
                (placement.Spill.REFUSE.value, 'Refuse the instance.'),
            ],
            ignore_case=True,
        ),
        default=_DEFAULTS.spill.value,
        help='What to do when a shard has no room, and no host is empty.',
    ),
    cfg.Opt(
        'tenant',
        type=types.String(
            choices=[
                (placement.TenantKind.PROJECT.value, 'Each project.'),
                (
                    placement.TenantKind.DOMAIN.value,
                    'All the projects of a Keystone domain together. Use it '
                    'where customers can make projects at will.',
                ),
            ],
            ignore_case=True,
        ),
        default=_DEFAULTS.tenant.value,
        help='What is put into a shard as one.',
    ),
    cfg.FloatOpt(
        'probation_days',
        default=_DEFAULTS.probation_days,
        min=0,
        max=3650,
        help="""
A tenant whose first instance is younger than this shares hosts only with
others like it, so accounts that are made for an attack reach no established
tenant. "trusted: true" in the policy ends it early, and 0 turns it off.
""",
    ),
    cfg.FloatOpt(
        'vcpus_per_core',
        default=_DEFAULTS.vcpus_per_core,
        min=0,
        max=1000,
        help="""
With the sharded draw, a host is filled to this many vCPUs on each of its CPUs
while empty hosts are plenty, and only then to its allocation ratio. 0 packs
each host fully, which keeps fewer hosts running.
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
filters, and marks projects as trusted or dedicated. A relative path is looked
up beside nova.conf. Edits to the file take effect without a restart.
""",
    ),
    cfg.StrOpt(
        'metrics_file',
        help="""
The full path of a file, such as /var/lib/prometheus/node-exporter/clr.prom, to
which the scheduler writes its metrics every five seconds. Put it where the
textfile collector of Prometheus's node exporter reads, in a folder that the
scheduler may write to.
""",
    ),
]


def register_opts(conf: cfg.ConfigOpts) -> None:
    """Register the section and its options."""
    conf.register_group(GROUP)
    conf.register_opts(OPTS, group=GROUP)


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """Return the options, for oslo-config-generator."""
    return [(GROUP, OPTS)]
