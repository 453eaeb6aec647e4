"""Run a policy without noise, and report its score."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.engine import STEP_S
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.fields import DONE, REMAINING_RESETS
from locomotion.envs.recorder import TrajectoryRecorder
from locomotion.envs.resets import expand_seeds
from locomotion.envs.tensor_env import TensorEnv
from locomotion.errors import validate_integer
from locomotion.io.atomic import atomic_write
from locomotion.io.output_paths import validate_output_path
from locomotion.mdp.features import TermLike
from locomotion.mdp.signals import STEPS
from locomotion.policy.file import load_policy
from locomotion.policy.networks import Actor
from locomotion.policy.policy import Policy
from locomotion.policy.rollout import RolloutCollector
from locomotion.policy.summary import Mergeable, Summary
from locomotion.processes import map_in_processes
from locomotion.render.video_scene import DEFAULT_FPS, DEFAULT_SIZES_PX, build_video_scene, compute_frame_times

MAX_EPISODES = 1_000_000
_BATCH_SIZE, _RENDERED_BATCH_SIZE = 1024, 128
_DEVICE_POLL_INTERVAL = 25  # actions between checks for the end, each of which waits for the GPU


@dataclass(frozen=True)
class Episode:
    seed: int
    score: float
    steps: int
    fell: bool
    """Whether it terminated, by a fall or by another termination of the task."""
    failed: bool
    """Whether the integration failed, which also counts as a fall."""
    total_reward: float = field(default=0.0, compare=False, repr=False)
    """The sum of the environment's rewards, which differs from the score if it has a training reward."""


@dataclass(frozen=True)
class RolloutResult(Mergeable):
    episodes: tuple[Episode, ...] = ()
    summary: Summary = field(default_factory=Summary)

    @property
    def mean(self) -> float:
        return float(self.summary.episode_return.mean)

    @property
    def falls(self) -> int:
        return sum(episode.fell for episode in self.episodes)


@dataclass(frozen=True)
class Evaluation(RolloutResult):
    engine: str = "fast"

    def to_dict(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "episodes": len(self.episodes),
            "mean": self.mean,
            "deviation": float(self.summary.episode_return.std),
            "falls": self.falls,
            "failures": sum(episode.failed for episode in self.episodes),
            "mean_steps": float(self.summary.episode_length.mean),
        }

    def __repr__(self) -> str:
        metrics = self.to_dict()
        text = "Mean score {mean:,.1f} (deviation {deviation:,.1f}) over {episodes} episodes on the {engine} engine"
        text += "; falls: {falls}" + (", of which the engine failed in {failures}" if metrics["failures"] else "")
        return text.format(**metrics)


def evaluate(
    policy: str | os.PathLike[str] | Policy,
    *,
    engine: str = "fast",
    episodes: int = 10,
    seed: int = 1,
    task: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
    render: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Episode i has the seed `seed + i`, and therefore the same targets or obstacles on both engines.

    `task` overrides the options that the policy was trained with, as in `{"round": 1}` or `{"difficulty": 0}`.
    `render` is a directory for a video of each episode, `seed-N.mp4`.
    """
    validate_integer("episodes", episodes, 1, MAX_EPISODES)
    seeds: Any = expand_seeds(seed, episodes)
    policy, video_paths = load_policy(policy, features), {}
    if render is not None:
        video_paths = {s: validate_output_path(Path(render, f"seed-{s}.mp4"), [".mp4"], overwrite) for s in seeds}
    # The fast engine parallelizes a batch by itself. OpenSim needs a process for each core.
    batch_size = 1 if engine == "opensim" else _RENDERED_BATCH_SIZE if video_paths else _BATCH_SIZE
    batches = [seeds[start : start + batch_size] for start in range(0, episodes, batch_size)]
    evaluate_batch = partial(_evaluate_batch, policy, engine, dict(task or {}), video_paths, overwrite)
    results = map_in_processes(evaluate_batch, batches, get_cpu_count() if engine == "opensim" else 1)
    result = sum(results, RolloutResult())
    return Evaluation(result.episodes, result.summary, engine)


def _evaluate_batch(
    policy: Policy,
    engine: str,
    overrides: dict[str, Any],
    video_paths: dict[int, Path],
    overwrite: bool,
    seeds: Sequence[int],
) -> RolloutResult:
    batch = policy.make_env(policy.build_task(**overrides), engine, len(seeds))
    if not video_paths:
        return run_episodes(policy.actor, batch, seeds)
    from locomotion.render.video import write_video

    with TrajectoryRecorder(batch) as recorder:
        result = run_episodes(policy.actor, batch, seeds)
    for env_index, seed in enumerate(seeds):
        values, fps = recorder.get_episode(env_index), DEFAULT_FPS["mp4"]
        time_s = values[STEPS] * STEP_S
        scene = build_video_scene(batch.task.model, time_s, values, compute_frame_times(0, time_s[-1], fps))
        with atomic_write(video_paths[seed], overwrite=overwrite) as temporary_path:
            write_video(temporary_path, scene, DEFAULT_SIZES_PX["mp4"], fps)
    return result


def run_episodes(
    actor: Actor, env: BatchedEnv | TensorEnv, seeds: Sequence[int], options: Mapping[str, Any] | None = None
) -> RolloutResult:
    """Run one episode in each environment."""
    env = env if isinstance(env, TensorEnv) else TensorEnv(env)
    collector, batch = RolloutCollector(env, seeds, options), env.batch
    terminated, total_rewards = collector.never, torch.zeros(len(seeds), dtype=torch.float64, device=env.device)
    env.storage[REMAINING_RESETS][:] = 0
    while not env.storage[DONE].all():
        for _ in range(1 if env.device.type == "cpu" else _DEVICE_POLL_INTERVAL):
            transition = collector.step(actor.act(collector.observations))
            terminated, total_rewards = terminated | transition.terminated, total_rewards + transition.rewards
    env.storage.copy_to_host()
    summary = collector.pop_summary()[1]
    columns = (batch.scores, batch.steps.astype(int), terminated, batch.failed, total_rewards)
    return RolloutResult(tuple(map(Episode, seeds, *(column.tolist() for column in columns))), summary)
