"""Tell whether a scheduler on this machine goes by the files that we read."""

from collections.abc import Iterator
import contextlib
import pathlib
import stat
import time

from oslo_config import cfg
from prometheus_client import parser

from clr_scheduler.common import exception
from clr_scheduler.conf import fingerprints
from clr_scheduler.conf import options
from clr_scheduler.labels import policy_file

#: Metrics that are older than this come from no living scheduler.
STALE_SECONDS = 60


def differences(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Yield each sign that the files are not in force, with its remedy."""
    path, digest = None, None
    with contextlib.suppress(exception.InvalidPolicy):
        path = options.policy_path(conf)
        digest = policy_file.digest(policy_file.read(path))
    # Whoever reads nova.conf must read the policy too.
    if (
        path
        and digest
        and _is_for_root_alone(path)
        and not all(map(_is_for_root_alone, conf.config_file or ()))
    ):
        yield (
            f'Only root may read the policy {path}, so the scheduler keeps an '
            f'older one or does not start. Give it the owner and mode of '
            f'nova.conf.'
        )
    if metrics := options.metrics_path(conf):
        yield from _compare(conf, metrics, digest)


def _is_for_root_alone(path: str | pathlib.Path) -> bool:
    status = pathlib.Path(path).expanduser().stat()
    by_group = status.st_gid and status.st_mode & stat.S_IRGRP
    return not (status.st_uid or by_group or status.st_mode & stat.S_IROTH)


def _compare(
    conf: cfg.ConfigOpts, path: pathlib.Path, digest: str | None
) -> Iterator[str]:
    try:
        families = parser.text_string_to_metric_families(path.read_text())
        samples = {
            each.name.removeprefix('clr_scheduler_'): each
            for family in families
            for each in family.samples
        }
        info = {
            k: samples['info'].labels[k] for k in ('settings', 'key', 'policy')
        }
        age = samples['timestamp_seconds'].value
        is_broken = samples['policy_file_broken'].value
    except (OSError, ValueError, KeyError):
        # The scheduler runs on another machine, or has not started yet.
        return
    if (age := time.time() - age) > STALE_SECONDS:
        yield (
            f'No scheduler has written {path} for {age:.0f} seconds. See that '
            f'it runs, with the plugin on, and may write there.'
        )
        return
    secret = options.settings(conf).secret
    if info['settings'] != fingerprints.of_settings(conf) or (
        secret and info['key'] != fingerprints.of_key(secret)
    ):
        yield (
            'The running scheduler has other settings or another key than '
            'this nova.conf. Restart it.'
        )
    if is_broken:
        yield (
            'The running scheduler cannot use its policy file, and keeps an '
            'older policy. Mend what its log says after "Keeping the last '
            'good policy".'
        )
    elif digest and info['policy'] not in ('', digest):
        yield (
            'The running scheduler has another policy than this file. Wait '
            'ten seconds if you have just saved it, or else restart it.'
        )
