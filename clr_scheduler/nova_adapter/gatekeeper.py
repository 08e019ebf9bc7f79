"""Run labels and task filters inside Nova's filter pass."""

from __future__ import annotations

from collections.abc import Mapping
import functools

from nova import objects
from nova.scheduler import host_manager
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import task_filters
from clr_scheduler.nova_adapter import candidate_limit
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import cycle
from clr_scheduler.nova_adapter import host_columns
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import policy_source
from clr_scheduler.nova_adapter import throttle

LOG = logging.getLogger(__name__)

HostStates = list[host_manager.HostState]

_REASONS_SHOWN = 8


class Gatekeeper:
    """Admits or refuses hosts. It holds nothing of any one request."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        startup.check(conf)
        self._watcher = policy_source.watch(conf)
        self._candidates = candidate_limit.Watch(conf)
        self._warn_unreadable = throttle.ThrottledWarning(
            __name__, 'Host %(host)s takes no instances: %(reason)s'
        )
        self._warn_failed = throttle.ThrottledWarning(
            __name__, 'Host %(host)s was ruled out because %(reason)s'
        )

    def admit(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> HostStates:
        policy = self._watcher.current()
        project = policy.project(spec.project_id)
        state = cycle.of(spec)
        try:
            label = _instance_label(policy, project, spec)
        except exception.Refused as reason:
            state.hopeless = True
            _refuse(spec, str(reason))
            return []
        self._candidates.observe(hosts)
        if project.tier or any(each.scores for each in policy.filters):
            state.needs_every_host = True

        if not state.in_pieces:
            state.ruled_out.clear()
        passed = self._match(hosts, policy, label, project, state)
        # A rebuild adds no load, and has no other host to go to.
        if policy.filters and passed and not convert.is_rebuild(spec):
            passed = self._score(passed, spec, policy, label)
        if passed:
            state.admitted = spec.instance_uuid
        # After a batch, Nova filters for its last instance again, only to pick
        # alternates.
        if not passed and state.admitted != spec.instance_uuid:
            _refuse(
                spec,
                f'no host takes the label {label.describe(policy.levels)}'
                + (f' in tier {project.tier}' if project.tier else '')
                + f': {_summary(state.ruled_out)}',
            )
        elif state.ruled_out and LOG.isEnabledFor(logging.DEBUG):
            LOG.debug('Ruled out: %s', _summary(state.ruled_out))
        return passed

    def _match(
        self,
        hosts: HostStates,
        policy: label_policy.Policy,
        label: lattice.Label,
        project: label_policy.Project,
        state: cycle.Cycle,
    ) -> HostStates:
        """Pass the hosts whose labels match, and note those with a tier."""
        passed: HostStates = []
        for host_label, group in host_labels.group(hosts, policy.levels):
            if isinstance(host_label, str):
                self._warn_unreadable(host=group[0].host, reason=host_label)
                state.ruled_out[host_label] += group
            elif reason := host_label.refusal(label, project.tier):
                state.ruled_out[reason] += group
            else:
                passed += group
                if host_label.tiers:
                    state.reserved.update(group)
        return passed

    def _score(
        self,
        hosts: HostStates,
        spec: objects.RequestSpec,
        policy: label_policy.Policy,
        label: lattice.Label,
    ) -> HostStates:
        """Apply the vetoes, and leave the scores for placement."""
        state = cycle.of(spec)
        request = convert.to_request(spec, alternates=0)
        task = policy.task(
            request.project,
            label,
            placement.merge_cpus(request.demand),
            request.count,
            convert.is_move(spec),
        )
        columns = functools.partial(
            host_columns.columns,
            hosts,
            task,
            request.demand,
            functools.cache(lambda each: policy.project(each).trusted),
            state.untrusted,
        )
        result = task_filters.apply(
            policy.filters, task, columns(), range(len(hosts))
        )
        for row, reason in result.vetoes.items():
            state.ruled_out[reason].append(hosts[row])
        for reason in result.errors:
            self._warn_failed(
                host=state.ruled_out[reason][0].host, reason=reason
            )
        state.scores |= {
            hosts[row]: score for row, score in result.scores.items()
        }

        passed = [hosts[row] for row in result.scores]

        if request.group in placement.TOGETHER:
            # Packing would pick a host just short of a veto, and strand the
            # group there.
            state.allowance |= dict.fromkeys(hosts, 1)
            for members in sorted({request.count, request.headroom} - {1}):
                result = task_filters.apply(
                    policy.filters, task, columns(members - 1), result.scores
                )
                state.allowance |= {
                    hosts[row]: members for row in result.scores
                }
        return passed


def _instance_label(
    policy: label_policy.Policy,
    project: label_policy.Project,
    spec: objects.RequestSpec,
) -> lattice.Label:
    extra_specs: Mapping[str, str] = spec.flavor.extra_specs
    resized_from = None
    if convert.is_move(spec) or convert.is_rebuild(spec):
        extra_specs, resized_from = instances.extra_specs(spec)
    hints = spec.scheduler_hints if 'scheduler_hints' in spec else None
    return policy.instance_label(
        project,
        extra_specs.items(),
        # An empty list becomes an empty value, which is refused.
        [
            (key, v)
            for key, values in (hints or {}).items()
            for v in values or ['']
        ],
        None if resized_from is None else resized_from.items(),
    )


def _refuse(spec: objects.RequestSpec, reason: str) -> None:
    state = cycle.of(spec)
    state.refusal = reason
    # A later piece may still have a host.
    if not state.in_pieces:
        log_refusal(spec, reason)


def log_refusal(spec: objects.RequestSpec, reason: str) -> None:
    # The tenant gets only Nova's "No valid host".
    LOG.info(
        'Refused instance=%s project=%s: %s',
        spec.instance_uuid,
        spec.project_id,
        reason,
    )


def _summary(refusals: Mapping[str, HostStates]) -> str:
    commonest = sorted(refusals.items(), key=lambda item: -len(item[1]))
    parts = [
        f'{reason} ({hosts[0].host}'
        + (f' and {len(hosts) - 1} more)' if len(hosts) > 1 else ')')
        for reason, hosts in commonest[:_REASONS_SHOWN]
    ]
    if len(commonest) > _REASONS_SHOWN:
        parts.append(f'{len(commonest) - _REASONS_SHOWN} other reasons')
    return '; '.join(parts)
