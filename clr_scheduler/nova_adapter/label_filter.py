"""Run labels and task filters inside Nova's filter pass."""

from __future__ import annotations

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Mapping
import dataclasses
import functools

from nova import objects
from nova.scheduler import host_manager
import numpy as np
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.labels import admission
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.labels import vectors
from clr_scheduler.nova_adapter import aggregates
from clr_scheduler.nova_adapter import allocations
from clr_scheduler.nova_adapter import candidate_limit
from clr_scheduler.nova_adapter import convert
from clr_scheduler.nova_adapter import databases
from clr_scheduler.nova_adapter import decision_log
from clr_scheduler.nova_adapter import host_usage
from clr_scheduler.nova_adapter import instances
from clr_scheduler.nova_adapter import per_request
from clr_scheduler.nova_adapter import policy_source
from clr_scheduler.nova_adapter import preferences
from clr_scheduler.nova_adapter import summaries
from clr_scheduler.nova_adapter import throttle
from clr_scheduler.nova_adapter import turns
from clr_scheduler.nova_adapter import usage

LOG = logging.getLogger(__name__)

HostStates = list[host_manager.HostState]


@dataclasses.dataclass
class _Case:
    """What one request is judged by. It is read once for the whole batch."""

    policy: label_policy.Policy
    label: lattice.Label
    task: vectors.Task
    group_sizes: tuple[int, ...]
    reader: host_usage.Reader
    turn: turns.Turn
    members: dict[host_manager.HostState, host_labels.Member]


class State:
    """What the label filter keeps between its passes for one request."""

    def __init__(self, acts: bool = True) -> None:
        #: False in shadow, where it must neither steer nor hold up a request.
        self.acts = acts
        self.case: _Case | None = None
        #: The instance for which it last found hosts.
        self.admitted: str | None = None
        #: The hosts that it ruled out, by reason.
        self.ruled_out: dict[str, HostStates] = collections.defaultdict(list)
        #: Its last reason for passing no host.
        self.refusal: str | None = None
        self.kind = exception.Reason.NO_HOST
        #: That reason does not depend on the hosts.
        self.refuses_any_host = False
        #: clr-nova-scheduler is showing it the hosts a piece at a time.
        self.in_pieces = False

    def log_refusal(self, spec: objects.RequestSpec) -> None:
        """Log why no host passed. The tenant gets only "No valid host"."""
        # After a batch, Nova filters for its last instance again, only to pick
        # alternates.
        if self.refusal and self.admitted != spec.instance_uuid:
            decision_log.refusal(spec, self.refusal, self.kind)

    def recheck(
        self, instance: str, providers: Collection[str]
    ) -> Callable[[], bool] | None:
        """Return a test of whether a claim's host admits the instance now.

        There is none if no task filter has read that host's usage.
        """
        if (case := self.case) is None:
            return None
        read = case.reader.from_placement
        if not (host := next((read[p] for p in providers if p in read), None)):
            return None

        def admitted() -> bool:
            try:
                now = case.reader.usage_now(host, without=instance)
            except exception.Refused as error:
                reason: str | None = str(error)
            else:
                reason = admission.admit(
                    case.policy, case.task, [case.members[host]], now
                ).vetoes.get(0)
            if reason:
                LOG.info(
                    'Passed over host=%s for instance=%s at the claim: %s',
                    host.host,
                    instance,
                    reason,
                )
            return not reason

        return admitted


OF = per_request.PerRequest(State)
_IN_SHADOW = per_request.PerRequest(lambda: State(acts=False))


