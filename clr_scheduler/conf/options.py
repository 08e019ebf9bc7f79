"""Read ``[clr_scheduler]``, and say what is wrong with it."""

from collections.abc import Iterator
import difflib
import pathlib

from oslo_config import cfg

from clr_scheduler import conf as clr_conf
from clr_scheduler import placement
from clr_scheduler.common import exception

#: The part of max_placement_results that earns a warning. Other filters have
#: dropped some candidates before the last one counts them.
NEAR_CANDIDATE_LIMIT = 0.9

#: Without ``secret``, the key is the UUID of the aggregate with this name.
KEY_AGGREGATE = 'clr-scheduler-key'

_SECTION = clr_conf.GROUP.name
_REMEDIES = {
    'mode': 'Set it to enforce or shadow.',
    'label_mode': 'Set it to enforce or shadow.',
    'open_hosts': 'Set it to a whole number, 2 or more.',
    'draw': 'Set it to sharded or uniform.',
    'hosts_per_project': 'Set it to a whole number, 1 or more.',
    'spill': 'Set it to allow or refuse.',
    'tenant': 'Set it to project or domain.',
    'probation_days': 'Set it to a number of days up to 3650, or to 0.',
    'vcpus_per_core': 'Set it to a number up to 1000, or to 0 to pack fully.',
    'secret': 'Write each $ in it as $$.',
    'policy_file': 'Set it to the path of the policy.',
    'metrics_file': 'Set it to a full path that ends in .prom, or remove it.',
    'largest_flavor': (
        'Write it like VCPU:8,MEMORY_MB:16384,DISK_GB:160, with whole '
        'numbers and no classes but these and PCPU.'
    ),
}


def settings(conf: cfg.ConfigOpts) -> placement.Settings:
    """Return the placement settings of a configuration with no problems."""
    section = conf[_SECTION]
    largest = {
        name.upper(): amount
        for name, amount in (section.largest_flavor or {}).items()
    }
    return placement.Settings(
        open_hosts=section.open_hosts,
        draw=placement.Draw(section.draw.lower()),
        hosts_per_project=section.hosts_per_project,
        secret=(section.secret or '').encode(),
        spill=placement.Spill(section.spill.lower()),
        tenant=placement.TenantKind(section.tenant.lower()),
        probation_days=section.probation_days,
        vcpus_per_core=section.vcpus_per_core,
        # Only Nova registers it, and it takes 0 for no limit.
        concurrent_builds=getattr(conf, 'max_concurrent_builds', None)
        or placement.Settings.concurrent_builds,
        largest_flavor=placement.vector(largest) if largest else None,
    )


def is_shadow(conf: cfg.ConfigOpts, name: str) -> bool:
    """Return whether ``mode`` or ``label_mode`` says shadow."""
    return _is_valid(conf, name) and conf[_SECTION][name].lower() == 'shadow'


def metrics_path(conf: cfg.ConfigOpts) -> pathlib.Path | None:
    """Return where the scheduler writes its metrics, if anywhere."""
    name = _is_valid(conf, 'metrics_file') and conf[_SECTION].metrics_file
    return pathlib.Path(name) if name else None


def policy_path(conf: cfg.ConfigOpts) -> pathlib.Path:
    """Return where the policy file is. Raises InvalidPolicy."""
    name = conf.clr_scheduler.policy_file
    path = pathlib.Path(conf.find_file(name) or name)
    if not path.is_absolute():
        raise exception.InvalidPolicy(
            'it is not in the folder of nova.conf. Put it there, or give its '
            'full path.'
        )
    return path


def problems(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Yield each fault in the section, with its remedy."""
    # No message quotes a value: a slip can put the secret in any of them.
    for opt in clr_conf.OPTS:
        if not _is_valid(conf, opt.dest):
            yield f'[{_SECTION}] {opt.dest} is invalid. {_REMEDIES[opt.dest]}'
    if _is_valid(conf, 'draw') and conf[_SECTION].draw.lower() == 'uniform':
        for name, value in ('spill', 'refuse'), ('tenant', 'domain'):
            if _is_valid(conf, name) and conf[_SECTION][name].lower() == value:
                yield (
                    f'[{_SECTION}] {name} = {value} does nothing with draw = '
                    f'uniform. Remove one of the two lines.'
                )
    for path in _files(conf):
        yield from _misspellings(path)


def _is_valid(conf: cfg.ConfigOpts, name: str) -> bool:
    try:
        value = conf[_SECTION][name]
    except (cfg.Error, ValueError, RecursionError):
        return False
    if name == 'largest_flavor':
        return all(
            key.upper() in placement.RESOURCES
            and amount is not None
            and amount < 2**53
            for key, amount in (value or {}).items()
        )
    if name in ('probation_days', 'vcpus_per_core'):
        return value is not None and value >= 0
    if name == 'metrics_file':
        return not value or (value.startswith('/') and value.endswith('.prom'))
    if name == 'policy_file' and '\0' in (value or ''):
        return False
    # oslo.config reads "open_hosts =" as None.
    return name == 'secret' or bool(value)


def _files(conf: cfg.ConfigOpts) -> Iterator[pathlib.Path]:
    for name in getattr(conf, 'config_file', None) or ():
        yield pathlib.Path(name).expanduser()
    for folder in conf.config_dirs:
        yield from sorted(pathlib.Path(folder).expanduser().glob('*.conf'))


def _misspellings(path: pathlib.Path) -> Iterator[str]:
    """Find the lines that oslo.config would pass over in silence."""
    sections: dict[str, dict[str, list[str]]] = {}
    cfg.ConfigParser(str(path), sections).parse()
    known = [opt.dest for opt in clr_conf.OPTS]
    for section, keys in sections.items():
        if section.lower() != _SECTION:
            if difflib.get_close_matches(section.lower(), [_SECTION], 1, 0.88):
                yield f'[{section}] in {path} is unused. Name it [{_SECTION}].'
            continue
        for key in sorted(keys.keys() - known):
            if close := difflib.get_close_matches(key.lower(), known, 1):
                yield (
                    f'[{_SECTION}] {key} in {path} is not an option. '
                    f'Change it to {close[0]}, or remove it.'
                )
            else:
                # It may be the secret, wrapped onto a line of its own.
                yield (
                    f'[{_SECTION}] in {path} has an unknown option that '
                    f'starts with {key[:4]!r}. Remove it; the options are '
                    f'{", ".join(known)}.'
                )
