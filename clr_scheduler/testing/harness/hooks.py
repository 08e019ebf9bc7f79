"""The settings and the control of services that no API gives the harness."""

import dataclasses
import os
import pathlib
import shlex
import subprocess
from typing import Any
from typing import Protocol

import yaml

from clr_scheduler import placement
from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.labels import policy_file
from clr_scheduler.labels import truncation

_OPTIONAL_VERBS = 'reload-scheduler', 'kill-workers'


class Skip(Exception):
    """The scenario can't run on this cloud."""


class Failure(Exception):
    """The cloud did something wrong."""


class Control(Protocol):
    """Does what devstack/control does, with the same verbs."""

    def __call__(self, verb: str, host: str = '') -> str:
        """Carry out a verb, and return its output."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """The cloud's settings, and the powers that the harness is lent."""

    open_hosts: int
    #: None for the uniform draw.
    hosts_per_project: int | None
    #: ``[clr_scheduler] secret``, if it is set.
    secret: bytes = dataclasses.field(default=b'', repr=False)
    #: With ``tenant = domain``, all the harness's projects are one tenant.
    by_domain: bool = False
    policy_file: pathlib.Path | None = None
    control: Control | None = None
    #: The only hosts that may be labelled. If empty, any.
    hosts: tuple[str, ...] = ()

    def need_shards(self) -> placement.Settings:
        """Return the sharded draw's settings, or skip the scenario."""
        if self.hosts_per_project is None:
            raise Skip('is for the sharded draw')
        settings = placement.Settings(
            open_hosts=self.open_hosts,
            hosts_per_project=self.hosts_per_project,
            secret=self.secret,
        )
        if settings.shards < 2 or self.by_domain:
            raise Skip('needs two shards, and tenant = project')
        return settings

    def need_control(self) -> Control:
        """Return the Control, or skip the scenario."""
        if self.control is None:
            raise Skip('needs --control')
        return self.control


def command(text: str) -> Control:
    """Return a Control that runs this command line."""

    def control(verb: str, host: str = '') -> str:
        words = [*shlex.split(text), verb, *([host] if host else [])]
        try:
            # In a session of its own, Ctrl-C does not stop it halfway.
            return subprocess.check_output(
                words, text=True, start_new_session=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            if verb in _OPTIONAL_VERBS and getattr(error, 'returncode', None):
                raise Skip(f'needs a --control that can {verb}') from None
            raise exception.ClrError(f'--control failed: {error}') from None

    return control


class PolicyEditor:
    """Adds the harness's projects to the operator's policy."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path.resolve()
        try:
            self._original = self._written = policy_file.read(path)
            self.levels = policy_file.parse(self._original).levels
        except exception.InvalidPolicy as error:
            raise exception.ClrError(
                f'--policy-file is {path}, but {error}'
            ) from None
        self._projects: dict[str, Any] = {}
        self._domains: dict[str, Any] = {}

    def set(self, project: str, **entry: object) -> None:
        """Give a project this entry, and trust it."""
        self._projects[project] = {'trusted': True, **entry}
        self._save()

    def set_domain(self, domain: str, **entry: object) -> None:
        """Give a domain this entry."""
        self._domains[domain] = entry
        self._save()

    def _save(self) -> None:
        # This loader keeps every scalar as it was typed.
        document = yaml.load(self._original, yaml.BaseLoader)
        document = {
            key.lower(): value
            for key, value in document.items()
            if value not in ('', '~', 'null')
        }
        document['projects'] = document.get('projects', {}) | self._projects
        document['domains'] = document.get('domains', {}) | self._domains
        self._write(truncation.marked(yaml.safe_dump(document)).encode())

    def spoil(self) -> None:
        """Put a typo into the file."""
        self._write(self._written + b'porjects: {}\n')

    def restore(self) -> None:
        """Put back the file as it was."""
        if self._written != self._original:
            self._write(self._original)

    def _write(self, content: bytes) -> None:
        if self._path.read_bytes() != self._written:
            raise exception.ClrError(
                f'Someone else changed {self._path}, so it was left alone. '
                f'Remove these projects from it: {", ".join(self._projects)}.'
            )
        status = self._path.stat()
        draft = self._path.with_name(f'.{self._path.name}.harness')
        draft.touch(0o600)
        draft.write_bytes(content)
        os.chown(draft, status.st_uid, status.st_gid)
        draft.chmod(status.st_mode)
        with commands.uninterrupted():
            draft.replace(self._path)
            self._written = content
