"""Observation transforms, frame skip, gait seeds and mirroring. Each wraps a single or a vector environment."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiBinary
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.gymnasium_env import Info, LocomotionEnv, LocomotionVectorEnv, make_observation_space
from locomotion.envs.transformer import ObservationTransformer
from locomotion.errors import InputError, validate_integer
from locomotion.mdp.features import Feature, TermLike
from locomotion.mdp.initial_actions import INITIAL_ACTION_SAMPLE, GaitSeed
from locomotion.mdp.observations.differencing import VelocityDifferencing
from locomotion.mdp.observations.frames import CenterOfMassFrame
from locomotion.mdp.observations.mirror import make_mirror_permutations
from locomotion.mdp.observations.selection import Passthrough, Standardize
from locomotion.mdp.observations.transform import Transform
from locomotion.model.signals import Layout

type SingleEnv = gymnasium.Env[Any, Any]
type AnyVectorEnv = VectorEnv[Any, Any, Any]
type StepResult = tuple[np.ndarray, Any, Any, Any, Info]
_MAX_FRAME_SKIP = 1_000_000


def layout_of(env: Any) -> Layout:
    """Return the name, unit and frame of each value of an environment's observation."""
    if not hasattr(env, "unwrapped"):  # a tensor environment
        return env.layout
    if not isinstance(env.unwrapped, LocomotionEnv | LocomotionVectorEnv):
        raise InputError("these wrappers need one of locomotion's environments, or its native vector form")
    layout = next(inner.layout for inner in _iterate_layers(env) if "layout" in vars(inner))
    if (env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space).shape != (len(layout),):
        raise InputError("another wrapper has reshaped the observation, so its values have no names; put it outside")
    return layout


def find_host_features(env: Any) -> dict[str, str]:
    """Return the features of the observation that run on the host, each with the reason that it cannot be traced."""
    layers = list(_iterate_layers(env))
    adapters = [layer._adapter for layer in layers if isinstance(layer, _WrapperMixin)]
    pipelines = [adapter.transformer.pipeline for adapter in adapters if isinstance(adapter, _ObservationAdapter)]
    return {name: error for x in (*pipelines, layers[-1].batch.pipeline) for name, error in x.trace_errors.items()}


def apply_transforms[E: (SingleEnv, AnyVectorEnv)](env: E, *transforms: Transform) -> E:
    """Apply any observation transforms. A wrapper of this kind directly inside is merged, to compile one kernel."""
    inner: Any = env._adapter if isinstance(env, _WrapperMixin) else None
    if isinstance(inner, _ObservationAdapter):
        return _wrap(inner.env, _ObservationAdapter, (*inner.transformer.pipeline.transforms, *transforms))
    return _wrap(env, _ObservationAdapter, transforms)


def velocity_differencing[E: (SingleEnv, AnyVectorEnv)](env: E, names: Sequence[str] | None = None) -> E:
    """Append the rates of these values: by default, of the bodies' positions and the obstacle."""
    return apply_transforms(env, VelocityDifferencing.parse({"names": names}, "velocity_differencing"))


def centre_of_mass_frame[E: (SingleEnv, AnyVectorEnv)](env: E) -> E:
    """Express positions and velocities relative to the center of mass, along the pelvis's heading."""
    return apply_transforms(env, CenterOfMassFrame())


def passthrough[E: (SingleEnv, AnyVectorEnv)](env: E, names: Sequence[str] | None = None) -> E:
    """Restore these signals: by default, the strengths and the obstacle."""
    return apply_transforms(env, Passthrough.parse({"names": names}, "passthrough"))


def standardise[E: (SingleEnv, AnyVectorEnv)](env: E) -> E:
    """Scale each observation by its own mean and standard deviation."""
    return apply_transforms(env, Standardize())


def add_features[E: (SingleEnv, AnyVectorEnv)](env: E, *functions: TermLike) -> E:
    """Append users' features to the observation."""
    return apply_transforms(env, *map(Feature.from_function, functions))


def frame_skip[E: (SingleEnv, AnyVectorEnv)](env: E, steps: int) -> E:
    """Hold each action for several steps, or until the episode ends, and sum the rewards."""
    validate_integer("the frame skip's steps", steps, 1, _MAX_FRAME_SKIP)
    return _wrap(env, _FrameSkipAdapter, steps)


