"""Checks of a cloud's state against its settings and policy."""

import collections
from collections.abc import Iterator
import contextlib
import functools

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.conf import options
from clr_scheduler.labels import host_labels
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.operations import audit
from clr_scheduler.operations.doctor import files
from clr_scheduler.operations.doctor import finding
from clr_scheduler.operations.doctor import pools

Findings = Iterator[finding.Finding]


class Checks:
    """Checks a cloud against its policy. Each method yields findings."""

    def __init__(self, view: cloud_view.View) -> None:
        self._view, self._policy = view, view.policy
        self._working = collections.Counter(
            view.labels[node.host] for node in view.nodes if node.works
        )
        self._hosts_for = functools.cache(self._count_hosts)

    def aggregates(self) -> Findings:
        """Find unreadable labels, and names that match nothing."""
        view = self._view
        for each in view.cloud.aggregates:
            reading = host_labels.read(each, self._policy.levels)
            if isinstance(reading, str):
                yield finding.Finding.of(
                    'host-label',
                    f'{finding.listed(each.hosts) or "A host"} can take '
                    f'nothing: {reading}',
                )
            elif reading != lattice.HostLabel() and (
                unknown := set(each.hosts) - view.hosts.keys()
            ):
                yield finding.Finding(
                    'host-label',
                    f'The aggregate {text.quote(each.name)} labels '
                    f'{finding.listed(unknown)}, but no compute host has '
                    f'exactly that name.',
                    'Remove it, and add the host as its service spells it.',
                )
        names = {text.normalize(each.name) for each in view.cloud.aggregates}
        for rule in self._policy.filters:
            if rule.aggregate and rule.aggregate not in names:
                yield finding.Finding(
                    'task-filter',
                    f'The task filter {rule.name} is limited to the aggregate '
                    f'{text.quote(rule.aggregate)}, which does not exist.',
                    'Create it, or correct the name.',
                )

    def unused_labels(self) -> Findings:
        """Find hosts whose label no project may ask for."""
        entries = {label_policy.Project(), *self._policy.kinds}
        hosts = collections.defaultdict(list)
        for name, reading in self._view.labels.items():
            if not isinstance(reading, str) and name in self._view.hosts:
                hosts[reading].append(name)
        for host, names in hosts.items():
            # The most that the host takes, cut down to each clearance.
            top = lattice.Label(host.max_level, host.compartments)
            if all(
                host.refusal(top.meet(e.clearance).join(e.label), e.tier)
                for e in entries
            ):
                yield finding.Finding(
                    'host-label',
                    f'No project may use {finding.listed(names)}, with the '
                    f'label {host.describe(self._policy.levels)}.',
                    'Correct the label with "clr label set", or give a '
                    'project that clearance or tier in the policy.',
                )

    def projects(self) -> Findings:
        """Find entries of the policy that match no project."""
        known = set(map(label_policy.project_id, self._view.cloud.projects))
        if unknown := self._policy.projects.keys() - known:
            yield finding.Finding(
                'unknown-project',
                f'Keystone has no project with these IDs from the policy: '
                f'{finding.listed(unknown)}.',
                'Correct or remove them. An entry counts only by its ID.',
            )
        roots = set(self._view.cloud.parents.values()) - known
        if roots and (
            unknown := self._policy.domains.keys()
            - set(map(label_policy.project_id, roots))
        ):
            yield finding.Finding(
                'unknown-project',
                f'No project is in a domain with these IDs from the policy: '
                f'{finding.listed(unknown)}.',
                'Correct or remove them: openstack domain show NAME -c id.',
            )

    def classes(self, settings: placement.Settings | None) -> Findings:
        """Find labels that no host takes, and pools that are too small.

        Without ``settings``, as with labels alone, any size will do.
        """
        users: dict[pools.Class, set[str]] = collections.defaultdict(set)
        by_entry = self._by_entry(self._view.cloud.projects)
        for entry, projects in by_entry.items():
            for label in entry.label, entry.clearance:
                users[label, entry.tier].update(projects)
        for flavor in self._view.cloud.flavors:
            for each, projects in self._uses(flavor):
                users[each].update(projects)
        for each, askers in users.items():
            if not self._hosts_for(*each):
                name = pools.describe(self._view, each)
                who = finding.listed(map(self._view.project_name, askers))
                yield finding.Finding(
                    'no-hosts',
                    f'No working host takes {name}, which {who} may ask for.',
                    'Label some with "clr label set", or change the policy.',
                )
        if settings:
            yield from pools.check(
                pools.find(self._view, self._shared(users, settings)),
                settings,
                self._view.cloud.group_members,
            )

    def flavors(self) -> Findings:
        """Find labelled flavors that no one may use."""
        for flavor in self._view.cloud.flavors:
            if flavor.extra_specs and not any(
                self._hosts_for(*each) for each, _ in self._uses(flavor)
            ):
                name = f'No one may use the flavor {text.quote(flavor.name)}'
                try:
                    label = self._policy.asked(
                        flavor.extra_specs.items(), 'it'
                    )
                except exception.Refused as reason:
                    yield finding.Finding.of('flavor', f'{name}: {reason}')
                    continue
                yield finding.Finding(
                    'flavor',
                    f'{name}: no project with access has both the clearance '
                    f'and a host for {label.describe(self._policy.levels)}.',
                    'Clear a project and label a host, or delete the flavor.',
                )

    def candidate_limit(self, limit: int | None) -> Findings:
        """Find a fleet that nears max_placement_results."""
        count = len(self._view.nodes)
        if limit and count >= options.NEAR_CANDIDATE_LIMIT * limit:
            yield finding.Finding(
                'candidate-limit',
                f'The cloud has {count} compute nodes, and [scheduler] '
                f'max_placement_results hides any past {limit}.',
                f'Raise it to {2 * count} or more. clr-nova-scheduler ignores '
                f'it, so that silences this check there too.',
            )

    def group_quota(self) -> Findings:
        """Find a default quota that lets a group reach many hosts."""
        return files.group_quota(
            self._view.cloud.group_members,
            'The default quota',
            f'openstack quota set --default --server-group-members '
            f'{placement.GROUP_QUOTA}',
        )

    def refusals(self, is_enforced: bool) -> Findings:
        """Find instances that could not be launched where they are."""
        refuses = 'refuses' if is_enforced else 'would refuse'
        refused = collections.defaultdict(list)
        misplaced = 0
        for each in audit.findings(self._view):
            server = each.server
            project = self._policy.project(server.project)
            if each.kind is audit.Kind.CLEARANCE:
                refused[server.project, each.reason].append(server)
            elif each.kind is audit.Kind.UNDETERMINED:
                continue
            elif self._hosts_for(
                label := self._policy.instance_label(
                    project, server.extra_specs.items(), server.hints or ()
                ),
                project.tier,
            ):
                misplaced += 1
            else:
                name = label.describe(self._policy.levels)
                refused[server.project, f'no host takes {name}'].append(server)
        for (owner, reason), servers in refused.items():
            yield finding.Finding(
                'would-refuse',
                f'SecurityLabelFilter {refuses} to launch again '
                f'{len(servers)} of the instances of '
                f'{text.quote(self._view.project_name(owner))}, such as '
                f'{servers[0].id}: {reason.rstrip(".")}.',
                "Change the project's entry in the policy, or label hosts.",
            )
        if misplaced:
            yield finding.Finding(
                'would-refuse',
                f'SecurityLabelFilter {refuses} {misplaced} of the instances '
                f'on the hosts where they are.',
                '"clr audit" lists them, and "clr enforce" moves them.',
            )

    def _shared(
        self, users: dict[pools.Class, set[str]], settings: placement.Settings
    ) -> Iterator[pools.Class]:
        """Yield the classes on whose hosts two tenants could meet."""
        policy = self._policy
        by_domain = settings.tenant is placement.TenantKind.DOMAIN
        tenants = {
            each: {
                (by_domain and policy.domain(project)) or project
                for project in projects
                if not policy.project(project).dedicated
            }
            for each, projects in users.items()
        }
        hosts = {each: set(self._open_to(*each)) for each in users}
        for each in users:
            near = [
                tenants[other] for other in users if hosts[other] & hosts[each]
            ]
            # Any new project can ask for the default.
            if each == (lattice.Label(), None) or len(set().union(*near)) > 1:
                yield each

    def _uses(
        self, flavor: state.Flavor
    ) -> Iterator[tuple[pools.Class, list[str]]]:
        """The classes that a flavor gives, and for which projects."""
        everyone = self._view.cloud.projects
        if not flavor.extra_specs:
            return
        access = everyone if flavor.projects is None else flavor.projects
        for entry, projects in self._by_entry(access).items():
            with contextlib.suppress(exception.Refused):
                label = self._policy.instance_label(
                    entry, flavor.extra_specs.items(), ()
                )
                yield (label, entry.tier), projects

    def _by_entry(
        self, projects: dict[str, str] | list[str]
    ) -> dict[label_policy.Project, list[str]]:
        alike = collections.defaultdict(list)
        for each in projects:
            alike[self._policy.project(each)].append(each)
        return alike

    def _count_hosts(self, label: lattice.Label, tier: str | None) -> int:
        return sum(self._working[each] for each in self._open_to(label, tier))

    def _open_to(
        self, label: lattice.Label, tier: str | None
    ) -> list[lattice.HostLabel]:
        """Return the labels of the hosts that open: a tier's own, if any."""
        taking = [
            each
            for each in self._working
            if not (isinstance(each, str) or each.refusal(label, tier))
        ]
        return [each for each in taking if each.tiers] or taking
