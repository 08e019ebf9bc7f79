"""Read from a cloud what its entry in gateway.yaml refers to."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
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
    state: states.Cloud
    #: The ID of each project that is lent, by its entry in clouds.yaml.
    projects: dict[str, str]
    #: IDs and sizes, smallest first.
    flavors: list[tuple[str, messages.Size]]
    #: IDs, by the names that peers use.
    images: dict[str, str]
    #: What was left out of the above, and why.
    faults: list[str]


def read(
    cloud: all_settings.Cloud,
    settings: all_settings.Settings,
    connect: Callable[[str], apis.Api],
) -> Catalog:
    """Raises only if the admin cannot read the cloud."""
    admin = connect(cloud.entry)
    found = Catalog(survey.capacities(admin, lambda *_: None), {}, [], {}, [])

    @contextlib.contextmanager
    def alone(what: str) -> Iterator[None]:
        try:
            yield
        except exception.ClrError as error:
            found.faults.append(f'{what} is not lent: {error}')

    owners = {admin.project_id: cloud.entry}
    for grant in settings.grants(cloud.name).values():
        for entry in grant.projects:
            with alone(f'Project {entry}'):
                project = connect(entry).project_id
                if owners.setdefault(project, entry) != entry:
                    raise exception.ClrError(
                        f'In clouds.yaml, {owners[project]} is the same '
                        f'project. Give each its own.'
                    )
                found.projects[entry] = project
    listed = list(admin.listing('flavors/detail', 'flavors', is_public='None'))
    for text in cloud.flavors:
        with alone(f'Flavor {text}'):
            found.flavors.append(_flavor(listed, text))
    found.flavors.sort(key=lambda pair: pair[1].amounts)
    for name, text in cloud.images.items():
        with alone(f'Image {name}'):
            found.images[name] = _image(admin, text)
    return found


def _flavor(listed: list[apis.Json], text: str) -> tuple[str, messages.Size]:
    for each in listed:
        if text in (each['id'], each['name']):
            disk = each['disk'] + each['OS-FLV-EXT-DATA:ephemeral']
            return each['id'], messages.Size(each['vcpus'], each['ram'], disk)
    raise exception.ClrError(
        'There is none. "openstack flavor list --all" shows the names.'
    )


def _image(admin: apis.Api, text: str) -> str:
    if uuidutils.is_uuid_like(text):
        if admin.has_service('image'):
            admin.image(f'images/{text}')
        return text
    # Only an admin can make an image public. A tenant can take any name.
    found = admin.image('images', name=text, visibility='public')['images']
    if len(found) != 1:
        raise exception.ClrError(
            f'{len(found)} public images are named {lattice.quote(text)}. '
            f'Give an ID from "openstack image list".'
        )
    return str(found[0]['id'])