def gait_seed[E: (SingleEnv, AnyVectorEnv)](env: E, seed: GaitSeed | None = None) -> E:
    """Start each episode with a fixed action sequence, on a random side. `info["action"]` has the applied action."""
    return _wrap(env, _InitialActionAdapter, seed or GaitSeed())


def mirror[E: (SingleEnv, AnyVectorEnv)](env: E) -> E:
    """Return observations of the mirror image, and take actions for that image."""
    return _wrap(env, _MirrorAdapter)


def on_off[E: (SingleEnv, AnyVectorEnv)](env: E) -> E:
    """Declare a `MultiBinary` action space, so that a learner turns each muscle off or fully on."""
    return _wrap(env, _BinaryActionAdapter)


def _iterate_layers(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outermost, and then the environment."""
    yield env
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield (env := env.env)


class _Adapter:
    """The logic of a wrapper, shared by its single and vector forms. Only vector arrays have the environments' axis."""

    supports_same_step_autoreset = False

    def __init__(self, env: Any) -> None:
        self.env, self.layout, self.is_vector = env, layout_of(env), isinstance(env, VectorEnv)
        self.batch: BatchedEnv = env.unwrapped.batch
        self.action_space = env.single_action_space if self.is_vector else env.action_space
        if env.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP and not self.supports_same_step_autoreset:
            raise InputError(
                "this wrapper needs autoreset_mode NEXT_STEP or DISABLED. With SAME_STEP, pass the options "
                "frame_skip, transforms and features to make_vec instead"
            )

    def transform_observation(self, observation: np.ndarray) -> np.ndarray:
        return observation

    def step(self, action: np.ndarray) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.transform_observation(observation), reward, terminated, truncated, info


class _ObservationAdapter(_Adapter):
    def __init__(self, env: Any, transforms: Sequence[Transform]) -> None:
        super().__init__(env)
        self.transformer = ObservationTransformer(self.batch, transforms, self.layout)
        self.layout = self.transformer.pipeline.layout

    def transform_observation(self, observation: np.ndarray) -> np.ndarray:
        return self.transformer(observation) if self.is_vector else self.transformer(observation[None])[0].copy()


class _FrameSkipAdapter(_Adapter):
    def __init__(self, env: Any, frame_count: int) -> None:
        super().__init__(env)
        self._frame_count = frame_count
        self._statistics = [layer for layer in _iterate_layers(env) if isinstance(layer, RecordEpisodeStatistics)]

    def step(self, action: np.ndarray) -> StepResult:
        observation, total_reward, terminated, truncated, info = self.env.step(action)
        with self.batch.skip_frames():
            for _ in range(self._frame_count - 1):
                if np.all((self.batch.done > 0) | terminated | truncated):  # an inner wrapper can also end an episode
                    break
                observation, reward, frame_terminated, frame_truncated, frame_info = self.env.step(action)
                total_reward, info = total_reward + reward, _merge_infos(info, frame_info)
                terminated, truncated = terminated | frame_terminated, truncated | frame_truncated
        for statistics in self._statistics:  # it counts calls, in which these environments only waited
            statistics.episode_lengths[self.batch.steps == 0] = 0
        return observation, total_reward, terminated, truncated, info


class _InitialActionAdapter(_Adapter):
    supports_same_step_autoreset = True

    def __init__(self, env: Any, seed: GaitSeed) -> None:
        super().__init__(env)
        task, self._seed, self._bounds = self.batch.task, seed, self.batch.action.bounds
        self._sequences = seed.build_sequences(task.model, [actuator.name for actuator in task.actuators])
        if isinstance(self.action_space, Box):  # an inner wrapper may have rescaled the actions
            bounds = np.array([self.action_space.low, self.action_space.high])
            is_rescaled = np.isfinite(bounds + self._bounds).all(axis=0) & (bounds != self._bounds).any(axis=0)
            (low, high), (new_low, new_high) = self._bounds[:, is_rescaled], bounds[:, is_rescaled]
            fractions = (self._sequences[..., is_rescaled] - low) / (high - low)
            self._sequences[..., is_rescaled] = new_low + fractions * (new_high - new_low)
            self._bounds = np.where(is_rescaled, bounds, self._bounds)

    def step(self, action: np.ndarray) -> StepResult:
        batch, shape = self.batch, self.env.action_space.shape
        applied = np.atleast_2d(batch.validate_actions(action, shape)).clip(*self._bounds)
        is_overridden, sides = self._seed.select_sequence(batch.engine[INITIAL_ACTION_SAMPLE], batch.steps)
        applied[is_overridden] = self._sequences[
            sides[is_overridden].astype(int), batch.steps[is_overridden].astype(int)
        ]
        *result, info = self.env.step(applied.reshape(shape))
        info = info | {"action": applied.reshape(shape)}
        return cast(
            StepResult, (*result, info | {"_action": np.ones(batch.num_envs, bool)} if self.is_vector else info)
        )


class _BinaryActionAdapter(_Adapter):
    supports_same_step_autoreset = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.action_space = MultiBinary(len(self.batch.actions))


class _MirrorAdapter(_Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._mirror_observation, self._mirror_action = make_mirror_permutations(self.batch.task, self.layout)
        if isinstance(space := self.action_space, Box):  # an inner wrapper may have moved the center of a motor's range
            is_bounded = (self._mirror_action.signs < 0) & np.isfinite(space.low)
            offsets = np.where(is_bounded, space.low, 0) + np.where(is_bounded, space.high, 0)
            self._mirror_action = replace(self._mirror_action, offsets=offsets)

    def transform_observation(self, observation: np.ndarray) -> np.ndarray:
        return self._mirror_observation(observation)

    def step(self, action: np.ndarray) -> StepResult:
        *result, info = super().step(
            self._mirror_action(self.batch.validate_actions(action, self.env.action_space.shape))
        )
        if "action" in info:
            info = info | {"action": self._mirror_action(info["action"])}
        return cast(StepResult, (*result, info))


def _merge_infos(earlier: Info, later: Info, mask: np.ndarray | None = None) -> Info:
    """Combine two frames' infos. A vector's `_key` marks the environments for which `key` has a value."""
    merged = earlier | later
    for key in earlier.keys() & later.keys():
        key_mask = later.get(f"_{key}", mask)
        if isinstance(later[key], dict):
            merged[key] = _merge_infos(earlier[key], later[key], key_mask)
        elif key.startswith("_") and key[1:] in later:
            merged[key] = earlier[key] | later[key]
        elif key_mask is not None:
            merged[key] = np.where(key_mask, np.transpose(later[key]), np.transpose(earlier[key])).T
    return merged


class _WrapperMixin:
    env: Any
    _adapter: _Adapter

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._adapter.transform_observation(observation), info

    def step(self, action: np.ndarray) -> StepResult:
        return self._adapter.step(action)


class _SingleWrapper(_WrapperMixin, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    def __init__(self, env: SingleEnv, adapter_type: type[_Adapter], arguments: tuple[Any, ...]) -> None:
        RecordConstructorArgs.__init__(self, adapter_type=adapter_type, arguments=arguments)  # for `env.spec`
        gymnasium.Wrapper.__init__(self, env)
        self._adapter = adapter_type(env, *arguments)
        self.layout = self._adapter.layout
        self.observation_space, self.action_space = make_observation_space(self.layout), self._adapter.action_space


class _VectorWrapper(_WrapperMixin, VectorWrapper):
    def __init__(self, env: AnyVectorEnv, adapter_type: type[_Adapter], arguments: tuple[Any, ...]) -> None:
        super().__init__(env)
        self._adapter = adapter_type(env, *arguments)
        self.layout = self._adapter.layout
        self.single_observation_space = make_observation_space(self.layout)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.single_action_space = self._adapter.action_space
        self.action_space = batch_space(self.single_action_space, env.num_envs)


def _wrap[E: (SingleEnv, AnyVectorEnv)](env: E, adapter_type: type[_Adapter], *arguments: Any) -> E:
    if isinstance(env, VectorEnv):
        return _VectorWrapper(env, adapter_type, arguments)
    return _SingleWrapper(env, adapter_type, arguments)
