"""The action ``key``, of the verbs that use mutual TLS."""

import argparse

from clr_scheduler.cli import arguments
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.common import tls


def add_action(add: main.AddAction, default: str) -> None:
    """Add the action ``key``, with this default name for the key file."""
    add(key).add_argument(
        'key',
        nargs='?',
        type=arguments.new_file,
        default=default,
        metavar='FILE',
        help=f'default: {default}',
    )


def key(args: argparse.Namespace) -> int:
    """make a key, and the certificate for the other side"""
    certificate = tls.create(args.key)
    made: dict[str, object] = {
        'key': str(args.key),
        'certificate': str(certificate),
        'fingerprint': tls.fingerprint(tls.read_certificate(certificate)),
    }
    if args.json:
        output.show_json(made)
    else:
        output.say(
            f'Keep {args.key} secret. Hand out {certificate}.',
            f'Its fingerprint is {made["fingerprint"]}',
        )
    return main.FINE
