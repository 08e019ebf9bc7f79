"""``clr rebalance``: take mixed hosts apart into shards."""

import argparse
import dataclasses
import importlib.util
import pathlib

from clr_scheduler.cli import applying
from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import rebalance_tables
from clr_scheduler.cli import source
from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import history as cloud_history
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import startup
from clr_scheduler.operations import moves
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations.doctor import finding
from clr_scheduler.operations.rebalance import outcome
from clr_scheduler.operations.rebalance import planner
from clr_scheduler.operations.rebalance import scope as plan_scope


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    applying.add_arguments(parser)
    add = parser.add_argument
    add(
        '--max-moves',
        type=arguments.whole(1, 10**9),
        metavar='N',
        help='only the first N moves; a later run goes on from there',
    )
    add(
        '--project',
        action='append',
        default=[],
        help='protect only this project; may be repeated',
    )
    add(
        '--keep-empty',
        type=arguments.number(0, 100),
        default=100 * plan_scope.KEEP_EMPTY,
        metavar='PERCENT',
        help='how many of the hosts to leave empty for new tenants, where '
        'that takes few moves (default: %(default)g)',
    )
    add(
        '--spare-moved',
        type=arguments.duration,
        metavar='TIME',
        help='move no instance that has moved within so long, such as 30d',
    )
    for name in 'server', 'project', 'host':
        add(
            f'--skip-{name}',
            action='append',
            default=[],
            metavar=name.upper(),
            help=f'leave this {name} out of all moves; may be repeated',
        )
    add(
        '--cells',
        type=pathlib.Path,
        metavar='FILE',
        help='the output of "nova-manage cell_v2 list_hosts", if there are '
        'several cells',
    )
    add(
        '--within',
        action='append',
        default=[],
        metavar='AGGREGATE',
        help='no move enters or leaves this aggregate; may be repeated, or '
        'be a pattern such as "cpu-*"',
    )
    add(
        '--plot',
        type=arguments.plot_file,
        metavar='FILE',
        help='draw exposure against moves, as .png, .svg or .pdf',
    )


def run(args: argparse.Namespace) -> int:
    """Plan or make the moves, and return the exit status."""
    deployment = source.deployment(args)
    notes = [*deployment.notes, *_check(args, deployment)]
    tenancy = applying.read(args, deployment)
    scope = _scope(args, deployment, tenancy.view)
    notes += tenancy.notes()
    if not tenancy.is_sharded:
        notes.append(
            'draw = uniform has no shards, so only dedicated projects and '
            'labels count.'
        )

    report = (_apply if args.apply else _plan)(
        args, deployment, tenancy, scope
    )
    if held := report.plan.held:
        notes.append(
            f'An unfinished migration keeps {finding.listed(held)} '
            f'mixed. Confirm or revert its resize, or wait for it to end.'
        )
    report = dataclasses.replace(report, notes=notes + report.notes)
    if args.json:
        rebalance_tables.show_json(report, args.apply)
    else:
        rebalance_tables.show(report, tenancy.view, args.apply, args.limit)
    done = all(step.action is moves.Action.MOVED for step in report.steps)
    is_fine = done and not (report.later or report.plan.left or held)
    return main.FINE if is_fine else main.FINDINGS


def _check(
    args: argparse.Namespace, deployment: cloud_deployment.Deployment
) -> list[str]:
    """Refuse what can't work, before the cloud is read. Return notes."""
    if deployment.filters is None:
        raise exception.ClrError(
            "The shards depend on the scheduler's settings. Give "
            '--config-file with its nova.conf.'
        )
    if args.plot and not importlib.util.find_spec('matplotlib'):
        raise exception.ClrError(
            '--plot needs matplotlib. In a checkout of clr-scheduler, run: '
            "pip install '.[analysis]'"
        )
    if not (why := deployment.why_idle(startup.FILTER)):
        return []
    note = (
        f'{why}, so new instances would mix the hosts again. Change that '
        f'before --apply.'
    )
    if args.apply:
        raise exception.ClrError(note)
    return [note]


