"""A policy's 2018 score on osim-rl's own environment, and on the fast engine with the same targets."""

from functools import partial

import numpy as np
import typer
from support.official import make_official_env
from support.timing import print_table

import locomotion
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.policy.evaluation import run_episodes
from locomotion.processes import map_in_processes
from locomotion.study.intervals import half_width


def evaluate_on_osim_rl(policy_name, seed):
    policy = locomotion.load_policy(policy_name)
    env, controller = make_official_env(challenge_round=policy.task_config.round), policy.controller()
    state, score, done = env.reset(project=False, seed=seed), 0.0, False
    while not done:
        state, reward, done, _ = env.step(controller(state), project=False)
        score += reward
    return score, env.is_done()


def evaluate_on_fast_engine(policy_name, seeds):
    env, targets, policy = make_official_env(), [], locomotion.load_policy(policy_name)
    for seed in seeds:
        env.reset(project=False, seed=seed)
        targets.append(env.targets[:1001].copy())
    options = {"targets": targets} if policy.task_config.round == 2 else None
    result = run_episodes(policy.actor, policy.make_env(policy.build_task(), "fast", len(seeds)), seeds, options)
    return [(episode.score, episode.fell) for episode in result.episodes]


def summarize_outcomes(outcomes):
    scores, terminated = np.array(outcomes).T
    margin = f" ± {half_width(scores):.1f}" if len(scores) > 1 else ""
    return {"Mean, with its 95% interval": f"{scores.mean():,.1f}{margin}", "Falls": int(terminated.sum())}


def main(policy: str, episodes: int = 10):
    seeds = range(1, episodes + 1)
    results = {
        "osim-rl on OpenSim": map_in_processes(partial(evaluate_on_osim_rl, policy), seeds, get_cpu_count()),
        "fast": evaluate_on_fast_engine(policy, seeds),
    }
    rows = [{"Engine": engine} | summarize_outcomes(outcomes) for engine, outcomes in results.items()]
    print_table(f"{policy}, seeds 1 to {episodes}", rows)


if __name__ == "__main__":
    typer.run(main)
