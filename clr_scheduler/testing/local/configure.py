"""Write the local cloud's configuration from the templates."""

import os
import pathlib
import pwd
import secrets
import shutil
import uuid

import jinja2

from clr_scheduler.testing.local import layout

_FOR_ROOT = 'clouds.yaml', 'supervisord.conf'


def write(paths: layout.Layout, scheduler: layout.Scheduler) -> dict[str, str]:
    """Write the configuration in new folders, and return its passwords."""
    passwords = {
        name: secrets.token_hex(16)
        for name in ('admin', 'service', 'rabbitmq')
    }
    user = pwd.getpwnam(layout.USER)
    for folder, owner in (
        (paths.etc, 0),
        (paths.log, 0),
        (paths.run, user.pw_uid),
    ):
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
        os.chown(folder, owner, user.pw_gid)
    paths.etc.chmod(0o711)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    memory = os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') >> 20
    templates.globals.update(
        cloud=layout,
        paths=paths,
        passwords=passwords,
        scheduler=scheduler,
        memory_mb=memory,
        group=user.pw_gid,
    )

    def render(name: str, path: pathlib.Path, **values: object) -> None:
        path.touch(0o600)
        path.write_text(templates.get_template(f'{name}.j2').render(values))
        if name not in _FOR_ROOT:
            os.chown(path, user.pw_uid, user.pw_gid)

    for name in (
        'clouds.yaml',
        'clr-policy.yaml',
        'glance-api.conf',
        'gunicorn.py',
        'keystone.conf',
        'neutron.conf',
        'nova.conf',
        'placement.conf',
        'qemu.conf',
        'rabbitmq.conf',
        'supervisord.conf',
    ):
        render(name, paths.etc / name)
    shutil.copy(paths.venv / 'etc/nova/api-paste.ini', paths.etc)

    for node in layout.NODES:
        render('compute.conf', paths.etc / f'{node}.conf', node=node)
        # A session libvirtd keeps its configuration and its state together.
        home = paths.run / node / 'libvirt'
        home.mkdir(parents=True)
        shutil.copy(paths.etc / 'qemu.conf', home)
        render('libvirtd.conf', home / 'libvirtd.conf', uuid=uuid.uuid4())
    (paths.run / 'instances').mkdir()
    for path in paths.run.rglob('*'):
        os.chown(path, user.pw_uid, user.pw_gid)
    return passwords
