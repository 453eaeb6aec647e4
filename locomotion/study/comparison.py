"""Train short runs with and without a change, and test whether it improves the score."""

import base64
import html
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.errors import InputError, validate_integer
from locomotion.mdp.features import Feature, TermLike
from locomotion.processes import map_in_processes
from locomotion.study.intervals import classify_difference, compute_mean_difference, half_width
from locomotion.study.plots import NotebookFigure, escape_mathtext
from locomotion.training.config import Config
from locomotion.training.config_file import load_config
from locomotion.training.evaluation import build_validated_task
from locomotion.training.resuming import find_config_changes, load_run_config
from locomotion.training.run_directory import has_checkpoint
from locomotion.training.train import run_training_job

BASELINE = "baseline"
_EVALUATION_COUNT = 10


@dataclass(frozen=True)
class Comparison:
    steps: np.ndarray
    """The number of 10 ms training steps at each evaluation."""
    scores: dict[str, np.ndarray]
    """For the baseline and then each variant, the official scores, with shape (seeds, evaluations)."""

    @property
    def table(self) -> pd.DataFrame:
        """Two metrics: the mean over the whole run, which rewards learning early, and the final score."""
        rows = []
        for measure, reduce in (("over the run", lambda s: s.mean(axis=1)), ("at the end", lambda s: s[:, -1])):
            for name, scores in self.scores.items():
                row = {
                    "measure": measure,
                    "variant": name,
                    "score": reduce(scores).mean(),
                    "±": half_width(reduce(scores)),
                }
                if name != BASELINE:
                    difference, margin = compute_mean_difference(reduce(scores), reduce(self.scores[BASELINE]))
                    row |= {
                        "difference": difference,
                        "± difference": margin,
                        "verdict": classify_difference(difference, margin),
                    }
                rows.append(row)
        return pd.DataFrame(rows).set_index(["measure", "variant"])

    @property
    def verdict(self) -> str:
        table, sentences = self.table, []
        for name in list(self.scores)[1:]:
            findings = (
                f"{row['verdict']} {measure} ({row['difference']:+,.1f} ± {row['± difference']:,.1f})"
                for measure, row in table.xs(name, level="variant").iterrows()
            )
            sentences.append(f"{name}: {', and '.join(findings)}.")
        seeds = len(self.scores[BASELINE])
        return "\n".join([*sentences, f"Intervals are 95%, over {seeds} seeds of {self.steps[-1]:,.0f} steps each."])

    def plot(self) -> NotebookFigure:
        figure = NotebookFigure(figsize=(8, 4), layout="constrained")
        axes, million_steps = figure.subplots(), self.steps / 1e6
        lines = []
        for scores in self.scores.values():
            mean, margin = scores.mean(axis=0), half_width(scores)
            lines += axes.plot(million_steps, mean, marker=".")
            axes.fill_between(
                million_steps, mean - margin, mean + margin, color=lines[-1].get_color(), alpha=0.15, linewidth=0
            )
        all_scores = np.concatenate(list(self.scores.values()))
        padding = (
            0.15 * np.ptp(all_scores) + 1e-9
        )  # with few seeds, an interval can be much wider than the curves' range
        axes.set(
            xlabel="Million steps",
            ylabel="Official score (95% interval)",
            ylim=(all_scores.min() - padding, all_scores.max() + padding),
        )
        axes.legend(lines, list(map(escape_mathtext, self.scores)))
        axes.grid(alpha=0.3)
        return figure

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        summary = html.escape(self.verdict).replace("\n", "<br>")
        image = base64.b64encode(self.plot()._repr_png_()).decode()
        table = self.table.to_html(float_format="{:,.1f}".format, na_rep="")
        return f'<p><b>{summary}</b></p><img alt="Learning curves" src="data:image/png;base64,{image}">{table}'


def compare(
    *features: TermLike,
    config: str | os.PathLike[str] | Config = "prosthetics",
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int = 3,
    steps: int = 10_000_000,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
) -> Comparison:
    """Train the config as it is, with the features added, and with each variant's overrides.

    Every run has the same number of 10 ms steps, and one runs on each core.
    The runs are kept if `out` names a directory, and `resume` continues them.
    """
    validate_integer("seeds", seeds, 2, 100)
    if resume and not (out and Path(out).is_dir()):
        raise InputError(f"cannot resume a comparison in out = {out}: it is not a directory")
    base = load_config(
        config, {"steps": steps, "threads": 1, "trials.count": _EVALUATION_COUNT, "trials.stop_score": None}
    )
    configs, added_features = {BASELINE: base}, list(map(Feature.from_function, features))
    if added_features:
        configs[f"with {', '.join(feature.name for feature in added_features)}"] = base.with_features(added_features)
    for name, overrides in (variants or {}).items():
        if name in configs:
            raise InputError(f"a variant cannot be named {name!r}")
        configs[name] = load_config(base, overrides)
    if len(configs) == 1:
        raise InputError("give a feature or a variant to compare with the baseline")
    for variant in configs.values():  # reports an invalid variant before the baseline trains
        build_validated_task(variant)

    with tempfile.TemporaryDirectory() as temporary_directory:
        jobs = [
            (variant, seed, Path(out or temporary_directory, f"variant-{index}-seed-{seed}"))
            for index, variant in enumerate(configs.values())
            for seed in range(seeds)
        ]
        for variant, _, directory in jobs if resume else ():
            _validate_resumed_variant(variant, directory)
        curves = map_in_processes(partial(_train_learning_curve, resume=resume), jobs, get_cpu_count())
    grid = np.arange(1, _EVALUATION_COUNT + 1) * steps / _EVALUATION_COUNT
    scores = np.array([np.interp(grid, *curve) for curve in curves]).reshape(len(configs), seeds, _EVALUATION_COUNT)
    return Comparison(grid, dict(zip(configs, scores, strict=True)))


def _validate_resumed_variant(config: Config, directory: Path) -> None:
    """`train` would accept most changes, and the old run's scores would be attributed to the new variant."""
    if has_checkpoint(directory) and (keys := find_config_changes(load_run_config(directory), config, ["seed"])):
        raise InputError(f"{directory} contains a run with other {', '.join(keys)}; choose another directory")


def _train_learning_curve(job: tuple[Config, int, Path], *, resume: bool) -> tuple[list[float], list[float]]:
    config, seed, directory = job
    metrics = run_training_job(config, seed, directory, resume=resume).metrics
    return [row["steps"] for row in metrics], [row["score"] for row in metrics]
