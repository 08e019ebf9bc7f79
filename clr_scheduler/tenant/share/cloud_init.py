"""Build the user data that turns a stock Linux image into a worker."""

import base64
import importlib.metadata
import importlib.resources
import io
import pathlib
import zipfile

import yaml

from clr_scheduler.tenant.share import worker

HOME = '/opt/clr-worker'
#: These go in the user data, so that no package index is trusted for them.
_MODULES = (
    'common/exception.py',
    'common/tls.py',
    *(
        f'tenant/share/{name}.py'
        for name in (
            'encryption',
            'field',
            'sharing',
            'store',
            'wide',
            'wire',
            'worker',
        )
    ),
)
_REQUIREMENTS = 'cryptography>=42', 'msgspec>=0.19', 'numpy>=2'
_MAIN = 'from clr_scheduler.tenant.share import worker\nworker.main()\n'
_SERVICE = f"""\
[Service]
DynamicUser=yes
StateDirectory=clr-worker
LoadCredential=key:{HOME}/worker.key
ExecStart={HOME}/venv/bin/python {HOME}/worker.zip 0.0.0.0 {worker.PORT} \\
    ${{CREDENTIALS_DIRECTORY}}/key {HOME}/tenant.crt \\
    ${{STATE_DIRECTORY}}/shares.db
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


def user_data(
    key: pathlib.Path, tenant: pathlib.Path, encrypts: bool
) -> bytes:
    """Return a cloud-config that installs and starts one worker.

    ``key`` is the worker's key, and ``tenant`` the certificate that it lets
    in.
    """
    requirements = list(_REQUIREMENTS)
    if encrypts:
        # Both sides must write ciphertexts alike.
        requirements.append(
            f'tenseal=={importlib.metadata.version("tenseal")}'
        )
    files = {
        f'{HOME}/worker.zip': _program(),
        f'{HOME}/worker.key': key.read_bytes(),
        f'{HOME}/tenant.crt': tenant.read_bytes(),
        '/etc/systemd/system/clr-worker.service': _SERVICE.encode(),
    }
    config = {
        'package_update': True,
        'packages': ['python3-venv'],
        'write_files': [
            {
                'path': path,
                'encoding': 'b64',
                'content': base64.b64encode(content).decode(),
                'permissions': '0600' if path.endswith('.key') else '0644',
            }
            for path, content in files.items()
        ],
        'runcmd': [
            ['python3', '-m', 'venv', f'{HOME}/venv'],
            [f'{HOME}/venv/bin/pip', 'install', *requirements],
            ['systemctl', 'enable', '--now', 'clr-worker'],
        ],
    }
    return f'#cloud-config\n{yaml.safe_dump(config)}'.encode()


def _program() -> bytes:
    source, content = importlib.resources.files('clr_scheduler'), io.BytesIO()
    with zipfile.ZipFile(content, 'w', zipfile.ZIP_DEFLATED) as archive:
        archive.writestr('__main__.py', _MAIN)
        for package in '', 'common/', 'tenant/', 'tenant/share/':
            archive.writestr(f'clr_scheduler/{package}__init__.py', '')
        for name in _MODULES:
            code = source.joinpath(name).read_bytes()
            archive.writestr(f'clr_scheduler/{name}', code)
    return content.getvalue()
