"""Check the stiffness that `design` finds against a sweep that retrains the policy at each stiffness."""

from functools import partial

import numpy as np
import pandas as pd
import typer
from support.timing import print_table

import locomotion
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.processes import map_in_processes
from locomotion.study.design_problem import define_problem
from locomotion.study.design_results import METRICS, TOTAL_COST
from locomotion.study.device_design import evaluate_cases, train_design
from locomotion.study.intervals import half_width

NAME = "ankle_stiffness"


def retrain(policy_name, steps, job):
    stiffness, seed = job
    fixed = {NAME: (stiffness, stiffness + 0.001)}
    problem = define_problem(locomotion.load_policy(policy_name), [NAME], fixed, {"steps": steps})
    _, policy = train_design(problem, 1000 + seed)
    return evaluate_cases(problem, policy, [(NAME, stiffness, {NAME: stiffness})]).assign(seed=seed)


def find_minimum(runs):
    """Return the minimum, within the sweep's range, of a parabola in the logarithm of the stiffness."""
    grid = np.geomspace(runs["value"].min(), runs["value"].max(), 500)
    return grid[np.polynomial.Polynomial.fit(np.log(runs["value"]), runs[TOTAL_COST], 2)(np.log(grid)).argmin()]


def main(policy: str = "walk-prosthetic", stiffnesses: str = "150,250,400,700", seeds: int = 3, steps: int = 1_200_000):
    jobs = [(float(stiffness), seed) for seed in range(seeds) for stiffness in stiffnesses.split(",")]
    runs = pd.concat(map_in_processes(partial(retrain, policy, steps), jobs, get_cpu_count()))
    rows = runs.groupby("value")[list(METRICS)].mean().round(3).reset_index(names=NAME)
    print_table(f"Means over {seeds} trainings of {steps:,} steps, on the fast engine", rows.to_dict("records"))
    minima = runs.groupby("seed").apply(find_minimum).to_numpy()
    print(f"Minima {minima.round()}: {minima.mean():.0f} ± {half_width(minima):.0f} N m/rad, at 95%")


if __name__ == "__main__":
    typer.run(main)
