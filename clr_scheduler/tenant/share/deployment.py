"""Launch workers in one project or several, and take them down.

Every resource carries the deployment's name, which is saved before any is
created. So all can be found again, even if the launch was cut short.
"""

from collections.abc import Callable
from collections.abc import Sequence
import itertools
import pathlib
import secrets
from typing import Annotated

import msgspec

from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.common import output_file
from clr_scheduler.tenant.share import cloud_init
from clr_scheduler.tenant.share import project
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import runner

_RECORD = 'deployment.json'

Progress = Callable[[str, float], object]


class _Named(msgspec.Struct, tag_field='version'):
    name: Annotated[str, msgspec.Meta(pattern='^clr-share-[0-9a-f]{12}$')]
    count: int


class _Record1(_Named, tag=1):
    cloud: str | None
    project: str


class Record(_Named, tag=2):
    """The contents of deployment.json, from which to find the resources."""

    #: The entry of clouds.yaml for each project's ID.
    clouds: dict[str, str | None]


def launch(
    specs: Sequence[project.Spec],
    count: int,
    folder: pathlib.Path,
    progress: Progress,
) -> list[project.Server]:
    """Launch workers in each project in turn, and list them in ``folder``.

    On any failure, delete all that was created.
    """
    if count == 1:
        runner.check_encryption()
    launchers = list(map(project.Launcher, specs))
    projects = [each.project for each in launchers]
    record = Record(
        f'clr-share-{secrets.token_hex(6)}',
        count,
        {each.id: each.cloud for each in projects},
    )
    if len(record.clouds) < len(projects):
        raise exception.ClrError(
            'Two entries of clouds.yaml are for one project. Name each once.'
        )
    try:
        folder.mkdir(0o700)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot make {folder}: {error.strerror}. Name a new folder, or '
            f'take down the deployment that is there.'
        ) from None
    try:
        output_file.write(folder / _RECORD, msgspec.json.encode(record))
        return _build(launchers, record, folder, progress)
    except BaseException as failure:
        try:
            with commands.uninterrupted():
                _remove(projects, record, folder, progress)
        except exception.ClrError as error:
            raise exception.ClrError(
                f'{failure} Cleaning up failed too: {error} Later, run "clr '
                f'share down {folder}".'
            ) from None
        raise


def take_down(
    clouds: Sequence[str], folder: pathlib.Path, progress: Progress
) -> int:
    """Delete a deployment, and return the number of servers deleted.

    ``clouds`` are entries of clouds.yaml, to use in place of those on record.
    """
    record = _read(folder)
    projects = {each.id: each for each in map(project.Project, clouds)}
    for wanted, cloud in record.clouds.items():
        if wanted not in projects:
            found = project.Project(None if cloud == 'envvars' else cloud)
            if found.id != wanted:
                raise exception.ClrError(
                    f'Workers are in project {wanted}. Give --os-cloud an '
                    f'entry for that.'
                )
            projects[wanted] = found
    return _remove(
        [projects[each] for each in record.clouds], record, folder, progress
    )


def _read(folder: pathlib.Path) -> Record:
    try:
        record: Record | _Record1 = msgspec.json.decode(
            (folder / _RECORD).read_bytes(), type=Record | _Record1
        )
    except (OSError, ValueError) as error:
        raise exception.ClrError(
            f'{folder} has no readable {_RECORD} ({error}). Name the folder '
            f'that "clr share deploy" made.'
        ) from None
    if isinstance(record, _Record1):
        return Record(
            record.name, record.count, {record.project: record.cloud}
        )
    return record


def _build(
    launchers: Sequence[project.Launcher],
    record: Record,
    folder: pathlib.Path,
    progress: Progress,
) -> list[project.Server]:
    tenant, keys = roster.make_keys(folder, record.count)
    for launcher in launchers:
        launcher.create_groups(record.name)
    servers: list[project.Server] = []
    # One at a time, since a server's host can change until it runs.
    for key, launcher in zip(keys, itertools.cycle(launchers)):
        progress('Launching workers', len(servers) / len(keys))
        data = cloud_init.user_data(
            key, tenant.with_suffix('.crt'), encrypts=len(keys) == 1
        )
        key.unlink()
        name = f'{record.name}-{len(servers) + 1}'
        servers.append(launcher.launch(name, data))
    listed = roster.to_yaml([each.address or '' for each in servers])
    output_file.write(folder / 'workers.yaml', listed)
    return servers


def _remove(
    projects: Sequence[project.Project],
    record: Record,
    folder: pathlib.Path,
    progress: Progress,
) -> int:
    deleted, failures = 0, []
    for index, each in enumerate(projects):
        progress('Deleting workers', index / len(projects))
        # A cloud that is down must not keep the others' servers running.
        try:
            deleted += each.remove(record.name)
        except exception.ClrError as error:
            failures.append(str(error))
    if failures:
        raise exception.ClrError(' '.join(failures))
    for key in roster.key_paths(folder, record.count):
        key.unlink(missing_ok=True)
        key.with_suffix('.crt').unlink(missing_ok=True)
    for file in 'workers.yaml', _RECORD:
        (folder / file).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.resolve().rmdir()
    return deleted
