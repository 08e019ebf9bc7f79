"""``clr doctor``"""

import argparse
from collections.abc import Iterator
import dataclasses

from oslo_config import cfg

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.operations.doctor import files
from clr_scheduler.operations.doctor import finding
from clr_scheduler.operations.doctor import fleet
from clr_scheduler.operations.doctor import live


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)


def run(args: argparse.Namespace) -> int:
    checked: list[str] = []
    found = list(_examine(args, checked))
    if args.json:
        output.show_json(
            {
                'checked': checked,
                'findings': list(map(dataclasses.asdict, found)),
            }
        )
    else:
        if found:
            output.show_table(
                'Findings',
                ['Check', 'Problem', 'Remedy'],
                map(dataclasses.astuple, found),
                args.limit,
            )
        output.say(
            f'Checked: {", ".join(checked)}. Findings: {len(found)}.'
            + ('' if 'cloud' in checked else ' The cloud was not checked.')
        )
    return main.FINDINGS if found else main.FINE


def _examine(
    args: argparse.Namespace, checked: list[str]
) -> Iterator[finding.Finding]:
    """Each stage needs the one before it to be sound."""
    checked.append('configuration')
    try:
        conf = deployment.read_conf(args.config_file, args.config_dir)
        if not deployment.found_files(conf):
            raise exception.ClrError(
                "There is no nova.conf here. Give the scheduler's with "
                '--config-file.'
            )
        yield from files.check_conf(conf)
        if any(options.problems(conf)):
            return
        checked.append('policy')
        if not (policy := deployment.read_policy(conf, args.policy_file)):
            checked.remove('policy')
            policy = label_policy.Policy()
    except exception.InvalidConfiguration as error:
        yield from (finding.Finding.of('start-up', p) for p in error.problems)
        return
    if args.snapshot or source.names_a_cloud(args):
        checked.append('snapshot' if args.snapshot else 'cloud')
        yield from _examine_cloud(args, conf, policy)
    else:
        yield from files.check_policy(policy)


def _examine_cloud(
    args: argparse.Namespace, conf: cfg.ConfigOpts, policy: label_policy.Policy
) -> Iterator[finding.Finding]:
    api = None if args.snapshot else source.connect(args)
    cloud = source.look(api) if api else source.cloud(args)
    checks = fleet.Checks(cloud_view.View(cloud, policy))
    yield from checks.aggregates()
    yield from checks.projects()
    yield from checks.classes(
        None
        if startup.is_labels_alone(conf)
        else conf.clr_scheduler.open_hosts
    )
    yield from checks.flavors()
    yield from checks.refusals()
    yield from checks.candidate_limit(conf.scheduler.max_placement_results)
    if cloud.group_members != conf.quota.server_group_members:
        yield from checks.group_quota()
    if api:
        with output.progress() as tell:
            yield from live.project_quotas(api, cloud, tell)
            yield from live.failing_hosts(api, tell)
