"""The step of an environment, as pure functions of its fields. The engine compiles them into one program."""

import functools
import itertools
import operator
from dataclasses import dataclass
from functools import cached_property

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import gather, logical_not, maximum, where
from locomotion.compiler.random import COUNTER_LIMIT, hash_to_uniform
from locomotion.compiler.tracing import Fields, Updates
from locomotion.engine import ACTIVE
from locomotion.envs import fields as names
from locomotion.envs.fields import ACCUMULATORS, OBSERVATION_ROW, Output
from locomotion.mdp.actions import ActuatorAction
from locomotion.mdp.events import FieldValues, Sampler, Schedules
from locomotion.mdp.initial_actions import INITIAL_ACTION_SAMPLE
from locomotion.mdp.observations.pipeline import Pipeline
from locomotion.mdp.rewards import compute_cost_scale, compute_reward, compute_term
from locomotion.mdp.signals import STEPS, SignalFunction, Signals
from locomotion.mdp.task import MAX_STEPS, MIN_REWARD, Task
from locomotion.mdp.user_terms import find_invalid_term

_MAX_JOINT_SPEED_RAD_PER_S, _MAX_MAGNITUDE = 1000.0, 1e30


def get_initial_fields(task: Task) -> dict[str, float]:
    """Return the fields that a reset restores, with their values before any event."""
    excitations = {f"{actuator.name}.excitation": 0.0 for actuator in task.model.actuators}
    return (
        task.model.get_default_state()
        | excitations
        | task.model.parameter_defaults
        | names.EPISODE_FIELDS
        | task.fields
    )


