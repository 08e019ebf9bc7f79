"""Run the local cloud's programs, under supervisord or to completion."""

from collections.abc import Callable
import contextlib
import os
import pathlib
import pwd
import shlex
import signal
import subprocess
from typing import Any

import psutil
from supervisor import childutils

from clr_scheduler.common import exception
from clr_scheduler.common import polling
from clr_scheduler.testing.local import layout

_TIMEOUT_SECONDS = 300


def run(*command: object, **options: Any) -> str:
    """Run a command, and return its output. Raises ClrError if it fails."""
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, **options)
    if result.returncode:
        output = (result.stdout + result.stderr)[-2000:]
        raise exception.ClrError(f'{shlex.join(words)} failed:\n{output}')
    return str(result.stdout)


class Processes:
    """Starts, watches and kills one cloud's programs."""

    def __init__(self, paths: layout.Layout) -> None:
        self._paths = paths
        self._config = paths.etc / 'supervisord.conf'

    def as_service(self, *command: object, **environment: str) -> str:
        """Run a command as the services' user, and return its output."""
        user = pwd.getpwnam(layout.USER)
        return run(
            *command,
            env=self._paths.environment | environment,
            cwd=self._paths.run,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
        )

    @property
    def are_up(self) -> bool:
        """Whether supervisord runs."""
        return self._live_pid(self._paths.log / 'supervisord.pid') is not None

    def supervise(self) -> None:
        """Start supervisord."""
        run('supervisord', '-c', self._config, env=self._paths.environment)
        self.wait('supervisord', lambda: self.are_up)

    def start(self, *names: str) -> None:
        """Start these programs."""
        for name in names:
            self._supervisor().startProcess(name)

    def kill(self, name: str) -> None:
        """End a program and its workers at once, as a crash would."""
        if pid := self._supervisor().getProcessInfo(name)['pid']:
            os.killpg(pid, signal.SIGKILL)
            self.wait(name, lambda: name in self._exited(), watch=False)

    def replace_workers(self, name: str, gently: bool) -> None:
        """Send a program SIGHUP, or kill its workers, and see them gone."""
        parent = psutil.Process(self._supervisor().getProcessInfo(name)['pid'])
        workers = parent.children()
        if gently:
            parent.send_signal(signal.SIGHUP)
        else:
            for each in workers:
                each.kill()
        self.wait(
            f'new workers of {name}',
            lambda: not any(each.is_running() for each in workers),
            watch=False,
        )

    def wait(
        self, what: str, ready: Callable[[], object], watch: bool = True
    ) -> None:
        """Wait until ``ready()``, or until some program has died."""
        for _ in polling.polls(_TIMEOUT_SECONDS, 1):
            if ready():
                return
            if watch and self.are_up and (dead := self._exited()):
                log = self._paths.log / f'{dead[0]}.log'
                tail = log.read_text(errors='replace')[-2000:]
                raise exception.ClrError(
                    f'{dead[0]} died. {log} ends:\n{tail}'
                )
        raise exception.ClrError(
            f'Gave up waiting for {what}. See {self._paths.log}.'
        )

    def guests(self, node: str) -> list[str]:
        """Return the UUIDs of the guests that a node runs."""
        uri = self._paths.libvirt_uri(node)
        return self.as_service('virsh', '-c', uri, 'list', '--uuid').split()

    def stop_all(self) -> None:
        """Kill everything, even if supervisord has died.

        The data is about to go, so nothing is worth a graceful end.
        """
        pid_files = [
            self._paths.log / 'supervisord.pid',
            # QEMU outlives libvirtd.
            *self._paths.run.glob('*/libvirt/qemu/run/*.pid'),
        ]
        pids = set(filter(None, map(self._live_pid, pid_files)))
        doomed = [
            process
            for process in psutil.process_iter(['username', 'cwd'])
            if process.pid in pids
            or (
                process.info['username'] == layout.USER
                and pathlib.Path(process.info['cwd'] or '/').is_relative_to(
                    self._paths.run
                )
            )
        ]
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                doomed += [
                    child
                    for child in process.children()
                    if child not in doomed
                ]
                process.kill()
        psutil.wait_procs(doomed, timeout=5)

    def _live_pid(self, path: pathlib.Path) -> int | None:
        """Return the ID in a pid file, if it still is one of this cloud's."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            pid = int(path.read_text())
            if f'{self._paths.root}/' in ' '.join(
                psutil.Process(pid).cmdline()
            ):
                return pid
        return None

    def _supervisor(self) -> Any:
        url = f'unix://{self._paths.log}/supervisord.sock'
        return childutils.getRPCInterface(
            {'SUPERVISOR_SERVER_URL': url}
        ).supervisor

    def _exited(self) -> list[str]:
        return [
            process['name']
            for process in self._supervisor().getAllProcessInfo()
            if process['statename'] in ('EXITED', 'FATAL')
        ]
