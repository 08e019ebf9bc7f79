"""Run the label scenario on an embedded cloud."""

# This chooses eventlet or threads, so it comes first.
import clr_scheduler.testing.embedded  # noqa: F401  # isort: skip

from collections.abc import Callable
import pathlib
import re
import tempfile

import yaml

from clr_scheduler.demo import label_scenario
from clr_scheduler.testing import nova_conf
from clr_scheduler.testing.embedded import cloud as embedded_cloud
from clr_scheduler.testing.embedded import hypervisor


def run(advance: Callable[[int], None]) -> list[label_scenario.Result]:
    """Launch each case, and return the results."""
    policy = {
        'projects': label_scenario.PROJECTS,
        'task_filters': label_scenario.TASK_FILTERS,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, 'clr-policy.yaml')
        path.write_text(yaml.safe_dump(policy))
        settings = f'{nova_conf.WITH_LABELS}\npolicy_file = {path}'
        with embedded_cloud.EmbeddedCloud(settings) as cloud:
            for kind, metadata in label_scenario.HOSTS.items():
                names = [f'{kind}1', f'{kind}2']
                for name in names:
                    cloud.add_host(name, hypervisor.Machine())
                cloud.admin.create_aggregate(kind, names, metadata)
            results = []
            for number, case in enumerate(label_scenario.CASES):
                results.append(_launch(cloud, case, f'flavor{number}'))
                advance(1)
    return results


def _launch(
    cloud: embedded_cloud.EmbeddedCloud, case: label_scenario.Case, flavor: str
) -> label_scenario.Result:
    cloud.admin.create_flavor(flavor, case.vcpus, 512)
    (server,) = cloud.tenant(case.project).launch(flavor, hints=case.hints)
    refusal = re.search(
        rf'Refused instance={server["id"]} \S+ (.*)', cloud.log
    )
    return label_scenario.Result(
        case.project,
        case.asks,
        cloud.admin.show(server)['OS-EXT-SRV-ATTR:host'],
        refusal[1] if refusal else None,
    )
