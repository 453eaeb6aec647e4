"""Live progress, in a terminal, a notebook or a log."""

import math
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from locomotion.training.run_directory import Metrics


class Display:
    def __init__(self, *, enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, highlight=False)
        columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        live = enabled and self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, disable=not live, refresh_per_second=2)
        self._task = self._bar.add_task("setting up", total=1.0)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def set_progress(self, progress: float) -> None:
        self._bar.update(self._task, completed=progress)

    def print_host_feature(self, reason: str) -> None:
        self._console.print(f"This runs on the host, which is slower: {reason}", markup=False, soft_wrap=True)

    def print_joint_limits_notice(self) -> None:
        text = "Joint angles without a limit force get one at their range. task.joint_limits = false turns this off"
        self._console.print(text, soft_wrap=True)

    def print_seed_score(self, minutes: float, score: float) -> None:
        self._console.print(f"{minutes:5.1f} min  found a gait seed, whose action sequence scores {score:,.1f}")

    def print_metrics(self, row: Metrics) -> None:
        self._bar.update(self._task, description=f"best {row['best_score']:,.1f}")
        self._console.print(
            f"{row['minutes']:5.1f} min {row['steps'] / 1e6:7.1f} M steps  score {row['score']:8,.1f}  "
            f"falls {row['fall_share']:4.0%}  in training {_format_mean(row['training_episode_return'], ',.1f'):>8}  "
            f"loss {_format_mean(row['loss'], '.2g')}  exploration {_format_mean(row['exploration'], '.2f')}",
            soft_wrap=True,
        )


def _format_mean(value: float, format_spec: str) -> str:
    """The mean of no samples, as before the first update, is NaN. Printing that would suggest divergence."""
    return "-" if math.isnan(value) else format(value, format_spec)
