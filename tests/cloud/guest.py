"""A tiny Linux guest, built from Debian's kernel and busybox.

It runs the user data on its config drive as a shell script, and powers off.
"""

import re
import shutil
import subprocess

#: What it takes to read a config drive, which is a CD on the IDE bus.
MODULES = (
    'scsi_common',
    'scsi_mod',
    'libata',
    'ata_piix',
    'cdrom',
    'sr_mod',
    'isofs',
)
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in {' '.join(MODULES)}; do insmod /$module.ko; done
for try in $(seq 300); do
    mount -r -t iso9660 /dev/sr0 /config 2>/dev/null && break
    usleep 100000
done
sh /config/openstack/latest/user_data
poweroff -f
"""
COMMAND_LINE = 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests'


def build(folder):
    """Return the paths of a kernel and its initial RAM disk."""

    def run(*words, cwd=folder, **options):
        return subprocess.run(
            words, cwd=cwd, check=True, capture_output=True, **options
        ).stdout

    # Installing the kernel would touch the machine's own boot files.
    needs = run('apt-cache', 'depends', 'linux-image-cloud-amd64', text=True)
    kernel = re.search(r'Depends: (linux-image-\S+)', needs)[1]
    run('apt-get', 'download', kernel, 'busybox-static')
    unpacked, root = folder / 'unpacked', folder / 'root'
    for package in folder.glob('*.deb'):
        run('dpkg-deb', '--extract', package, unpacked)

    for name in 'bin', 'config', 'dev':
        (root / name).mkdir(parents=True)
    busybox = shutil.copy(unpacked / 'bin/busybox', root / 'bin')
    for name in MODULES:
        shutil.copy(next(unpacked.rglob(f'{name}.ko')), root)
    (root / 'init').write_text(INIT)
    (root / 'init').chmod(0o755)
    names = '\n'.join(
        str(e.relative_to(root)) for e in sorted(root.rglob('*'))
    )
    ramdisk = folder / 'initrd'
    ramdisk.write_bytes(
        run(
            busybox, 'cpio', '-o', '-H', 'newc', cwd=root, input=names.encode()
        )
    )
    return next(unpacked.glob('boot/vmlinuz-*')), ramdisk
