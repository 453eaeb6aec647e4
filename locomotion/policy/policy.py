"""A trained policy, with the preprocessing that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from locomotion.base_config import merge_dicts, unflatten_dict
from locomotion.envs.batched_env import BatchedEnv
from locomotion.errors import InputError
from locomotion.mdp.observations.pipeline import AnyTransform, Pipeline
from locomotion.mdp.observations.preprocessing import PreprocessingConfig
from locomotion.mdp.task import Task
from locomotion.model.read import parse_model
from locomotion.model.signals import Layout
from locomotion.policy.controller import Controller
from locomotion.policy.networks import Actor
from locomotion.tasks import AnyTaskConfig, parse_task_config


@dataclass(frozen=True)
class Policy:
    task_config: AnyTaskConfig
    observation: tuple[AnyTransform, ...]
    """The transforms of the base observation, stored so that a change of defaults cannot alter a policy."""
    processing: PreprocessingConfig
    signals: Layout
    actor: Actor
    model_source: bytes | None = None
    """The `.osim` file of a model that is not bundled."""
    control_ranges: tuple[tuple[float, float], ...] = ()
    """For a model with motors, the controls that the actor's 0 and 1 stand for."""

    @property
    def transforms(self) -> tuple[AnyTransform, ...]:
        return (*self.observation, *self.processing.steps)

    @property
    def layout(self) -> Layout:
        """The observed values."""
        return Pipeline(self.transforms, Layout(), self.signals).layout

    def controller(self) -> Controller:
        """Return a function from osim-rl's state dictionary to controls."""
        pipeline = Pipeline(self.transforms, Layout(), self.signals)
        return Controller(self.actor, pipeline, self.signals, self.processing.frame_skip, self.control_ranges)

    def override_task_config(self, overrides: Mapping[str, Any]) -> AnyTaskConfig:
        """Return its task's config, changed by dotted key."""
        values = merge_dicts(self.task_config.model_dump(), unflatten_dict(overrides))
        config = parse_task_config(values, "the policy's task").with_definitions(self.task_config.user_terms)
        self.task_config.validate_override(config)
        return config

    def build_task(self, **overrides: Any) -> Task:
        """Return the task that the policy was trained on, with any of its options changed."""
        config = self.override_task_config(overrides)
        source = None if "model" in overrides else self.model_source
        return config.build_task(parse_model(config.model, source) if source else None)

    def make_env(self, task: Task, engine: str, num_envs: int, **engine_options: Any) -> BatchedEnv:
        """Return an environment with this policy's observations, actions and frame skip."""
        try:
            layout = Pipeline(self.transforms, Layout(), task.layout).layout
        except InputError as error:
            raise InputError(f"the policy does not fit this task: {error}") from None
        expected, actual = (self.actor.observation_size, self.actor.action_size), (len(layout), len(task.actuators))
        if expected != actual:
            raise InputError(f"the policy has {expected} observed values and actuators, but this task has {actual}")
        options = {"frame_skip": self.processing.frame_skip, "normalize_actions": True, **engine_options}
        return BatchedEnv(task, self.transforms, engine, num_envs, **options)
