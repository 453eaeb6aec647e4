"""The batched environment, on the engine's buffers. The torch and Gymnasium environments are adapters over it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from locomotion.compiler.backend import Backend, Program, Stage
from locomotion.compiler.random import COUNTER_LIMIT
from locomotion.engine import ACTIVE, STEP_S, make_engine
from locomotion.envs import fields
from locomotion.envs.fields import ACCUMULATORS, OBSERVATION_ROW, Output
from locomotion.envs.resets import GeneratorSampler, Seed, make_rng, parse_reset_mask, parse_reset_options
from locomotion.envs.step import StepFunctions, apply_schedules, get_initial_fields
from locomotion.errors import InputError, validate_integer
from locomotion.mdp.actions import ActuatorAction
from locomotion.mdp.events import Schedules
from locomotion.mdp.initial_actions import GaitSeed
from locomotion.mdp.observations.pipeline import HostPipeline, Pipeline
from locomotion.mdp.observations.preprocessing import MAX_FRAME_SKIP
from locomotion.mdp.observations.transform import Transform
from locomotion.mdp.signals import STEPS, TIME
from locomotion.mdp.task import Task
from locomotion.mdp.user_terms import raise_for_invalid_term
from locomotion.model.signals import Layout
from locomotion.model.state_dictionary import StateDictionaryBuilder

_SNAPSHOT_ATTRIBUTES = ("_schedules", "_is_seeded", "_host_pipeline", "_observations")


class BatchedEnv:
    """An environment whose episode has ended is reset by the next step, instead of being advanced."""

    def __init__(
        self,
        task: Task,
        transforms: Sequence[Transform],
        engine: str,
        num_envs: int,
        *,
        frame_skip: int = 1,
        normalize_actions: bool = False,
        initial_actions: GaitSeed | None = None,
        max_episode_steps: int | None = None,
        differentiable: bool = False,
        **engine_options: Any,
    ) -> None:
        validate_integer("frame_skip", frame_skip, 1, MAX_FRAME_SKIP)
        if max_episode_steps is not None:
            validate_integer("max_episode_steps", max_episode_steps, 1, COUNTER_LIMIT)
        self._options: dict[str, Any] = engine_options | {
            "frame_skip": frame_skip,
            "normalize_actions": normalize_actions,
            "initial_actions": initial_actions,
            "max_episode_steps": max_episode_steps,
            "differentiable": differentiable,
        }
        self.engine_name, self.frame_skip, self.differentiable = engine, frame_skip, differentiable
        self.pipeline = Pipeline(transforms, Layout(), task.layout)
        self.layout, (self._traced_pipeline, host_pipeline) = self.pipeline.layout, self.pipeline.split()
        if differentiable and engine != "fast":
            raise InputError(f"gradients require engine='fast', not {engine!r}")
        if differentiable and self.pipeline.trace_errors:
            raise InputError(f"{next(iter(self.pipeline.trace_errors.values()))}. Gradients need traceable features")
        self._host_pipeline = HostPipeline(host_pipeline) if host_pipeline.transforms else None
        self.action = ActuatorAction(task.model, task.actuators, normalize_actions, initial_actions)
        self.action.initial_sequences  # noqa: B018 - an invalid gait seed raises now

        extra_fields = get_initial_fields(task) | fields.PERSISTENT_FIELDS | task.parameter_ranges.bound_fields
        extra_fields |= self._traced_pipeline.state_fields | dict.fromkeys(self.action.field_names, 0.0)
        extra_fields |= task.constant_fields
        self.engine = make_engine(engine, task.model, num_envs, extra_fields, **engine_options)
        self.num_envs = self.engine.num_envs
        self.engine[fields.ENV_INDEX][:] = np.arange(self.num_envs)
        first_action_row = self.engine.field_indices[self.action.field_names[0]]
        self.action_rows = slice(first_action_row, first_action_row + len(task.actuators))
        self.actions = self.engine.buffer[self.action_rows]
        """Shape (actuators, num_envs). After a step with initial actions, it has the actions that were applied."""
        self.steps, self.done = self.engine[STEPS], self.engine[fields.DONE]
        self.remaining_resets = self.engine[fields.REMAINING_RESETS]
        """How many more episodes each environment starts by itself. At 0, it stays as it ended."""
        self.step_callbacks: list[Callable[[], None]] = []
        """Called after a reset and after each 10 ms frame."""

        self._schedules: Schedules = {}
        self._is_seeded = np.zeros(self.num_envs, bool)
        self._observations: np.ndarray | None = None
        self._signals: dict[tuple[str, ...], np.ndarray] = {}
        self.set_task(task)

    @property
    def time_s(self) -> np.ndarray:
        return self.steps.astype(float) * STEP_S

    @property
    def scores(self) -> np.ndarray:
        """The sum of the task's objective over each episode so far."""
        return self.engine[fields.SCORE].astype(float) - self.engine[fields.SCORE_ERROR]

    @property
    def failed(self) -> np.ndarray:
        """True where the integration has failed, which terminates the episode."""
        return self.engine[fields.FAILED] > 0

    @property
    def failures(self) -> int:
        """The number of episodes that have ended with a failed integration."""
        return int(self.engine[fields.FAILURE_COUNT].sum(dtype=float))

    @property
    def observations(self) -> np.ndarray:
        """Shape (num_envs, values), in float32. Each step makes a new array."""
        if self._observations is None:
            raise InputError("call reset() first")
        return self._observations

    @property
    def user_term_labels(self) -> list[str]:
        return self._functions.user_term_labels

    @property
    def is_skipping(self) -> bool:
        """Whether the caller is within `skip_frames`."""
        return bool(self.engine[fields.IS_SKIPPING][0])

    def set_task(self, task: Task) -> None:
        """Continue with other rewards and events, on the same model and fields."""
        self.task = task
        self._functions = StepFunctions(
            task, self.action, self._traced_pipeline, self.engine.compute_signals, self._options["max_episode_steps"]
        )
        self._initial_rows = np.array([self.engine.field_indices[name] for name in self._functions.initial_fields])
        self._initial_values = np.array(list(self._functions.initial_fields.values()))[:, None]
        self._stages: dict[str, Stage] = {}
        self._programs: dict[Any, Program] = {}
        self._step_programs: dict[Backend, Program] = {}

    def reset(self, seeds: Sequence[Seed], options: Mapping[str, Any] | None = None) -> None:
        """Start new episodes. With a seed of None, an environment continues its random stream."""
        self.begin_episodes(seeds, options or {})
        self.recompute_observations()
        self._run_step_callbacks()

    def begin_episodes(self, seeds: Sequence[Seed], options: Mapping[str, Any]) -> np.ndarray:
        """Set the initial fields, without observing them. Return the mask of the environments that were reset."""
        engine, mask = self.engine, parse_reset_mask(options.get("reset_mask"), self.num_envs)
        if not (mask.all() or self._is_seeded.all()):
            raise InputError("reset every environment once before using reset_mask")
        schedules = parse_reset_options(self.task, options, self.num_envs)
        is_reseeded = mask & (~self._is_seeded | [seed is not None for seed in seeds])
        if (env_ids := is_reseeded.nonzero()[0]).size:
            self._reseed(env_ids, [make_rng(seeds[index]) for index in env_ids.tolist()])
        if (is_continuing := mask & ~is_reseeded).any():
            engine[fields.IS_RESETTING][:] = is_continuing
            program = self._get_program("reset", lambda: [self._get_stage("reset", fields.IS_RESETTING)])
            program.run(engine.padded_buffer, self.allocate_tape(program))
        for name, values in schedules.items():
            engine[name][mask] = values[mask, 0]
            if values.shape[1] > 1:
                self._schedules[name] = np.where(mask[:, None], values, self._schedules.get(name, 0.0))
                engine[fields.IS_SCHEDULED][mask] = 1
                self._stages.pop("schedule", None)
                self._step_programs = {}
        return mask

    def recompute_observations(self) -> None:
        """Observe again, after a change to the engine's buffer."""
        program = self.prepare_observation()
        self.read_outputs(program.run(self.engine.padded_buffer, self.allocate_tape(program)))

    def prepare_observation(self) -> Program:
        """Return the program that only observes the current state."""
        self.engine.active[:] = self.engine[ACCUMULATORS[Output.INVALID_TERM]][:] = 0
        return self.get_observation_program(self.engine.backend)

    def get_observation_program(self, backend: Backend) -> Program:
        return self._get_program(("observe", backend), lambda: [self._get_stage("finish")], backend)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """`actions` has shape (num_envs, actuators). Return a new array of shape (`Output`, num_envs)."""
        if self.step_callbacks:
            return self._step_with_callbacks(actions)
        return self.read_outputs(self.prepare_step(actions).run(self.engine.padded_buffer))

    def prepare_step(self, actions: np.ndarray) -> Program:
        """Store the actions, and return the program of a whole step."""
        program = self.get_step_program(self.engine.backend)
        self.actions[:] = actions.T
        return program

    def get_step_program(self, backend: Backend) -> Program:
        if (program := self._step_programs.get(backend)) is None:
            if not self._is_seeded.all():
                raise InputError("call reset() first")
            stages = [stage for index in range(self.frame_skip) for stage in self._list_frame_stages(index)]
            program = self._step_programs[backend] = backend.link(stages)
        return program

    def allocate_tape(self, program: Program) -> np.ndarray | None:
        return self.engine.backend.allocate(program.tape_row_count) if self.differentiable else None

    def read_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Take the observations from a program's outputs, and return the other rows."""
        self._signals = {}
        outputs = outputs[:, : self.num_envs]
        if labels := self.user_term_labels:
            raise_for_invalid_term(outputs[Output.INVALID_TERM], labels)
        observations = outputs[OBSERVATION_ROW:]
        if self._host_pipeline:
            observations = self.run_on_host(self._host_pipeline, observations)
        self._observations = observations.T.astype(np.float32, copy=False)
        return outputs[:OBSERVATION_ROW]

    def run_on_host(self, pipeline: HostPipeline, source: np.ndarray) -> np.ndarray:
        """Transform an array of shape (values, num_envs). A failed environment gets zeros."""
        failed = self.failed
        values = np.array(np.broadcast_arrays(*pipeline(source, SignalView(self), ~failed)), np.float32)
        values[:, failed] = 0
        return values

    @contextmanager
    def skip_frames(self) -> Iterator[None]:
        """For a wrapper's later frames, in which an environment that has just ended or just been reset waits."""
        is_skipping = self.engine[fields.IS_SKIPPING]
        previous, is_skipping[:] = is_skipping[0], 1
        try:
            yield
        finally:
            is_skipping[:] = previous

    def validate_actions(self, actions: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return the actions as an array of this shape, whose last axis is that of the actuators."""
        try:
            array = np.asarray(actions)
            if array.dtype.kind != "f":
                array = array.astype(float)
        except (TypeError, ValueError):
            raise InputError(f"an action must be numbers of shape {shape}, one for each actuator") from None
        if array.shape != shape:
            raise InputError(f"an action must have shape {shape}, one for each actuator, not {array.shape}")
        if np.isnan(array.min()):
            index = np.argwhere(np.isnan(array))[0, -1]
            name, (low, high) = self.task.actuators[index].name, self.action.bounds[:, index]
            raise InputError(f"the action has NaN for the actuator {name}; give {low:g} to {high:g}")
        return array

    def read_signals(self, names: tuple[str, ...] | None = None) -> np.ndarray:
        """Return shape (names, num_envs): by default, the task's whole layout.

        A name is a signal's or a reward term's. Each tuple of names is compiled.
        """
        key = ("all",) if names is None else names
        if key not in self._signals:
            if not self._is_seeded.all():
                raise InputError("call reset() first")
            function = functools.partial(self._functions.list_signals, names or tuple(self.task.layout.names))
            program = self._get_program(key, lambda: [self.engine.make_stage(function)])
            self._signals[key] = program.run(self.engine.padded_buffer)[:, : self.num_envs]
        return self._signals[key]

    def get_state_desc(self, env_index: int) -> dict[str, Any]:
        return self._build_state_desc(self.read_signals()[:, env_index])

    @cached_property
    def signal_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.task.layout.names)}

    @cached_property
    def _build_state_desc(self) -> StateDictionaryBuilder:
        return StateDictionaryBuilder(self.task.model, self.task.layout)

    def _reseed(self, env_ids: np.ndarray, generators: Sequence[np.random.Generator]) -> None:
        """Sample the first episodes from NumPy's generators in float64, and derive the keys of the later ones."""
        engine, sample = self.engine, GeneratorSampler(generators)
        selection = slice(None) if len(env_ids) == self.num_envs else env_ids  # a slice is faster
        columns = engine.buffer[:, selection].astype(float)
        columns[self._initial_rows] = self._initial_values
        # Floats are several times faster than arrays of one element.
        values = columns[:, 0].tolist() if len(env_ids) == 1 else columns
        updates = self._functions.run_reset_events(dict(zip(engine.field_indices, values, strict=True)), sample)
        updates |= {fields.EPISODE_INDEX: 0.0, **{name: sample() * COUNTER_LIMIT // 1 for name in fields.RANDOM_KEYS}}
        for name, value in updates.items():
            columns[engine.field_indices[name]] = value
        engine.buffer[:, selection], self._is_seeded[selection] = columns, True

    def _step_with_callbacks(self, actions: np.ndarray) -> np.ndarray:
        self.prepare_step(actions)
        for index in range(self.frame_skip):
            self._signals = {}
            outputs = self.engine.backend.link(self._list_frame_stages(index)).run(self.engine.padded_buffer)
            if index == self.frame_skip - 1:
                outputs = self.read_outputs(outputs)
            self._run_step_callbacks()
        return outputs

    def _run_step_callbacks(self) -> None:
        for callback in self.step_callbacks:
            callback()

    def _list_frame_stages(self, index: int) -> list[Stage]:
        engine, is_first = self.engine, index == 0
        stages = [self._get_stage("begin"), self._get_stage("reset", fields.IS_RESETTING)] if is_first else []
        stages.append(self._get_stage("prepare", ACTIVE))
        if self._schedules:
            stages.append(self._get_stage("schedule", fields.IS_SCHEDULED))
        if is_first and self.task.has_stiff_initial_state:
            stages += engine.make_integration_stages(fields.IS_STIFF, stiff=True, differentiable=self.differentiable)
        stages += engine.make_integration_stages(
            fields.IS_REGULAR if is_first else ACTIVE, differentiable=self.differentiable
        )
        return [*stages, self._get_stage("finish" if index == self.frame_skip - 1 else "score")]

    def _get_stage(self, name: str, mask: str | None = None) -> Stage:
        if name not in self._stages:
            is_schedule = name == "schedule"
            function = (
                functools.partial(apply_schedules, self._schedules) if is_schedule else getattr(self._functions, name)
            )
            self._stages[name] = self.engine.make_stage(function, mask, differentiable=self.differentiable)
        return self._stages[name]

    def _get_program(
        self, key: Any, list_stages: Callable[[], Sequence[Stage]], backend: Backend | None = None
    ) -> Program:
        if key not in self._programs:
            self._programs[key] = (backend or self.engine.backend).link(list_stages())
        return self._programs[key]

    def __getstate__(self) -> dict[str, Any]:
        """Return a snapshot. Compiled code and OpenSim's objects are rebuilt where it is loaded."""
        arguments = (self.task, self.pipeline.transforms, self.engine_name, self.num_envs)
        attributes = {name: getattr(self, name) for name in _SNAPSHOT_ATTRIBUTES}
        return {"arguments": arguments, "options": self._options, "buffer": self.engine.buffer, "rest": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        BatchedEnv.__init__(self, *state["arguments"], **state["options"])
        self.engine.buffer[:] = state["buffer"]
        vars(self).update(state["rest"])


class SignalView(Mapping[str, np.ndarray]):
    """The current signals of a batch by name, each of shape (num_envs,).

    A failed environment has the signals of the default state, so that users' code never receives its NaN.
    """

    def __init__(self, batch: BatchedEnv) -> None:
        self._batch = batch

    def __getitem__(self, name: str) -> np.ndarray:
        if name in (STEPS, TIME):
            return self._batch.steps.copy() if name == STEPS else self._batch.time_s
        return self._values[self._batch.signal_rows[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch.signal_rows)

    def __len__(self) -> int:
        return len(self._batch.signal_rows)

    @cached_property
    def _values(self) -> np.ndarray:
        batch, failed = self._batch, self._batch.failed
        if not failed.any():
            return batch.read_signals()
        state = batch.engine.state
        failed_state, batch._signals = state[:, failed], {}
        state[:, failed] = np.array(list(batch.task.model.get_default_state().values()))[:, None]
        values = batch.read_signals()
        state[:, failed], batch._signals = failed_state, {}
        return values
