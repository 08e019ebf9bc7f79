"""The actions of ``clr share``."""

from clr_scheduler.cli import main
from clr_scheduler.cli import share_deploy
from clr_scheduler.cli import share_run
from clr_scheduler.cli import share_tables


def add_actions(add_action: main.AddAction) -> None:
    """Add the actions of ``clr share``, and their options."""
    for module in share_tables, share_run, share_deploy:
        module.add_actions(add_action)
