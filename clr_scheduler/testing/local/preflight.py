"""Check the machine before anything is started."""

import fcntl
import os
import pathlib
import re
import shutil
import socket
import stat

from clr_scheduler.common import exception
from clr_scheduler.testing.local import layout

#: For each Debian package, a program or file that shows it is there.
PACKAGES = {
    'gcc': 'gcc',
    'genisoimage': 'genisoimage',
    'libvirt-clients': 'virsh',
    'libvirt-daemon': 'libvirtd',
    'libvirt-daemon-driver-qemu': '/usr/lib/*/libvirt/*/*_driver_qemu.so',
    'libvirt-dev': '/usr/include/libvirt/libvirt.h',
    'mariadb-server': 'mariadb-install-db',
    'pkg-config': 'pkg-config',
    'python3-dev': 'python3-config',
    'qemu-system-x86': 'qemu-system-x86_64',
    'qemu-utils': 'qemu-img',
    'rabbitmq-server': '/usr/lib/rabbitmq/bin/rabbitmq-server',
}
#: QEMU's sockets lie deep inside, and a socket's path has at most 107 bytes.
MAX_PATH = 30
#: Marks a folder as ours, to be emptied and removed from.
MARKER = 'clr-local-cloud'


def check(paths: layout.Layout) -> None:
    """Raise one error that names all that stands in the way of a start."""
    if problems := [
        *path_problems(paths.root),
        *package_problems(),
        *port_problems(),
    ]:
        raise exception.ClrError('\n'.join(problems))


def claim(root: pathlib.Path) -> None:
    """Mark the folder as ours, and keep other starts out until we exit."""
    root.mkdir(parents=True, exist_ok=True)
    marker = os.open(root / MARKER, os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(marker)
        raise exception.ClrError(
            f'Another run is using {root}. Wait for it to end.'
        ) from None


def path_problems(root: pathlib.Path) -> list[str]:
    """Return why a folder can't hold the cloud."""
    if not re.fullmatch(rf'[\w./-]{{1,{MAX_PATH}}}', str(root), re.ASCII):
        return [
            f'{root} is too long for the sockets in it, or has unusual '
            f'characters. Give --state a plain path of up to {MAX_PATH}.'
        ]
    if root.exists() and any(root.iterdir()) and not (root / MARKER).exists():
        return [f'{root} holds other files. Give --state a new folder.']
    for parent in root.parents:
        if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
            return [
                f'The user {layout.USER} cannot enter {parent}. Give --state '
                f'a folder outside it.'
            ]
    return []


def package_problems() -> list[str]:
    """Return a message if system packages are missing."""
    missing = [
        package
        for package, sign in PACKAGES.items()
        if not any(pathlib.Path('/').glob(sign[1:]))
        and not shutil.which(sign, path=layout.SYSTEM_PATH)
    ]
    if not missing:
        return []
    return [
        f'System packages are missing. On Debian 12, run: apt-get install '
        f'--no-install-recommends {" ".join(missing)}'
    ]


def port_problems() -> list[str]:
    """Return a message for each port that is busy."""
    problems = []
    for service, port in layout.PORTS.items():
        try:
            socket.create_server((layout.ADDRESS, port)).close()
        except OSError:
            problems.append(
                f'Port {port}, which {service} needs, is busy. Stop what '
                f'"ss -ltnp sport = :{port}" shows.'
            )
    return problems
