"""Build a batched environment from the options of `gymnasium.make` and `make_tensor_env`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from locomotion.envs.batched_env import BatchedEnv
from locomotion.errors import validate_type
from locomotion.mdp.features import TermLike, to_user_terms
from locomotion.mdp.observations.preprocessing import PreprocessingConfig
from locomotion.mdp.observations.presets import make_observation_transforms
from locomotion.model import Model
from locomotion.tasks import parse_task_config
from locomotion.tasks.custom import TaskDefinition
from locomotion.tasks.training_task import RewardWeights, validate_reward_names, with_training_reward

_BATCH_OPTIONS = ("frame_skip", "max_episode_steps", "differentiable", "substep_s", "threads", "accuracy")


def build_env(
    task: str | TaskDefinition,
    num_envs: int,
    *,
    observation: str | Sequence[str],
    engine: str = "fast",
    model: str | os.PathLike[str] | Model | None = None,
    features: Iterable[TermLike] = (),
    transforms: Sequence[Mapping[str, Any]] = (),
    reward: Mapping[str, float] | None = None,
    **options: Any,
) -> BatchedEnv:
    """The other options are those of the task, and those in `_BATCH_OPTIONS`."""
    batch_options = {name: options.pop(name) for name in _BATCH_OPTIONS if name in options}
    if isinstance(model, str | os.PathLike):
        options["model"], model = model, None
    options = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
    name = task if isinstance(task, str) else task.name
    validate_type("features", features, Iterable, "a list of features")
    terms = to_user_terms(features)
    config = parse_task_config({**options, "name": name}, f"the {name} task").with_user_terms(terms)
    validate_reward_names(reward or (), terms)
    weights = None if reward is None else RewardWeights.parse(reward, "reward")
    built = config.build_task(model)
    built = with_training_reward(built, weights, terms) if weights else built
    preprocessing = PreprocessingConfig.parse({"steps": transforms}, "transforms").with_user_terms(terms)
    all_transforms = [*make_observation_transforms(observation, built), *preprocessing.steps]
    return BatchedEnv(built, all_transforms, engine, num_envs, **batch_options)
