"""Pick the verb. Only that verb's module is imported, so help is quick."""

import argparse
from collections.abc import Callable
from collections.abc import Sequence
import gc
import importlib
import os
import sys
import traceback

from clr_scheduler.common import exception
from clr_scheduler.common import text

FINE, FINDINGS, COULD_NOT_RUN = range(3)

Run = Callable[[argparse.Namespace], int]
#: Makes an action of a function, by its name and docstring.
AddAction = Callable[[Run], argparse.ArgumentParser]

#: Each verb's summary, and the extra that it needs.
VERBS = {
    'plan': (
        'the odds of co-location, or the settings for a tolerated risk',
        'analysis',
    ),
    'simulate': (
        'replay a workload with attackers, and compare policies',
        'analysis',
    ),
    'doctor': ('check nova.conf, the policy and the cloud', 'operator'),
    'explain': ('tell where an instance may go, and why', 'operator'),
    'label': ("list, set or clear hosts' labels", 'operator'),
    'audit': (
        'check that the protection is on, and who probes it',
        'operator',
    ),
    'enforce': ('live-migrate misplaced instances', 'operator'),
    'rebalance': ('take mixed hosts apart into shards', 'operator'),
    'snapshot': ("save the cloud's state for the other verbs", 'operator'),
    'advertise': ("print a virtual system's description vector", 'gateway'),
    'gateway': ('lend capacity to peers, without showing hosts', 'gateway'),
    'borrow': ("run instances through a partner's gateway", 'gateway'),
    'share': ('compute on a secret that no single VM holds', 'share'),
    'mapreduce': ('MapReduce that catches cheating workers', 'mapreduce'),
}


class _Version(argparse.Action):
    """Looks the version up only when asked, which is half of --help's time."""

    def __call__(
        self, parser: argparse.ArgumentParser, *_: object, **__: object
    ) -> None:
        from importlib import metadata

        print(metadata.version('clr-scheduler'))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a verb, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog='clr',
        description='Tools for co-location-resistant placement.',
        epilog='"clr VERB --help" tells more.',
    )
    parser.add_argument(
        '--version', action=_Version, nargs=0, help='show the version and exit'
    )
    verbs = parser.add_subparsers(dest='verb', metavar='VERB', required=True)
    for name, (summary, _) in VERBS.items():
        verbs.add_parser(name, help=summary, add_help=False)
    chosen, rest = parser.parse_known_args(argv)
    try:
        status = _run(chosen.verb, rest)
        sys.stdout.flush()
    except exception.ClrError as error:
        print(text.printable(f'clr {chosen.verb}: {error}'), file=sys.stderr)
        return COULD_NOT_RUN
    except BrokenPipeError:
        # Or else Python would try the flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception:
        # Python's own status would be 1, which means findings.
        traceback.print_exc()
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 130
    return status


def _run(verb: str, argv: Sequence[str]) -> int:
    summary, extra = VERBS[verb]
    if extra == 'operator':
        # A cloud's state is a great many objects, and hardly any garbage.
        gc.set_threshold(50_000)
    try:
        module = importlib.import_module(f'clr_scheduler.cli.{verb}')
        parser = argparse.ArgumentParser(
            prog=f'clr {verb}',
            description=f'{summary[0].upper()}{summary[1:]}.',
        )
        if hasattr(module, 'add_actions'):
            module.add_actions(_action_adder(parser))
            args = parser.parse_args(argv)
            return int(args.run(args))
        _add_json(parser)
        module.add_arguments(parser)
        return int(module.run(parser.parse_intermixed_args(argv)))
    except ModuleNotFoundError as error:
        raise exception.ClrError(_missing(error, extra)) from None


def _missing(error: ModuleNotFoundError, extra: str) -> str:
    """Say what to install, which depends on whose import it was."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = frame.f_globals.get('__name__', '').partition('.')[0]
        if package == 'clr_scheduler':
            break
        if package != 'importlib':
            return (
                f'{frame.f_code.co_filename} imports {error.name} at line '
                f'{line}, but that is not installed. Install it beside clr.'
            )
    return (
        f'{error.name} is not installed. In a checkout of clr-scheduler, '
        f"run: pip install '.[{extra}]'"
    )


def _action_adder(parser: argparse.ArgumentParser) -> AddAction:
    actions = parser.add_subparsers(metavar='ACTION', required=True)

    def add(run: Run) -> argparse.ArgumentParser:
        action = actions.add_parser(
            run.__name__.strip('_'), help=run.__doc__, description=run.__doc__
        )
        action.set_defaults(run=run)
        _add_json(action)
        return action

    return add


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--json', action='store_true', help='print JSON, not tables'
    )
