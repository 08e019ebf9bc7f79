"""How Nova's API rejects a malformed ``clr:`` extra spec."""

from nova import exception as nova_exception
from nova.api.validation.extra_specs import base
from oslo_config import cfg

from clr_scheduler import conf
from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.conf import options
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy_file


class _Validator(base.ExtraSpecValidator):  # type: ignore[misc]
    def validate(self, name: str, value: str) -> None:
        # The API lets a number through as one.
        typed = str(value)
        try:
            levels = _levels() if text.normalize(name) == keys.LEVEL else ()
            if levels is None:
                text.name(typed)
            else:
                keys.instance_label([(name, typed)], levels)
        except exception.InvalidLabel as error:
            raise nova_exception.ValidationError(
                detail=f'Validation failed; in {name}, {error}'
            ) from None


def _levels() -> lattice.Levels | None:
    """The policy's levels, if the API's host has a good copy of it."""
    try:
        path = options.policy_path(cfg.CONF)
        return policy_file.parse(policy_file.read(path)).levels
    except exception.InvalidPolicy:
        return None


def register() -> list[base.ExtraSpecValidator]:
    """Return the validators, for Nova's entry point."""
    conf.register_opts(cfg.CONF)
    # The scheduler ignores the case of keys, so this must match any case.
    return [
        _Validator(
            name='{namespace}:{key}',
            description='The security level or compartments of an instance.',
            value={'type': str, 'description': 'A level, or a comma list.'},
            parameters=[
                {'name': 'namespace', 'pattern': '[Cc][Ll][Rr]'},
                {'name': 'key', 'pattern': '.*'},
            ],
        )
    ]
