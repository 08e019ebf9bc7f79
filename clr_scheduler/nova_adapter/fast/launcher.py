"""The ``clr-nova-scheduler`` command."""

import importlib.metadata
import pathlib
import sys

#: The releases whose scheduler internals the manager was tested against.
KNOWN_NOVA = range(31, 35)
MANAGER = 'clr_scheduler.nova_adapter.fast.manager.FastSchedulerManager'

REMEDY = (
    'Run plain nova-scheduler instead: the plugin works in it with the same '
    'nova.conf.'
)


def main() -> None:
    """Run nova-scheduler with the fast manager."""
    try:
        version = importlib.metadata.version('nova')
    except importlib.metadata.PackageNotFoundError:
        sys.exit(
            "Nova is missing. Install clr-scheduler in Nova's environment."
        )
    if int(version.partition('.')[0]) not in KNOWN_NOVA:
        sys.exit(
            f'clr-nova-scheduler knows the internals of Nova {KNOWN_NOVA[0]} '
            f'to {KNOWN_NOVA[-1]}, but this is Nova {version}. {REMEDY}'
        )
    # oslo.config finds nova-scheduler.conf by the name of the program.
    sys.argv[0] = str(pathlib.Path(sys.argv[0]).with_name('nova-scheduler'))

    # This does Nova's monkey-patching, so nothing else may come before it.
    from nova.cmd import scheduler

    if sys.argv[1:2] == ['remove-aggregates']:
        del sys.argv[1]
        scheduler.config.parse_args(sys.argv)
        sys.exit(remove_aggregates())
    scheduler.service.SERVICE_MANAGERS['nova-scheduler'] = MANAGER
    scheduler.main()


def remove_aggregates() -> str | None:
    """Remove all that was stored in Placement. Return the error, if any."""
    from clr_scheduler.common import exception
    from clr_scheduler.nova_adapter.fast import node_aggregates

    count = 0
    try:
        for count, provider in enumerate(node_aggregates.remove_all(), 1):
            print(f'{count}: {provider}')
    except exception.Refused as error:
        return f'{error} Check [placement] in nova.conf, and run this again.'
    print(f'Removed the aggregates of {count} providers.')
    return None