class LabelFilter:
    """Admits or refuses hosts. It holds nothing of any one request."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._source = policy_source.for_labels(conf)
        self._turns = turns.Queue()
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
        """Return the hosts that may take the request's next instance."""
        state = OF[spec]
        if passed := self._pass(hosts, spec, state):
            state.admitted = spec.instance_uuid
            if state.case:
                state.case.turn.offer(passed)
            if state.ruled_out and LOG.isEnabledFor(logging.DEBUG):
                LOG.debug(
                    'Ruled out: %s', decision_log.summary(state.ruled_out)
                )
        elif not state.in_pieces:
            state.log_refusal(spec)
            if state.case:
                state.case.turn.end()
        return passed

    def foresee(
        self, hosts: HostStates, spec: objects.RequestSpec
    ) -> decision_log.Verdict:
        """Say which hosts the next instance would be kept off."""
        state = _IN_SHADOW[spec]
        if not self._pass(hosts, spec, state):
            return decision_log.Verdict(
                'refuse', None, state.refusal or '', state.kind
            )
        if not state.ruled_out:
            return decision_log.Verdict('pass every host for')
        reason = decision_log.summary(state.ruled_out)
        return decision_log.Verdict('rule out hosts for', reason=reason)

    def _pass(
        self, hosts: HostStates, spec: objects.RequestSpec, state: State
    ) -> HostStates:
        """Return the hosts that pass, and note why the others do not."""
        if not state.in_pieces:
            state.ruled_out.clear()
        try:
            case = state.case = state.case or self._open_case(spec, state.acts)
            passed = self._judge(hosts, spec, case, state)
        except exception.Refused as reason:
            state.refusal, state.refuses_any_host = str(reason), True
            state.kind = reason.kind
            return []
        state.refusal = None if passed else _no_host(case, state.ruled_out)
        return passed

    def _open_case(self, spec: objects.RequestSpec, acts: bool) -> _Case:
        policy = self._source.hierarchy.policy_for(spec, self._source.policy())
        label = _instance_label(policy, spec)
        request = convert.to_request(spec, alternates=0)
        task = policy.task(
            request.project,
            label,
            placement.merge_cpus(request.demand),
            request.count,
            convert.is_move(spec),
        )
        if acts:
            liked = preferences.OF[spec]
            liked.tiered = bool(task.tier)
            liked.scored = any(each.scores for each in policy.filters)
        turn, given = turns.Turn(spec, request.count), summaries.OF[spec]

        def get_summaries(
            hosts: host_usage.HostStates,
        ) -> summaries.Summaries | None:
            # clr-nova-scheduler checks each claim, so it needs no turn. A
            # bare-metal flavor takes a whole node, and asks for no memory.
            if given or not (databases.configured() and task.memory_mb):
                return given
            if acts:
                self._turns.take(turn)
            return allocations.fresh_summaries([host.uuid for host in hosts])

        reader = host_usage.Reader(
            request.demand,
            functools.partial(self._source.hierarchy.trusted, policy),
            get_summaries,
        )
        return _Case(
            policy, label, task, request.group_sizes, reader, turn, {}
        )

    def _judge(
        self,
        hosts: HostStates,
        spec: objects.RequestSpec,
        case: _Case,
        state: State,
    ) -> HostStates:
        self._candidates.observe(hosts)
        if new := [host for host in hosts if host not in case.members]:
            case.members |= aggregates.members(new)
        # A rebuild adds no load, and has no other host to go to.
        filtering = bool(case.policy.filters) and not convert.is_rebuild(spec)
        result = admission.admit(
            case.policy,
            case.task,
            [case.members[host] for host in hosts],
            case.reader.usage(hosts) if filtering else None,
            np.array(list(map(usage.placed_by_batch, hosts)))
            if filtering
            else 0,
            case.group_sizes,
        )

        ruled_out = state.ruled_out
        for row, reason in result.vetoes.items():
            ruled_out[reason].append(hosts[row])
        for reason in result.unreadable:
            self._warn_unreadable(
                host=ruled_out[reason][0].host, reason=reason
            )
        for reason in result.errors:
            self._warn_failed(host=ruled_out[reason][0].host, reason=reason)
        if state.acts and (filtering or result.reserved):
            preferences.OF[spec].by_host |= {
                hosts[row]: result.preference(row) for row in result.scores
            }
        return [hosts[row] for row in result.scores]


def _instance_label(
    policy: label_policy.Policy, spec: objects.RequestSpec
) -> lattice.Label:
    exists = convert.is_move(spec) or convert.is_rebuild(spec)
    extra_specs, resized_from, migrating = (
        instances.operation(spec)
        if exists
        else instances.Operation(spec.flavor.extra_specs)
    )
    hints = spec.scheduler_hints if 'scheduler_hints' in spec else None
    return policy.instance_label(
        policy.project(spec.project_id),
        extra_specs.items(),
        # An empty list becomes an empty value, which is refused.
        [
            (key, v)
            for key, values in (hints or {}).items()
            for v in values or ['']
        ],
        None if resized_from is None else resized_from.items(),
        migrating,
    )


def _no_host(case: _Case, ruled_out: Mapping[str, HostStates]) -> str:
    label = case.label.describe(case.policy.levels)
    tier = f' in tier {case.task.tier}' if case.task.tier else ''
    reasons = decision_log.summary(ruled_out)
    return f'no host takes the label {label}{tier}: {reasons}'