def _scope(
    args: argparse.Namespace,
    deployment: cloud_deployment.Deployment,
    view: cloud_view.View,
) -> plan_scope.Scope:
    cloud, hosts = view.cloud, frozenset(map(view.host, args.skip_host))
    projects = set(map(view.project, args.skip_project))
    spared = {
        view.server(each).id: '--skip-server' for each in args.skip_server
    }
    for each in cloud.servers:
        if each.project in projects:
            spared[each.id] = '--skip-project'
        elif each.host in hosts:
            spared[each.id] = '--skip-host'
    if args.spare_moved:
        if args.snapshot:
            moved = plan_scope.moved_lately(cloud, args.spare_moved)
        else:
            since = cloud_history.start(cloud, args.spare_moved)
            moved = cloud_history.moved_since(source.connect(args), since)
        spared |= dict.fromkeys(moved, '--spare-moved')
    return plan_scope.Scope(
        spared=spared,
        avoided=hosts,
        projects=frozenset(map(view.project, args.project)),
        keep_empty=args.keep_empty / 100,
        within=plan_scope.aggregates(view, args.within),
        cells=plan_scope.read_cells(view, args.cells) if args.cells else {},
        mends_labels=not deployment.why_idle(startup.LABEL_FILTER),
    )


def _plan(
    args: argparse.Namespace,
    _: cloud_deployment.Deployment,
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
) -> rebalance_tables.Report:
    with output.progress() as tell:
        plan = planner.plan(tenancy, scope, progress=tell)
    _plot(args, tenancy, scope, plan)
    now = plan.steps[: args.max_moves]
    notes = []
    if count := sum(plan.beside_strangers[: len(now)]):
        notes.append(
            f'{count} of the moves go to a host that still holds another '
            f'shard, for lack of one that does not.'
        )
    if count := sum(plan.stays_mixed[: len(now)]):
        notes.append(f'{count} of the moves go to a host that stays mixed.')
    if plan.second_run:
        notes.append(
            f'A second run can mend more with {plan.second_run} moves, and '
            f'may move some instances again.'
        )
    notes += [applying.NOT_APPLIED] if now else []
    last = outcome.after(tenancy, now)
    later = len(plan.steps) - len(now)
    return rebalance_tables.Report(
        now, later, plan, *_change(tenancy, last, scope), notes
    )


def _apply(
    args: argparse.Namespace,
    deployment: cloud_deployment.Deployment,
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
) -> rebalance_tables.Report:
    first, plans = tenancy, list[tuple[cloud_tenancy.Tenancy, planner.Plan]]()
    # A killed run may have left moves under way, and the plan depends on where
    # they end. One that never ends is planned around.
    if waits := planner.under_way(tenancy):
        applying.run(args, deployment, tenancy, lambda *_: waits)
        tenancy = applying.read(args, deployment)

    def next_steps(
        now: cloud_tenancy.Tenancy, history: moves.History
    ) -> list[moves.Step]:
        with output.progress() as tell:
            plan = planner.plan(now, scope, history, tell)
        if not plans:
            _plot(args, now, scope, plan)
        plans[:] = [(now, plan)]
        return plan.steps

    worker, _ = applying.run(
        args, deployment, tenancy, next_steps, args.max_moves
    )
    ((last, plan),) = plans
    notes = []
    if worker.halted:
        notes.append(
            f'{worker.halted} --skip-server or --skip-host leaves out one '
            f'that fails.'
        )
    if bad := worker.history.bad_sources:
        notes.append(
            f'Moves off {finding.listed(bad)} kept failing. Mend it, or give '
            f'--skip-host.'
        )
    if bad := worker.history.bad_hosts:
        notes.append(
            f'Moves to {finding.listed(bad)} kept failing. If some hosts '
            f'cannot migrate to others, give --cells or --within.'
        )
    return rebalance_tables.Report(
        list(worker.results.values()),
        len(plan.steps),
        plan,
        *_change(first, last, scope),
        notes,
    )


def _change(
    first: cloud_tenancy.Tenancy,
    last: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
) -> tuple[outcome.Exposure, outcome.Exposure, list[str]]:
    return (
        outcome.measure(first, scope.projects),
        outcome.measure(last, scope.projects),
        outcome.emptied(first, last),
    )


def _plot(
    args: argparse.Namespace,
    tenancy: cloud_tenancy.Tenancy,
    scope: plan_scope.Scope,
    plan: planner.Plan,
) -> None:
    """Draw the whole plan, if that is asked for."""
    if not args.plot:
        return
    from clr_scheduler.operations.rebalance import plot

    with output.progress() as tell:
        curve = outcome.curve(tenancy, plan.steps, scope.projects, tell)
    plot.save(curve, args.max_moves, args.plot)
