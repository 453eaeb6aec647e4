"""The time that each training method takes to score 9,500 in an evaluation, and that of Stable-Baselines3's PPO."""

import sys
import tempfile
from typing import Annotated

import typer
from support import stable_baselines
from support.timing import print_table, run_pinned

import locomotion
from locomotion.compiler.backends.parallel import get_cpu_count

TARGET_SCORE = 9500
EVALUATION_COUNT = 150  # one every 2 s of the PPO config, and every 4 s of the DDPG ones


def train_native(config, timeout_s):
    def stop_at_timeout(runner):
        runner.algorithm.finished |= 60 * runner.minutes > timeout_s

    with tempfile.TemporaryDirectory() as directory:
        last = locomotion.train(config, out=directory, progress=False, after_trial=stop_at_timeout).metrics[-1]
    return last["minutes"], last["steps"], last["score"]


# High initial-state and action noise, a low GAE lambda and a small actor favor early learning over the final score.
SHARED_OVERRIDES = {
    "practice.start_noise": 8.0,
    "practice.stride_starts": 0.5,
    "learner.trace_decay": 0.6,
    "learner.initial_deviation": 0.65,
    "learner.actor.hidden": (96, 96),
}
# Each library's hyperparameters were tuned on training seeds from 11 up.
NATIVE_OVERRIDES = {
    "learner.horizon": 12,
    "learner.batch_size": 1536,
    "learner.actor_rate": 4e-3,
    "learner.critic_rate": 4e-3,
    "learner.critic.hidden": (64, 64),
}
SB3_OVERRIDES = {"learner.horizon": 8, "learner.batch_size": 512, "learner.actor_rate": 3e-3, "learner.clip": 0.2}
METHODS = {
    "ppo": (train_native, "prosthetics-ppo", SHARED_OVERRIDES | NATIVE_OVERRIDES),
    "sb3": (stable_baselines.train, "prosthetics-ppo", SHARED_OVERRIDES | SB3_OVERRIDES),
    "progressive": (train_native, "prosthetics-conservative", {"learner.schedule": {"name": "progressive"}}),
    "conservative": (train_native, "prosthetics-conservative", {}),
    "asynchronous": (train_native, "prosthetics-async", {}),
}


def measure_training_time(method, seed, timeout_s):
    train, name, overrides = METHODS[method]
    evaluation = {"trials.stop_score": TARGET_SCORE, "trials.count": EVALUATION_COUNT, "trials.episodes": 32}
    config = locomotion.load_config(name, overrides | evaluation | {"seed": seed})
    minutes, steps, score = run_pinned(train, config, timeout_s, cores=get_cpu_count())
    result = {"Seconds": f"{'over ' * (score < TARGET_SCORE)}{60 * minutes:.0f}", "Million steps": f"{steps / 1e6:.1f}"}
    print(method, seed, result, file=sys.stderr)
    return result


def main(
    methods: Annotated[list[str] | None, typer.Argument(help=", ".join(METHODS))] = None,
    seeds: int = 3,
    timeout_s: Annotated[float, typer.Option(help="Stop a run after this many seconds.")] = 300,
):
    # The methods are interleaved, so that a temporary slowdown of the machine affects them all.
    seed_results = [
        {method: measure_training_time(method, seed, timeout_s) for method in methods or METHODS}
        for seed in range(1, seeds + 1)
    ]
    rows = [
        {"Method": method}
        | {column: ", ".join(results[method][column] for results in seed_results) for column in first}
        for method, first in seed_results[0].items()
    ]
    print_table(f"To {TARGET_SCORE:,} on {get_cpu_count()} core(s), for each seed", rows)


if __name__ == "__main__":
    typer.run(main)
