"""Play the labelled scene on an embedded cloud."""

# This chooses eventlet or threads, so it comes first.
import clr_scheduler.testing.embedded  # noqa: F401  # isort: skip

from collections.abc import Callable
import pathlib
import re
import tempfile

import yaml

from clr_scheduler.demo import labelled
from clr_scheduler.testing import nova_conf
from clr_scheduler.testing.embedded import cloud as embedded_cloud
from clr_scheduler.testing.embedded import hypervisor


def play(advance: Callable[[int], None]) -> list[labelled.Answer]:
    policy = {
        'projects': labelled.PROJECTS,
        'task_filters': labelled.TASK_FILTERS,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, 'clr-policy.yaml')
        path.write_text(yaml.safe_dump(policy))
        settings = f'{nova_conf.WITH_LABELS}\npolicy_file = {path}'
        with embedded_cloud.EmbeddedCloud(settings) as cloud:
            for kind, metadata in labelled.HOSTS.items():
                names = [f'{kind}1', f'{kind}2']
                for name in names:
                    cloud.add_host(name, hypervisor.Machine())
                cloud.admin.create_aggregate(kind, names, metadata)
            answers = []
            for number, request in enumerate(labelled.REQUESTS):
                answers.append(_ask(cloud, request, f'flavor{number}'))
                advance(1)
    return answers


def _ask(
    cloud: embedded_cloud.EmbeddedCloud, request: labelled.Request, flavor: str
) -> labelled.Answer:
    cloud.admin.create_flavor(flavor, request.vcpus, 512)
    (server,) = cloud.tenant(request.project).launch(
        flavor, hints=request.hints
    )
    refusal = re.search(
        rf'Refused instance={server["id"]} \S+ (.*)', cloud.log
    )
    return labelled.Answer(
        request.project,
        request.asks,
        cloud.admin.show(server)['OS-EXT-SRV-ATTR:host'],
        refusal[1] if refusal else None,
    )
