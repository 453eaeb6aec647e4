"""A walking policy's speed, cadence and cost at each commanded speed, and its falls under random commands."""

import typer
from support.timing import print_table

import locomotion

START_S = 4.0  # the ramp needs 3.3 s to reach 4 m/s
MEASURES = ("speed (m/s)", "cadence (steps/min)", "stance (%)")


def measure_gait(policy, speed_m_per_s, engine):
    report = locomotion.report(policy, task={"speed_m_per_s": speed_m_per_s}, engine=engine, start_s=START_S)
    metrics = {**report.measures["mean"][list(MEASURES)], **report.energy[["cost of transport (J/kg/m)"]]}
    return {"command (m/s)": speed_m_per_s} | {name: f"{value:.2f}" for name, value in metrics.items()}


def main(name: str = "walk", engine: str = "fast", episodes: int = 1000):
    policy = locomotion.load_policy(name)
    low, high = policy.task_config.speed_range_m_per_s
    speeds = [quarters / 4 for quarters in range(1, 41) if low <= quarters / 4 <= high]
    print_table(f"After {START_S:g} s, on the {engine} engine", [measure_gait(policy, x, engine) for x in speeds])
    print(locomotion.evaluate(policy, engine=engine, episodes=episodes))


if __name__ == "__main__":
    typer.run(main)
