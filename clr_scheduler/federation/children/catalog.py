"""Look up the projects, flavors and images that gateway.yaml names."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import dataclasses

from oslo_utils import uuidutils

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state as cloud_state
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice

_EPHEMERAL = 'OS-FLV-EXT-DATA:ephemeral'


@dataclasses.dataclass(frozen=True)
class Flavor:
    """A flavor that is lent."""

    id: str
    #: Its sizes, by the names that Nova's API has for them.
    amounts: dict[str, int]
    extra_specs: dict[str, str]
    #: What its extra specs add to an instance's label.
    label: lattice.Label

    @property
    def size(self) -> messages.Size:
        """What an instance of it is charged for."""
        each = self.amounts
        return messages.Size(
            each['vcpus'], each['ram'], each['disk'] + each[_EPHEMERAL]
        )


@dataclasses.dataclass(frozen=True)
class Catalog:
    """A cloud's state, and the IDs of what the gateway lends from it."""

    state: cloud_state.Cloud
    #: The ID of each project that is lent, by its entry in clouds.yaml.
    projects: dict[str, str]
    #: Smallest first.
    flavors: list[Flavor]
    #: IDs, by the names that peers use.
    images: dict[str, str]
    #: What was left out of the above, and why.
    faults: list[str]
    #: In place of ``flavors``, for each peer that has hosts omitted.
    own_flavors: dict[str, list[Flavor]] = dataclasses.field(
        default_factory=dict
    )
    #: Why a peer is lent nothing.
    closed: dict[str, str] = dataclasses.field(default_factory=dict)


def read(
    cloud: config.Cloud,
    settings: config.Settings,
    connect: Callable[[str], cloud_api.Api],
) -> Catalog:
    """Read a cloud's catalog.

    It raises only if the admin cannot read the cloud. A project, flavor or
    image that cannot be used is left out, and noted in ``faults``.
    """
    admin = connect(cloud.entry)
    found = Catalog(
        survey.capacities(admin, lambda what, done: None), {}, [], {}, []
    )

    @contextlib.contextmanager
    def noting_faults(what: str) -> Iterator[None]:
        try:
            yield
        except exception.ClrError as error:
            found.faults.append(f'{what} is not lent: {error}')

    owners = {admin.project_id: cloud.entry}
    for grant in settings.grants(cloud.name).values():
        for entry in grant.projects:
            with noting_faults(f'Project {entry}'):
                project = connect(entry).project_id
                if owners.setdefault(project, entry) != entry:
                    raise exception.ClrError(
                        f'In clouds.yaml, {owners[project]} is the same '
                        f'project. Give each its own.'
                    )
                found.projects[entry] = project
    listed = list(admin.listing('flavors/detail', 'flavors', is_public='None'))
    for flavor in cloud.flavors:
        with noting_faults(f'Flavor {flavor}'):
            found.flavors.append(_flavor(listed, flavor, settings.levels))
    found.flavors.sort(key=lambda each: each.size.amounts)
    for name, image in cloud.images.items():
        with noting_faults(f'Image {name}'):
            found.images[name] = _image(admin, image)
    return found


def _flavor(
    listed: list[cloud_api.Json], name_or_id: str, levels: lattice.Levels
) -> Flavor:
    for each in listed:
        if name_or_id in (each['id'], each['name']):
            names = 'vcpus', 'ram', 'disk', 'swap', _EPHEMERAL
            specs = each['extra_specs']
            return Flavor(
                each['id'],
                # Before microversion 2.75, no swap is ''.
                {name: each[name] or 0 for name in names},
                specs,
                keys.instance_label(specs.items(), levels),
            )
    raise exception.ClrError(
        'There is none. "openstack flavor list --all" shows the names.'
    )


def _image(admin: cloud_api.Api, name_or_id: str) -> str:
    if uuidutils.is_uuid_like(name_or_id):
        if admin.has_service('image'):
            admin.image(f'images/{name_or_id}')
        return name_or_id
    # Only an admin can make an image public. A tenant can take any name.
    found = admin.image('images', name=name_or_id, visibility='public')[
        'images'
    ]
    if len(found) != 1:
        raise exception.ClrError(
            f'{len(found)} public images are named {text.quote(name_or_id)}. '
            f'Give an ID from "openstack image list".'
        )
    return str(found[0]['id'])
