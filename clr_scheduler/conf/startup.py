"""Refuse a configuration that would silently void the guarantee."""

from collections.abc import Iterator

from oslo_config import cfg

from clr_scheduler.common import exception
from clr_scheduler.conf import options

FILTER = 'OpenServerFilter'
LABEL_FILTER = 'SecurityLabelFilter'
WEIGHER = 'clr_scheduler.weights.OpenServerWeigher'
#: With any of these, a scheduler hint chooses the host.
AIMING_FILTERS = (
    'DifferentHostFilter',
    'JsonFilter',
    'SameHostFilter',
    'SimpleCIDRAffinityFilter',
)


def check(conf: cfg.ConfigOpts) -> None:
    """Raise one error that names every line to change.

    Call it for a part that enforces. One in shadow only logs its problems.
    """
    found = list(placement_problems(conf)) if enforces_placement(conf) else []
    if found := found + list(options.problems(conf)):
        raise exception.InvalidConfiguration(found)


def problems(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Yield all that would stop a scheduler that enforces these settings."""
    # The label filter works alone, and then promises nothing of placement.
    if wants_placement(conf):
        yield from placement_problems(conf)
    yield from options.problems(conf)


def enforces_placement(conf: cfg.ConfigOpts) -> bool:
    """Return whether placement is on, and not in shadow."""
    return wants_placement(conf) and not options.is_shadow(conf, 'mode')


def enforces_labels(conf: cfg.ConfigOpts) -> bool:
    """Return whether the label filter is enabled, and not in shadow."""
    enabled = LABEL_FILTER in conf.filter_scheduler.enabled_filters
    return enabled and not options.is_shadow(conf, 'label_mode')


def wants_placement(conf: cfg.ConfigOpts) -> bool:
    """Return whether the filter or the weigher of the pair is enabled."""
    section = conf.filter_scheduler
    return (
        FILTER in section.enabled_filters or WEIGHER in section.weight_classes
    )


def is_labels_alone(conf: cfg.ConfigOpts) -> bool:
    """Return whether the label filter is enabled without the pair."""
    enabled = conf.filter_scheduler.enabled_filters
    return LABEL_FILTER in enabled and not wants_placement(conf)


def placement_problems(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Yield each setting that would void placement, with its remedy."""
    section = conf.filter_scheduler
    enabled = section.enabled_filters
    if FILTER not in enabled:
        yield (
            f'[filter_scheduler] enabled_filters lacks {FILTER}, which '
            f'OpenServerWeigher needs. Add it as the last filter.'
        )
    elif enabled.index(FILTER) != len(enabled) - 1:
        yield (
            f'[filter_scheduler] enabled_filters has {FILTER} before '
            f'{enabled[enabled.index(FILTER) + 1]}, which could reject the '
            f'open hosts. List {FILTER} once, as the last filter.'
        )
    if aiming := [name for name in enabled if name in AIMING_FILTERS]:
        yield (
            f'[filter_scheduler] enabled_filters lets tenants aim at a host. '
            f'Remove {" and ".join(aiming)}; server groups still give '
            f'affinity and anti-affinity.'
        )
    if WEIGHER not in section.weight_classes:
        yield (
            f'[filter_scheduler] weight_classes lacks the weigher that '
            f'{FILTER} needs. Add {WEIGHER}.'
        )
    if section.host_subset_size > 1:
        yield (
            f'[filter_scheduler] host_subset_size is '
            f'{section.host_subset_size}, so Nova would draw again after the '
            f'plugin. Set it to 1.'
        )
