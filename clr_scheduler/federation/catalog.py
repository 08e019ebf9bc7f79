"""Read from a cloud what its entry in gateway.yaml refers to."""

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses

from oslo_utils import uuidutils

from clr_scheduler import exception
from clr_scheduler.cloud import api as apis
from clr_scheduler.cloud import state as states
from clr_scheduler.cloud import survey
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings as all_settings
from clr_scheduler.labels import lattice


@dataclasses.dataclass(frozen=True)
class Catalog:
    #: The ID of each project that is lent, by its entry in clouds.yaml.
    projects: Mapping[str, str]
    #: IDs and sizes, smallest first.
    flavors: Sequence[tuple[str, messages.Size]]
    #: IDs, by the names that peers use.
    images: Mapping[str, str]
    state: states.Cloud


def read(
    cloud: all_settings.Cloud,
    settings: all_settings.Settings,
    connect: Callable[[str], apis.Api],
) -> Catalog:
    admin, grants = connect(cloud.entry), settings.grants(cloud.name)
    entries = [each for grant in grants.values() for each in grant.projects]
    return Catalog(
        _projects(connect, cloud.entry, entries),
        _flavors(admin, cloud.flavors),
        {name: _image(admin, text) for name, text in cloud.images.items()},
        survey.capacities(admin, lambda *_: None),
    )


def _projects(
    connect: Callable[[str], apis.Api], admin: str, entries: list[str]
) -> dict[str, str]:
    owners = {connect(admin).project_id: admin}
    for entry in entries:
        try:
            project = connect(entry).project_id
        except apis.ApiError as error:
            raise exception.ClrError(f'For {entry}: {error}') from None
        if owners.setdefault(project, entry) != entry:
            raise exception.ClrError(
                f'In clouds.yaml, {entry} and {owners[project]} are the same '
                f'project, so they would share hosts. Give each its own.'
            )
    return {entry: key for key, entry in owners.items() if entry != admin}


def _flavors(
    admin: apis.Api, wanted: Collection[str]
) -> list[tuple[str, messages.Size]]:
    listed = list(admin.listing('flavors/detail', 'flavors', is_public='None'))
    found = []
    for text in wanted:
        matches = [e for e in listed if text in (e['id'], e['name'])]
        if not matches:
            raise exception.ClrError(
                f'The cloud has no flavor {lattice.quote(text)}. "openstack '
                f'flavor list --all" shows the names.'
            )
        each = matches[0]
        disk = each['disk'] + each['OS-FLV-EXT-DATA:ephemeral']
        size = messages.Size(each['vcpus'], each['ram'], disk)
        found.append((each['id'], size))
    return sorted(found, key=lambda pair: pair[1].amounts)


def _image(admin: apis.Api, text: str) -> str:
    if uuidutils.is_uuid_like(text):
        return text
    # Only an admin can make an image public. A tenant can take any name.
    found = admin.image('images', name=text, visibility='public')['images']
    if len(found) != 1:
        raise exception.ClrError(
            f'{len(found)} public images are named {lattice.quote(text)}. '
            f'Give an ID from "openstack image list".'
        )
    return str(found[0]['id'])
