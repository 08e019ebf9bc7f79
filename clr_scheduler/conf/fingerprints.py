"""Short hashes by which to compare what schedulers have in force."""

import dataclasses
import functools
import hashlib

from oslo_config import cfg

from clr_scheduler.conf import options
from clr_scheduler.conf import startup


def of_settings(conf: cfg.ConfigOpts) -> str:
    """Hash all that schedulers must agree on, but the key."""
    settings = dataclasses.replace(options.settings(conf), secret=b'')
    values = [str(value) for value in vars(settings).values()]
    values += map(str, modes(conf).values())
    return hashlib.sha256(' '.join(values).encode()).hexdigest()[:12]


@functools.lru_cache(maxsize=4)
def of_key(key: bytes) -> str:
    """Hash the key, slowly so that guesses at a weak one cost time."""
    if not key:
        return ''
    return hashlib.pbkdf2_hmac(
        'sha256', key, b'clr-scheduler', 200_000, 3
    ).hex()


def modes(conf: cfg.ConfigOpts) -> dict[str, str]:
    """Return enforce, shadow or off, for placement and for labels."""
    enabled = conf.filter_scheduler.enabled_filters
    return {
        part: 'off'
        if name not in enabled
        else 'shadow'
        if options.is_shadow(conf, option)
        else 'enforce'
        for part, name, option in (
            ('placement', startup.FILTER, 'mode'),
            ('labels', startup.LABEL_FILTER, 'label_mode'),
        )
    }
