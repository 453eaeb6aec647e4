"""A design's tables and plots."""

import base64
from dataclasses import dataclass

import pandas as pd

from locomotion.gait.motion import Gait
from locomotion.policy.policy import Policy
from locomotion.study.design_problem import Ranges
from locomotion.study.intervals import half_width
from locomotion.study.plots import NotebookFigure, escape_mathtext

TERM_LABELS = {
    "metabolic_power": "metabolic power (W/kg)",
    "step_asymmetry": "step asymmetry (10 cm)",
    "joint_loads": "joint loads (body weights squared)",
}
TOTAL_COST, FALLS = "total cost", "falls (%)"
METRICS = (TOTAL_COST, *TERM_LABELS.values(), FALLS)


@dataclass(frozen=True)
class Design:
    ranges: Ranges
    original_values: dict[str, float]
    trainings: pd.DataFrame
    """A row for each independent training, with its optimum of each parameter."""
    evaluations: pd.DataFrame
    """`METRICS` for each `seed` and `case`. A case is a comparison's label, or a parameter with one `value`."""
    policies: list[Policy]
    """Each training's policy, on a task with the mean optimum."""
    policy: Policy
    """That of the training whose optimum is nearest to the mean."""
    before: Gait
    after: Gait

    @property
    def optimum(self) -> pd.DataFrame:
        """A row for each parameter: its `original` value, and the optimum's `mean` and 95% interval."""
        samples = self.trainings[list(self.ranges)]
        mean, margin = samples.mean(), half_width(samples.to_numpy())
        columns = {"original": self.original_values, "mean": mean, "low": mean - margin, "high": mean + margin}
        bounds = pd.DataFrame(self.ranges, index=["range min", "range max"]).T
        return pd.DataFrame(columns).join(bounds).rename_axis("parameter")

    @property
    def comparison(self) -> pd.DataFrame:
        """The mean metrics before and after, and those of the new policies with the original device."""
        rows = self.evaluations[self.evaluations["value"].isna()]
        return rows.groupby("case", sort=False)[list(METRICS)].mean().rename_axis(None)

    @property
    def tradeoff(self) -> pd.DataFrame:
        """The mean metrics along each parameter's range, with the other parameters at their optimum."""
        rows = self.evaluations.dropna(subset="value").rename(columns={"case": "parameter"})
        return rows.groupby(["parameter", "value"], sort=False)[list(METRICS)].mean()

    def plot(self) -> NotebookFigure:
        """A row for each parameter, with a thin line for each training, and the optimum's interval shaded."""
        figure = NotebookFigure(figsize=(15, 0.4 + 2.8 * len(self.ranges)), layout="constrained")
        power, _, loads = TERM_LABELS.values()
        for (name, row), panels in zip(
            self.optimum.iterrows(), figure.subplots(len(self.ranges), 5, squeeze=False), strict=True
        ):
            curve, runs = self.tradeoff.loc[str(name)], self.evaluations[self.evaluations["case"] == name]
            for axes, metric in zip(panels[:-1], METRICS[:-1], strict=True):
                axes.plot(runs.pivot(index="value", columns="seed", values=metric), color="C0", linewidth=0.5)
                axes.plot(curve[metric], "o-", color="C0", markersize=3)
                axes.axvspan(row["low"], row["high"], color="C1", alpha=0.2)
                axes.axvline(row["mean"], color="C1")
                axes.axvline(row["original"], color="gray", linestyle="--")
                axes.set(xlabel=escape_mathtext(str(name)), ylabel=metric, xlim=self.ranges[str(name)])
            points = panels[-1].scatter(curve[power], curve[loads], c=curve.index)
            panels[-1].set(xlabel=power, ylabel=loads)
            figure.colorbar(points, label=escape_mathtext(str(name)))
        figure.suptitle(f"Orange: the optimum. Dashed: the original device. {self._caption}", fontsize=10)
        return figure

    @property
    def _caption(self) -> str:
        return f"95% intervals over {len(self.trainings)} trainings, on the fast engine."

    def __repr__(self) -> str:
        table, lines = self.optimum, []
        for name, row in table.iterrows():
            if min(row["mean"] - row["range min"], row["range max"] - row["mean"]) < 0.02 * (
                row["range max"] - row["range min"]
            ):
                lines.append(f"{name} is at the end of its range, so a wider range may have a better design.")
        tables = (x.to_string(float_format="{:.4g}".format) for x in (table, self.comparison))
        return "\n".join(["\n\n".join(tables), self._caption, *lines])

    def _repr_html_(self) -> str:
        tables = "".join(x.to_html(float_format="{:.4g}".format) for x in (self.optimum, self.comparison))
        image = base64.b64encode(self.plot()._repr_png_()).decode()
        return f'{tables}<img alt="Each cost along each parameter" src="data:image/png;base64,{image}">'
