"""A task modified for training: varied initial states, pushes and a shaped reward."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from locomotion.base_config import BaseConfig
from locomotion.errors import InputError
from locomotion.mdp import Push, Task
from locomotion.mdp.commands import validate_speed_range
from locomotion.mdp.features import Feature
from locomotion.mdp.initial_states import InitialStatePool, sample_noisy_states, sample_stride_states
from locomotion.mdp.reference_gait import STEPS_PER_MINUTE
from locomotion.mdp.rewards import REWARD_TERMS
from locomotion.mdp.user_terms import UserTerm

_POOL_SIZE = 2048


class RewardWeights(BaseConfig):
    """Weights by the name of a built-in term or of a feature. The reward is the bonuses minus the penalties.

    A feature is a penalty, or with a negative weight a bonus. Without any bonus, the score has a weight of 1.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]
    steps_per_minute: float = Field(default=STEPS_PER_MINUTE, gt=0, le=600)
    """The cadence of the terms that follow a clock. A policy keeps it with the `clock` transform."""
    cost_speed_m_per_s: float | None = Field(default=None, gt=0, le=100)
    """On the walk task, penalties are divided by the square of the commanded speed over this one, if that is over 1.

    The velocity errors are not, so a fast command is followed as closely as a slow one.
    """
    min_reward: float = Field(default=0.0, le=0)
    """A step's reward is clipped to this. At 0 a fall can never pay, but a cost beyond the bonuses is lost."""

    @model_validator(mode="after")
    def _validate_and_fill_weights(self) -> Self:
        for name, weight in self.__pydantic_extra__.items():
            if name in REWARD_TERMS and weight < 0:
                raise ValueError(f"{name} = {weight:g}: the weight of a built-in term must be 0 or more")
        self.__pydantic_extra__ = dict.fromkeys(REWARD_TERMS, 0.0) | self.__pydantic_extra__
        return self

    def get_signed_weights(self) -> dict[str, float]:
        bonuses = {name for name, term in REWARD_TERMS.items() if term.is_bonus}
        weights = {name: x if name in bonuses else -x for name, x in self.__pydantic_extra__.items() if x}
        return weights if any(weight > 0 for weight in weights.values()) else {"score": 1.0, **weights}


class TrainingTaskConfig(BaseConfig):
    start_noise: float = Field(default=1.0, ge=0, le=10)
    """The maximum scale of the noise on the initial state. At 1, its std is 0.01 rad, 0.1 rad/s and 0.03 m/s."""
    stride_starts: float = Field(default=0.0, ge=0, le=1)
    """The probability that an episode starts mid-stride."""
    stride_speeds_m_per_s: tuple[float, float] = (0.5, 2.0)
    """The range of those episodes' initial speeds."""
    target_speeds_m_per_s: tuple[float, float] | None = None
    """The range of each episode's first target speed, instead of the official one or the stride's own."""
    target_gap_share: float = Field(default=1.0, gt=0, le=10)
    """Multiplies the interval between round 2's changes of target, of which there are at most four."""
    seeded_starts: float = Field(default=1.0, ge=0, le=1)
    """Multiplies the probability that a gait seed starts an episode, so that a stage can withdraw it."""
    pushes_per_s: float = Field(default=0.5, ge=0, le=100)
    push_m_per_s: float = Field(default=0.05, ge=0, le=5)
    """The standard deviation of a push's change of velocity, along each horizontal axis."""
    episode_steps: int | None = Field(default=None, ge=1, le=100_000)
    """The time limit, if not the task's own."""
    reward: RewardWeights | None = None
    """The training reward, if not the task's objective."""

    @model_validator(mode="after")
    def _validate_speed_ranges(self) -> Self:
        for name in ("stride_speeds_m_per_s", "target_speeds_m_per_s"):
            validate_speed_range(name, getattr(self, name))
        return self


def with_training_reward(task: Task, reward: RewardWeights | None, terms: Iterable[UserTerm]) -> Task:
    """Return the task with this reward, which can weigh any feature among `terms`. Names ignore case.

    The task gets every traceable feature, so that its fields stay the same when a later stage changes the weights.
    """
    weights = reward.get_signed_weights() if reward else {}
    weighted_names, features = {name.lower() for name in weights}, list(task.features)
    for term in terms:
        if isinstance(term, Feature) and not REWARD_TERMS.keys() & term.names:
            names = {*task.signal_names, *(name for feature in features for name in feature.names)}
            if weighted_names & {name.lower() for name in term.names} or term.can_be_signal(names):
                features += [] if any(term._function is other._function for other in features) else [term]
    if reward is None:
        return replace(task, features=features) if len(features) > len(task.features) else task
    spellings = {name.lower(): name for feature in features for name in feature.names}
    weights = {name if name in REWARD_TERMS else spellings.get(name.lower(), name): x for name, x in weights.items()}
    options: dict[str, Any] = reward.model_dump(include={"steps_per_minute", "cost_speed_m_per_s"})
    return replace(task, features=features, training_rewards=weights, min_training_reward=reward.min_reward, **options)


def validate_reward_names(names: Iterable[str], terms: Iterable[UserTerm]) -> None:
    """Raise if a weight that the user has just set could mean either a built-in term or one of their features."""
    built_in_names = REWARD_TERMS.keys() & set(names)
    for term in terms:
        if isinstance(term, Feature) and (clashes := built_in_names.intersection(term.names)):
            raise InputError(f"{term.label} has the name of the built-in reward term {min(clashes)}; rename it")


def validate_training_task(task: Task, config: TrainingTaskConfig, terms: Iterable[UserTerm]) -> Task:
    """Return the task with the config's reward. This is cheap, so that a run can check its stages at the start."""
    if config.target_speeds_m_per_s and "target.vel.x" not in task.commands_by_signal:
        raise InputError("practice.target_speeds_m_per_s needs a target velocity, and this task has none")
    return with_training_reward(task, config.reward, terms)


def make_training_task(task: Task, config: TrainingTaskConfig, seed: int, terms: Iterable[UserTerm] = ()) -> Task:
    """`seed` determines the pool of initial states. Each environment's own seed determines its episodes."""
    task, model, rng = validate_training_task(task, config, terms), task.model, np.random.default_rng(seed)
    standing = sample_noisy_states(model, rng.uniform(0, config.start_noise, _POOL_SIZE), rng)
    if task.has_stiff_initial_state:  # fibers that start out of equilibrium are part of the task
        standing |= {name: np.full(_POOL_SIZE, x) for name, x in task.fields.items() if name.endswith("fiber_length")}
    speeds_m_per_s = rng.uniform(*config.stride_speeds_m_per_s, _POOL_SIZE)
    mid_stride = sample_stride_states(model, speeds_m_per_s, rng) if config.stride_starts else {}
    pool = InitialStatePool.from_states(standing, mid_stride, config.stride_starts, config.seeded_starts)
    pushes = [Push(config.pushes_per_s, config.push_m_per_s)] if config.pushes_per_s else []
    commands = [x.for_training(config.target_speeds_m_per_s, config.target_gap_share) for x in task.commands]
    max_steps = config.episode_steps or task.max_steps
    return replace(task, events=[pool, *task.events, *pushes], commands=commands, max_steps=max_steps)
