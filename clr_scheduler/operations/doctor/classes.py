"""Check the filters and weighers that nova.conf names."""

from collections.abc import Iterable
from collections.abc import Iterator
import difflib
import importlib.util

from oslo_config import cfg
from oslo_utils import importutils

from clr_scheduler import placement
from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import state
from clr_scheduler.common import text
from clr_scheduler.conf import nova_classes
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.operations.doctor import finding

Findings = Iterator[finding.Finding]

NOVA_FILTERS = frozenset(
    path.rpartition('.')[2] for path in nova_classes.FILTER_PATHS
)
_OUR_FILTERS = frozenset({startup.FILTER, startup.LABEL_FILTER})
#: The lines of available_filters that give several filters.
_FILTER_SETS = {
    'clr_scheduler.filters.all_filters': _OUR_FILTERS,
    nova_classes.ALL_FILTERS: NOVA_FILTERS,
}
_DEFAULTS = {
    o.dest: o.default for o in deployment.NOVA_OPTS['filter_scheduler']
}
#: All that each option may name in Nova and in the plugin.
_PATHS = {
    'available_filters': [
        *_FILTER_SETS,
        *(f'clr_scheduler.filters.{name}' for name in _OUR_FILTERS),
        *(nova_classes.FILTERS + each for each in nova_classes.FILTER_PATHS),
    ],
    'weight_classes': [
        nova_classes.ALL_WEIGHERS,
        startup.WEIGHER,
        *(nova_classes.WEIGHERS + each for each in nova_classes.WEIGHER_PATHS),
    ],
}


def check(conf: cfg.ConfigOpts) -> Findings:
    """Find classes that Nova can't load, and weighers that do nothing."""
    for option in _PATHS:
        for path in conf.filter_scheduler[option]:
            if (
                path == nova_classes.ALL_WEIGHERS
                and path not in _PATHS[option]
            ):
                # Nova loads them, and never uses them.
                continue
            if remedy := _why_unloadable(path, _PATHS[option]):
                yield finding.Finding(
                    'start-up',
                    f'Nova cannot load {text.quote(path)}, from '
                    f'[filter_scheduler] {option}.',
                    remedy,
                )
    yield from _unavailable_filters(conf)
    if not all(_has(conf, each) for each in nova_classes.SOFT_GROUPS):
        yield finding.Finding(
            'soft-groups',
            'With these [filter_scheduler] weight_classes, Nova refuses soft '
            'server groups.',
            f'Add {nova_classes.ALL_WEIGHERS}.',
        )
    if startup.wants_placement(conf):
        yield from _idle_weighers(conf)


def check_aggregates(aggregates: Iterable[state.Aggregate]) -> Findings:
    """Find aggregates' multipliers that placement does not follow."""
    for each in aggregates:
        if keys := each.metadata.keys() & nova_classes.GIVE_WAY.values():
            yield _gives_way(
                f'On the aggregate {text.quote(each.name)}, '
                f'{finding.listed(keys)}'
            )


def _why_unloadable(path: str, known: list[str]) -> str | None:
    if path in known:
        return None
    if ',' in path:
        return 'Give each filter an available_filters line of its own.'
    parts = path.split('.')
    if (
        parts[0] in ('nova', 'clr_scheduler')
        or len(parts) < 2
        or not all(map(str.isidentifier, parts))
    ):
        whole = [each for each in known if each.endswith(f'.{parts[-1]}')]
        close = difflib.get_close_matches(path, known, 1, 0.8) or whole
        return f'Write {close[0]}.' if close else 'Give a full Python path.'
    # Only beside Nova is it likely that the scheduler sees what we see.
    if importlib.util.find_spec('nova') and _is_missing(path):
        return 'Correct it, or install its package beside Nova.'
    return None


def _is_missing(path: str) -> bool:
    try:
        importutils.import_class(path)
    except Exception as error:
        # Any other error may be only for want of a running Nova.
        return isinstance(error, ImportError)
    return False


def _unavailable_filters(conf: cfg.ConfigOpts) -> Iterator[finding.Finding]:
    """Find filters that Nova would not find through ``available_filters``."""
    section = conf.filter_scheduler
    enabled = set(section.enabled_filters)
    # With the plugin off, its line is one of the steps that turn it on.
    missing = enabled if enabled & _OUR_FILTERS else enabled | _OUR_FILTERS
    may_give_more = False
    for line in section.available_filters:
        name = line.rpartition('.')[2]
        missing = missing - _FILTER_SETS.get(line, {name})
        # Which filters another package's function returns can't be told.
        may_give_more |= line not in _FILTER_SETS and name.islower()

    def lack(names: set[str], remedy: str) -> finding.Finding:
        return finding.Finding(
            'start-up' if names & enabled else 'turning-on',
            f'[filter_scheduler] available_filters does not give '
            f'{finding.listed(names)}.',
            remedy,
        )

    for line, filters in _FILTER_SETS.items():
        if names := missing & filters:
            yield lack(names, f'Add the line available_filters = {line}.')
    if (names := missing - NOVA_FILTERS - _OUR_FILTERS) and not may_give_more:
        yield lack(
            names,
            'Add an available_filters line for each class, or correct '
            "enabled_filters. An override drops the installer's own lines.",
        )


def _has(conf: cfg.ConfigOpts, weigher: str) -> bool:
    return not {
        nova_classes.ALL_WEIGHERS,
        nova_classes.WEIGHERS + weigher,
    }.isdisjoint(conf.filter_scheduler.weight_classes)


def _idle_weighers(conf: cfg.ConfigOpts) -> Findings:
    """Find weights that the operator has set, and that decide nothing."""
    section = conf.filter_scheduler

    def is_set(name: str) -> bool:
        return section[name] not in (0, _DEFAULTS[name])

    if names := list(filter(is_set, nova_classes.GIVE_WAY.values())):
        yield _gives_way(f'[filter_scheduler] {finding.listed(names)}')
    wanted = {
        nova_classes.VERSION: is_set('hypervisor_version_weight_multiplier'),
        nova_classes.IMAGE: is_set('image_props_weight_multiplier'),
        nova_classes.METRICS: bool(conf.metrics.weight_setting),
    }
    names = [nova_classes.WEIGHERS + each for each in wanted if wanted[each]]
    if lacking := [e for e in wanted if wanted[e] and not _has(conf, e)]:
        yield finding.Finding(
            'weighers',
            f'nova.conf has settings for {finding.listed(lacking)}, which '
            f'[filter_scheduler] weight_classes lacks.',
            f'Add {nova_classes.ALL_WEIGHERS}, or remove those settings.',
        )
    names += set(section.weight_classes) - set(_PATHS['weight_classes'])
    valid = not any(options.problems(conf))
    if (
        names
        and valid
        and options.settings(conf).draw is placement.Draw.UNIFORM
    ):
        yield finding.Finding(
            'weighers',
            f'With draw = uniform, {finding.listed(names)} will have no '
            f'effect.',
            'Use draw = sharded, or remove those weighers and their settings.',
        )


def _gives_way(what: str) -> finding.Finding:
    return finding.Finding(
        'weighers',
        f'{what} will have no effect, since the plugin decides how far to '
        f'spread or pack.',
        'Remove that. To pack more or less, set [clr_scheduler] '
        'vcpus_per_core, hosts_per_project or open_hosts.',
    )
