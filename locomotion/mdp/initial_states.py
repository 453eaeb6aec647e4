"""Varied initial states for training: the default pose with noise, and mid-stride poses from typical angles."""

import math
from dataclasses import dataclass

import numpy as np

from locomotion.compiler.maths import gather, where
from locomotion.errors import InputError
from locomotion.mdp.commands import INITIAL_STRIDE_SPEED
from locomotion.mdp.events import Event, FieldValues, Sampler
from locomotion.mdp.initial_actions import INITIAL_ACTION_SAMPLE
from locomotion.mdp.signals import Signals
from locomotion.model import Model
from locomotion.model.anatomy import Leg, require_legs
from locomotion.physics.equilibrium import compute_foot_height_m, equilibrate_fibers
from locomotion.physics.system import MultibodySystem

type States = dict[str, np.ndarray]
"""By field name, each of shape (states,)."""

_ANGLE_STD_RAD, _ANGULAR_SPEED_STD_RAD_PER_S, _SPEED_STD_M_PER_S = 0.01, 0.1, 0.03


@dataclass(frozen=True, eq=False)
class InitialStatePool(Event):
    """Start each episode from a random row of a pool of standing or of mid-stride states."""

    field_names: tuple[str, ...]
    pool: np.ndarray
    """Shape (2, states, fields): the standing states, then the mid-stride ones."""
    mid_stride_probability: float
    initial_action_probability: float
    """Multiplies the probability that an initial action sequence starts a standing episode."""

    @staticmethod
    def from_states(standing: States, mid_stride: States, *probabilities: float) -> "InitialStatePool":
        standing = standing | {INITIAL_STRIDE_SPEED: np.zeros(len(next(iter(standing.values()))))}
        pool = np.array([[states[name] for name in standing] for states in (standing, mid_stride or standing)])
        return InitialStatePool(tuple(standing), pool.transpose(0, 2, 1), *probabilities)

    def get_fields(self, model: Model) -> dict[str, float]:
        return {INITIAL_STRIDE_SPEED: 0.0}

    def reset(self, signals: Signals, sample: Sampler) -> FieldValues:
        is_mid_stride, row = sample() < self.mid_stride_probability, sample() * self.pool.shape[1]
        group = where(is_mid_stride, 1.0, 0.0)
        fields = {name: gather(self.pool, group, row, column) for column, name in enumerate(self.field_names)}
        scale = self.initial_action_probability
        action_sample = signals[INITIAL_ACTION_SAMPLE] / scale if scale else math.inf
        return fields | {INITIAL_ACTION_SAMPLE: where(is_mid_stride, math.inf, action_sample)}


def sample_noisy_states(model: Model, noise_scales: np.ndarray, rng: np.random.Generator) -> States:
    """Return the default pose with noise, once for each scale."""
    states = _add_noise(model, noise_scales, rng)
    if model.unsupported:  # only the fast engine's physics can equilibrate a new pose, so vary the speeds alone
        positions = {name: value for name, value in model.get_default_state().items() if name.endswith(".pos")}
        return states | {name: np.full(len(noise_scales), value) for name, value in positions.items()}
    return _place_on_ground(model, states, math.inf)


def sample_stride_states(model: Model, speeds_m_per_s: np.ndarray, rng: np.random.Generator) -> States:
    """Return a random phase of a stride along x, once for each speed."""
    if model.unsupported or "x" not in model.root_translations:
        raise InputError(
            "mid-stride starts require a model that the fast engine runs, with a pelvis that translates along x; "
            "set practice.stride_starts to 0"
        )
    count = len(speeds_m_per_s)
    states = _add_noise(model, np.full(count, 3.0), rng)
    states[f"{model.root_translations['x']}.vel"] += speeds_m_per_s
    scale = np.sqrt(speeds_m_per_s / 1.25)  # stride length and cadence contribute about equally to a change of speed
    phase_rad, phase_rad_per_s = rng.uniform(0, math.tau, count), math.tau / 1.1 * scale
    for leg, offset_rad in zip(require_legs(model).values(), (0, math.pi), strict=True):
        angles, next_angles = (
            _compute_leg_angles(leg, phase_rad + offset_rad + phase_rad_per_s * time_s, scale) for time_s in (0, 1e-3)
        )
        for coordinate in angles.keys() & model.free_coordinates:
            states[f"{coordinate}.pos"] += angles[coordinate] - model.coordinates[coordinate].default
            states[f"{coordinate}.vel"] += (next_angles[coordinate] - angles[coordinate]) / 1e-3
    for muscle in model.muscles:
        if muscle.has_activation_dynamics:
            states[f"{muscle.name}.raw_activation"] = rng.uniform(0.02, 0.3, count)
    return _place_on_ground(model, states, 0.0) | {INITIAL_STRIDE_SPEED: speeds_m_per_s}


def _compute_leg_angles(leg: Leg, phase_rad: np.ndarray, scale: np.ndarray) -> States:
    """From heel strike: the hip oscillates about 10 degrees of flexion, and the knee flexes to 60 in swing."""
    swing = np.exp(3 * (np.cos(phase_rad - 0.72 * math.tau) - 1))
    angles_deg = {"hip": 10 + 20 * scale * np.cos(phase_rad + 0.3), "knee": 8 + 52 * np.sqrt(scale) * swing}
    flexions = {joint: flexion for joint in angles_deg if (flexion := leg.get_flexion(joint))}
    return {coordinate: sign * np.radians(angles_deg[joint]) for joint, (coordinate, sign) in flexions.items()}


def _add_noise(model: Model, noise_scales: np.ndarray, rng: np.random.Generator) -> States:
    states = {name: np.full(len(noise_scales), value) for name, value in model.get_default_state().items()}
    for name in model.free_coordinates:
        is_rotational = model.coordinates[name].rotational
        speed_std = _ANGULAR_SPEED_STD_RAD_PER_S if is_rotational else _SPEED_STD_M_PER_S
        states[f"{name}.pos"] += rng.normal(0, noise_scales * _ANGLE_STD_RAD * is_rotational)
        states[f"{name}.vel"] += rng.normal(0, noise_scales * speed_std)
    return states


def _place_on_ground(model: Model, states: States, max_height_m: float) -> States:
    """Put the lowest foot at its default height, up to `max_height_m`, and the muscles at equilibrium."""
    system = MultibodySystem(model)
    states = system.satisfy_constraints(states)
    default_height_m = compute_foot_height_m(
        system, {name: np.array([x]) for name, x in model.get_default_state().items()}
    )
    if vertical := model.root_translations.get("y"):
        states[f"{vertical}.pos"] += np.minimum(default_height_m, max_height_m) - compute_foot_height_m(system, states)
    return states | equilibrate_fibers(system, states)