@dataclass(frozen=True, eq=False)
class StepFunctions:
    """A step is `begin`, `reset`, and for each frame `prepare`, the engine's integration, and `score` or `finish`."""

    task: Task
    action: ActuatorAction
    pipeline: Pipeline
    compute_physics: SignalFunction
    max_episode_steps: int | None

    @cached_property
    def user_term_labels(self) -> list[str]:
        return [*(term.label for term in self.task.user_terms), *self.pipeline.feature_labels]

    @cached_property
    def initial_fields(self) -> dict[str, float]:
        return get_initial_fields(self.task)

    def begin(self, fields: Fields) -> Updates:
        """Apply the action, and select the environments to reset and those to advance."""
        is_done, is_skipping = fields[names.DONE] > 0, fields[names.IS_SKIPPING] > 0
        is_resetting = is_done & logical_not(is_skipping) & (fields[names.REMAINING_RESETS] > 0)
        is_active = logical_not(is_done | (is_skipping & (fields[STEPS] == 0)))
        is_stiff = is_active & (fields[STEPS] == 0) & self.task.has_stiff_initial_state
        return {
            **{name: where(is_active, value, fields[name]) for name, value in self.action.apply(fields).items()},
            **dict.fromkeys(ACCUMULATORS.values(), 0.0),
            **self.task.constant_fields,
            ACTIVE: is_active,
            names.IS_RESETTING: is_resetting,
            names.REMAINING_RESETS: fields[names.REMAINING_RESETS] - is_resetting,
            names.IS_STIFF: is_stiff,
            names.IS_REGULAR: is_active & logical_not(is_stiff),
        }

    def reset(self, fields: Fields) -> Updates:
        """Start the next episode of the environment's own random stream."""
        episode_index = where(fields[names.EPISODE_INDEX] < COUNTER_LIMIT - 1, fields[names.EPISODE_INDEX] + 1, 0.0)
        sampler = _make_sampler(fields, episode_index, 0.0)
        updates = self.run_reset_events({**fields, **self.initial_fields}, sampler)
        return self.initial_fields | updates | {names.EPISODE_INDEX: episode_index}

    def run_reset_events(self, fields: FieldValues, sample: Sampler) -> FieldValues:
        """Return the fields that the events set. `fields` starts with `initial_fields`, and is updated in place."""
        updates: FieldValues = {INITIAL_ACTION_SAMPLE: sample()}
        for event in self.task.all_events:
            fields |= updates
            updates |= event.reset(self._make_signals(fields), sample)
        return updates

    def prepare(self, fields: Fields) -> Updates:
        """Run the device controllers and the step events, just before a frame is integrated."""
        signals = self._make_signals(fields)
        updates: FieldValues = {}
        for controller in self.task.controllers.values():
            updates |= controller.compute_control(signals)
        updates |= {name: x for name, x in signals.state_updates.items() if name in self._controller_fields}
        updates[ACCUMULATORS[Output.INVALID_TERM]] = self._record_invalid_term(fields, signals, True)
        sampler = _make_sampler(fields, fields[names.EPISODE_INDEX], fields[STEPS] + 1)
        for event in self.task.all_events:
            updates |= event.step(self._make_signals({**fields, **updates}), sampler)
        return updates | {STEPS: fields[STEPS] + 1}

    def score(self, fields: Fields) -> Updates:
        """Compute the rewards and terminations of a frame."""
        return self._score_frame(fields, self._make_signals(fields), 0.0)[0]

    def finish(self, fields: Fields) -> Updates:
        """Score the last frame, compute the observation, and write the outputs."""
        signals = self._make_signals(fields)
        observation, pipeline_state = self.pipeline([], signals, fields, signals.user_results)
        # With users' terms, a value that is not finite is an error in the term, and not a failure of the physics.
        updates, is_finite = self._score_frame(fields, signals, 0.0 if signals.user_results else sum(observation))
        outputs = {int(output): updates[name] for output, name in ACCUMULATORS.items()}
        outputs |= {row: where(is_finite, value, 0.0) for row, value in enumerate(observation, OBSERVATION_ROW)}
        return {**updates, **pipeline_state, **outputs}

    def list_signals(self, signal_names: tuple[str, ...], fields: Fields) -> Updates:
        signals = self._make_signals(fields)
        return {index: compute_term(name, signals) for index, name in enumerate(signal_names)}

    @cached_property
    def _controller_fields(self) -> set[str]:
        return {name for controller in self.task.controllers.values() for name in controller.state_fields}

    def _make_signals(self, fields: Fields) -> Signals:
        return Signals(self.task, fields, self.compute_physics)

    def _score_frame(self, fields: Fields, signals: Signals, checksum: Scalar) -> tuple[FieldValues, Scalar]:
        """Return the updates, and whether the state and `checksum` are finite."""
        task, model, is_active = self.task, self.task.model, fields[ACTIVE] > 0
        score = reward = compute_reward(task.rewards, signals)
        if task.training_rewards is not None:
            weights = {name: fields[key] for name, key in zip(task.training_rewards, task.weight_fields, strict=True)}
            reward = maximum(compute_reward(weights, signals, compute_cost_scale(signals)), fields[MIN_REWARD])
        conditions = [term.is_terminated(signals) for term in task.terminations]
        for feature in task.features:
            if feature.state:  # its state advances in every frame, also if only a controller reads it
                signals[feature.names[0]]

        checksum = sum((fields[name] for name in model.get_default_state()), checksum)
        checksum = checksum if signals.user_results else checksum + reward + score
        joints = [name for name in model.free_coordinates if name not in model.root_coordinates]
        bounded = (abs(fields[f"{name}.vel"]) < _MAX_JOINT_SPEED_RAD_PER_S for name in joints)
        is_finite = functools.reduce(operator.and_, bounded, abs(checksum) < _MAX_MAGNITUDE)  # false for NaN too
        has_failed = logical_not(is_finite)

        terminated = is_active & functools.reduce(operator.or_, conditions, has_failed)
        finished = (command.is_finished(signals) for command in task.commands)
        is_at_limit = functools.reduce(operator.or_, finished, fields[STEPS] >= fields[MAX_STEPS])
        truncated = is_active & logical_not(terminated) & is_at_limit
        if self.max_episode_steps:  # as Gymnasium's TimeLimit, which also truncates a terminal step
            truncated = truncated | (is_active & (fields[STEPS] >= self.max_episode_steps))
        is_done = terminated | truncated
        reward, score = (where(is_active & is_finite, value, 0.0) for value in (reward, score))
        increments = {Output.REWARD: reward, Output.SCORE: score, Output.FRAME_COUNT: is_active}
        increments |= {Output.TERMINATED: terminated, Output.TRUNCATED: truncated}
        # Kahan summation: plain float32 would lose hundredths of a score of 10,000.
        corrected = score - fields[names.SCORE_ERROR]
        total = fields[names.SCORE] + corrected
        return {
            **{name: where(is_active, value, fields[name]) for name, value in signals.state_updates.items()},
            **{ACCUMULATORS[output]: fields[ACCUMULATORS[output]] + x for output, x in increments.items()},
            ACCUMULATORS[Output.INVALID_TERM]: self._record_invalid_term(fields, signals, is_finite),
            names.SCORE: total,
            names.SCORE_ERROR: (total - fields[names.SCORE]) - corrected,
            names.DONE: where(is_done, 1.0, fields[names.DONE]),
            names.FAILED: has_failed,
            names.FAILURE_COUNT: fields[names.FAILURE_COUNT] + (is_active & has_failed),
            ACTIVE: is_active & logical_not(is_done),
        }, is_finite

    def _record_invalid_term(self, fields: Fields, signals: Signals, is_finite: Scalar) -> Scalar:
        code = where(is_finite, find_invalid_term(signals.user_results, self.user_term_labels), 0.0)
        recorded = fields[ACCUMULATORS[Output.INVALID_TERM]]
        return where(recorded > 0, recorded, code) if signals.user_results else recorded


def apply_schedules(schedules: Schedules, fields: Fields) -> Updates:
    """Set the fields that an option of `reset` gives for each step."""
    return {name: gather(values, fields[names.ENV_INDEX], fields[STEPS]) for name, values in schedules.items()}


def _make_sampler(fields: Fields, episode_index: Scalar, step: Scalar) -> Sampler:
    counters, sample_indices = (*(fields[name] for name in names.RANDOM_KEYS), episode_index, step), itertools.count()
    return lambda: hash_to_uniform(*counters, next(sample_indices))
