"""Validators by which Nova's API rejects a malformed ``clr:`` extra spec.

Nova itself rejects any other key of the namespace once these are registered.
"""

from nova import exception as nova_exception
from nova.api.validation.extra_specs import base
from oslo_config import cfg

from clr_scheduler import conf
from clr_scheduler import exception
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy_file
from clr_scheduler.nova_adapter import policy_source


class _Validator(base.ExtraSpecValidator):  # type: ignore[misc]
    def validate(self, name: str, value: str) -> None:
        # The API lets a number through as one.
        text = str(value)
        try:
            levels = _levels() if name == keys.LEVEL else ()
            if levels is None:
                lattice.name(text)
            else:
                keys.instance_label([(name, text)], levels)
        except exception.InvalidLabel as error:
            raise nova_exception.ValidationError(
                detail=f'Validation failed; in {name}, {error}'
            ) from None


def _levels() -> lattice.Levels | None:
    """The policy's levels, if the API's host has a good copy of it."""
    try:
        path = policy_source.locate(cfg.CONF)
        return policy_file.parse(policy_file.read(path)).levels
    except exception.InvalidPolicy:
        return None


def register() -> list[base.ExtraSpecValidator]:
    conf.register_opts(cfg.CONF)
    return [
        _Validator(
            name=keys.LEVEL,
            description='The lowest security level of the instance.',
            value={'type': str, 'description': 'A level of the policy.'},
        ),
        _Validator(
            name=keys.COMPARTMENTS,
            description='Security compartments that the instance is in.',
            value={'type': str, 'description': 'A comma list of names.'},
        ),
    ]
