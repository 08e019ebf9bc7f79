"""Run all of the demo's scenarios at once, with progress bars."""

from concurrent import futures
import functools
from typing import Any

from rich import console
from rich import progress

from clr_scheduler.demo import child_process
from clr_scheduler.demo import label_scenario
from clr_scheduler.demo import scenario as demo_scenario


def run_all(
    scenario: demo_scenario.Scenario, status: console.Console
) -> tuple[dict[str, demo_scenario.Outcome], list[label_scenario.Result]]:
    """Run the scenario under every scheduler, and the label scenario."""
    with (
        progress.Progress(console=status) as bars,
        futures.ThreadPoolExecutor(len(demo_scenario.SCHEDULERS) + 1) as pool,
    ):

        def start(
            title: str, steps: int, module: str, *arguments: object
        ) -> futures.Future[Any]:
            advance = functools.partial(
                bars.advance, bars.add_task(title, total=steps)
            )
            return pool.submit(
                child_process.run,
                f'{__package__}.{module}',
                arguments,
                advance,
            )

        running = {
            name: start(
                name, scenario.steps, 'scenario_runner', scenario, nova_conf
            )
            for name, nova_conf in demo_scenario.SCHEDULERS.items()
        }
        labels = start('labels', len(label_scenario.CASES), 'label_runner')
        while futures.wait([*running.values(), labels], timeout=10).not_done:
            # Bars are drawn only on a terminal.
            if not status.is_terminal:
                done = min(task.percentage for task in bars.tasks)
                status.print(f'{done:.0f}% done')
    return {
        name: each.result() for name, each in running.items()
    }, labels.result()
