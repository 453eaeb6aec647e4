"""The built-in reward terms. To add one, write a function here with the `reward_term` decorator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import clip, exp, maximum, minimum, sqrt, where
from locomotion.mdp import reference_gait
from locomotion.mdp.actions import get_action_ranges
from locomotion.mdp.controllers import compute_leg_load_bw
from locomotion.mdp.motion_command import PROGRESS, list_tracked_coordinates
from locomotion.mdp.reference_gait import RAMP_END_S, RAMP_START_S, TOE_OFF_PHASE
from locomotion.mdp.signals import TIME, Signals
from locomotion.mdp.terminations import get_standing_height_m
from locomotion.mdp.walk_command import MEAN_ERROR, RAMP
from locomotion.model.anatomy import LEG_JOINTS, compute_upper_body_masses_kg, find_ankle_springs, require_legs
from locomotion.model.description import Sphere
from locomotion.model.legs import find_toe, get_heel_position_m
from locomotion.physics.loads import compute_rotation, read_vector
from locomotion.physics.orientation import compute_body_axis, compute_heading
from locomotion.physics.physiology import JOINT_LOAD, METABOLIC_POWER
from locomotion.physics.spatial import Vector

type RewardFunction = Callable[[Signals], Scalar]
PREVIOUS_X = "pelvis.previous_x"
STEP_LENGTH_FIELDS = ("gait.step_length_r", "gait.step_length_l")
_TARGET, _UMBERGER = "target.vel.x", f"{METABOLIC_POWER}.umberger"
_MID_SWING_PHASES = (0.66, 0.96)
_SLIP_HEIGHT_M = 0.004  # the scale of the logistic weight
_POSTURE_SPEED_SCALE_M_PER_S = 0.6
_PHASE_BLEND = 0.04  # the fraction of a stride over which stance changes to swing


@dataclass(frozen=True)
class RewardTerm:
    function: RewardFunction
    is_bonus: bool
    """Whether a training reward adds it. Otherwise it is a penalty."""
    is_gait_term: bool
    """Whether it ramps up after gait initiation."""
    required_name: str | None
    """A signal or field that it reads, and that only some tasks have."""
    is_cost: bool
    """Whether it is a penalty that grows with the speed, and so takes the factor of `compute_cost_scale`."""
    state_fields: tuple[str, ...]
    """The fields that it updates at each step. They are 0 at a reset."""


REWARD_TERMS: dict[str, RewardTerm] = {}


def reward_term(
    name: str,
    *,
    is_bonus: bool = False,
    is_gait_term: bool = False,
    requires: str | None = None,
    is_cost: bool = True,
    state_fields: tuple[str, ...] = (),
) -> Callable[[RewardFunction], RewardFunction]:
    def register(function: RewardFunction) -> RewardFunction:
        REWARD_TERMS[name] = RewardTerm(
            function, is_bonus, is_gait_term, requires, is_cost and not is_bonus, state_fields
        )
        return function

    return register


def compute_term(name: str, signals: Signals) -> Scalar:
    """Return the value of a built-in term, or else of the signal with that name."""
    return REWARD_TERMS[name].function(signals) if name in REWARD_TERMS else signals[name]


def compute_cost_scale(signals: Signals) -> Scalar:
    """Return the factor on a training reward's costs, which grow about as the square of the speed."""
    if (speed_m_per_s := signals.task.cost_speed_m_per_s) is None:
        return 1.0
    return 1 / maximum(sum(signals[f"{RAMP}.{axis}"] ** 2 for axis in "xz") / speed_m_per_s**2, 1.0)


def compute_reward(weights: Mapping[str, Scalar], signals: Signals, cost_scale: Scalar = 1.0) -> Scalar:
    """Return the weighted sum of built-in terms and features. A penalty has a negative weight.

    `cost_scale` multiplies the built-in penalties other than the velocity errors.
    """
    total: Scalar = 0.0
    for name, weight in weights.items():
        term, value = REWARD_TERMS.get(name), compute_term(name, signals)
        if term and term.is_cost:
            value = value * cost_scale
        if term and term.is_gait_term:
            value = value * clip((signals[TIME] - RAMP_START_S) / (RAMP_END_S - RAMP_START_S), 0.0, 1.0)
        total = total + weight * value
    return total


@reward_term("score", is_bonus=True)
def compute_score(signals: Signals) -> Scalar:
    """The task's own objective."""
    return compute_reward(signals.task.rewards, signals)


@reward_term("alive", is_bonus=True)
def get_alive_bonus(signals: Signals) -> Scalar:
    return 1.0


@reward_term("forward_progress", is_bonus=True, requires=PREVIOUS_X)
def compute_forward_progress(signals: Signals) -> Scalar:
    """The pelvis's displacement along x in this step, in m."""
    return signals[f"{signals.model.root_translations['x']}.pos"] - signals[PREVIOUS_X]


@reward_term("forward_velocity_error_squared", requires=_TARGET, is_cost=False)
def compute_forward_velocity_error_squared(signals: Signals) -> Scalar:
    return _compute_velocity_error(signals, "x") ** 2


@reward_term("velocity_error_squared", requires=_TARGET, is_cost=False)
def compute_velocity_error_squared(signals: Signals) -> Scalar:
    return sum(_compute_velocity_error(signals, axis) ** 2 for axis in "xz")


@reward_term("velocity_error", requires=_TARGET, is_cost=False)
def compute_velocity_error(signals: Signals) -> Scalar:
    """The norm of the horizontal error in m/s, smoothed below 0.01. Unlike its square, it is steep near zero."""
    return sqrt(compute_velocity_error_squared(signals) + 1e-4)


@reward_term("stride_velocity_error", requires=f"{MEAN_ERROR}.x", is_cost=False)
def compute_stride_velocity_error(signals: Signals) -> Scalar:
    """The norm of the velocity error's mean over about a stride, in m/s, smoothed below 0.1.

    Less smoothing would penalize the ripple that remains from each step, and so raise the cadence.
    """
    return sqrt(sum(signals[f"{MEAN_ERROR}.{axis}"] ** 2 for axis in "xz") + 0.1**2) - 0.1


@reward_term("tracking_error", requires=PROGRESS)
def compute_tracking_error(signals: Signals) -> Scalar:
    """The mean error of the tracked coordinates, in units of 0.1 rad or 10 cm, smoothed below a fifth of that."""
    errors = [signals[f"target.{name}.error"] / 0.1 for name in list_tracked_coordinates(signals.model)]
    return sum(sqrt(error**2 + 0.2**2) - 0.2 for error in errors) / len(errors)


@reward_term("step_asymmetry", is_gait_term=True, state_fields=STEP_LENGTH_FIELDS)
def compute_step_asymmetry(signals: Signals) -> Scalar:
    """The difference of the latest right and left step lengths in units of 10 cm, smoothed below 3 cm.

    Each length converges to the distance between the toes during its double support, in which the rear heel moves.
    """
    legs, (forward_x, forward_z) = require_legs(signals.model), compute_heading(signals, signals.model.pelvis)
    toes = (find_toe(signals.model, leg) for leg in legs.values())
    right_m, left_m = (
        read_vector(signals, f"{body}.pos") + compute_rotation(signals, body) @ Vector(x) for body, x in toes
    )
    distance_m = (right_m - left_m).dot(Vector((forward_x, 0.0, forward_z)))
    gain = clip(minimum(*(compute_leg_load_bw(signals, leg) for leg in legs.values())), 0.0, 0.3)
    for name, length_m in zip(STEP_LENGTH_FIELDS, (distance_m, -distance_m), strict=True):
        signals.state_updates[name] = signals[name] + where(length_m > 0, gain, 0.0) * (length_m - signals[name])
    right_length_m, left_length_m = (signals.state_updates[name] for name in STEP_LENGTH_FIELDS)
    return sqrt(((right_length_m - left_length_m) / 0.1) ** 2 + 0.3**2) - 0.3


@reward_term("metabolic_power", requires=_UMBERGER)
def get_metabolic_power(signals: Signals) -> Scalar:
    """The gross power by Umberger's model, in W/kg."""
    return signals[_UMBERGER]


@reward_term("joint_loads", requires=f"{JOINT_LOAD}.hip_r")
def compute_joint_loads(signals: Signals) -> Scalar:
    """The mean square of the reaction forces at the hips, knees and ankles, in body weights."""
    names = [
        f"{JOINT_LOAD}.{joint}_{side}" for side, leg in require_legs(signals.model).items() for joint in leg.joints
    ]
    return sum((signals[name] / signals.weight_n) ** 2 for name in names) / len(names)


@reward_term("knee_load")
def compute_knee_load(signals: Signals) -> Scalar:
    """Each foot's load in body weights times its knee's squared flexion, as which the patella's load grows."""
    legs, flexions_rad = require_legs(signals.model), _get_flexions(signals, "knee", "pos")
    return sum(compute_leg_load_bw(signals, legs[side]) * angle_rad**2 for side, angle_rad in flexions_rad.items())


@reward_term("joint_acceleration")
def compute_joint_acceleration(signals: Signals) -> Scalar:
    """The mean square of the hips' and knees' flexion accelerations, in units of 100 rad/s^2."""
    accelerations = [x for joint in ("hip", "knee") for x in _get_flexions(signals, joint, "acc").values()]
    return sum((acceleration / 100) ** 2 for acceleration in accelerations) / len(accelerations)


@reward_term("head_acceleration")
def compute_head_acceleration(signals: Signals) -> Scalar:
    """The squared acceleration of the origin of the highest body, in units of 5 m/s^2."""
    head = max(signals.model.bodies, key=lambda body: body.default_pose.origin_m[1])
    acceleration = read_vector(signals, f"{head.name}.acc")
    return acceleration.dot(acceleration) / 5**2


@reward_term("contact_force")
def compute_contact_force_squared(signals: Signals) -> Scalar:
    """The summed squares of each foot's ground force in body weights, which double support halves."""
    legs = require_legs(signals.model).values()
    forces_n = [sum(signals[f"{name}.force.{axis}"] for name in leg.loads) for leg in legs for axis in "xyz"]
    return sum((force_n / signals.weight_n) ** 2 for force_n in forces_n)


@reward_term("foot_slip")
def compute_foot_slip(signals: Signals) -> Scalar:
    """The summed horizontal speeds of the spheres' lowest points in m/s, weighted by their nearness to the floor."""
    total: Scalar = 0.0
    for sphere in (sphere for leg in require_legs(signals.model).values() for sphere in leg.spheres):
        offset_m = _compute_lowest_point_m(signals, sphere)
        x, _, z = read_vector(signals, f"{sphere.body}.vel") + read_vector(signals, f"{sphere.body}.rot_vel").cross(
            offset_m
        )
        height_m = clip(signals[f"{sphere.body}.pos.y"] + offset_m[1], -0.2, 0.2)
        total = total + (sqrt(x * x + z * z + 0.1**2) - 0.1) / (1 + exp(height_m / _SLIP_HEIGHT_M))
    return total


@reward_term("heading", requires=_TARGET)
def compute_heading_error(signals: Signals) -> Scalar:
    """1 minus the cosine of the angle between the pelvis's heading and the target velocity."""
    x, z = compute_heading(signals, signals.model.pelvis)
    target_x, target_z = signals["target.vel.x"], signals["target.vel.z"]
    return 1 - (x * target_x + z * target_z) / maximum(sqrt(target_x**2 + target_z**2), 1e-6)


@reward_term("muscle_activation_squared")
def compute_muscle_activation_squared(signals: Signals) -> Scalar:
    return sum(signals[f"{muscle.name}.activation"] ** 2 for muscle in signals.model.muscles)


@reward_term("effort")
def compute_effort(signals: Signals) -> Scalar:
    """The mean squared activation of muscles and motors. A motor whose controls exceed 1 is scaled to that."""
    actuators = signals.model.actuators
    names = [f"{part.name}.{'activation' if part.has_activation_dynamics else 'excitation'}" for part in actuators]
    scales = (max(1.0, -low, high) for low, high in get_action_ranges(actuators))
    return sum((signals[name] / scale) ** 2 for name, scale in zip(names, scales, strict=True)) / len(names)


@reward_term("joint_limits")
def compute_limit_torque(signals: Signals) -> Scalar:
    """The summed magnitude of the joint limits' torques, in units of 100 N m."""
    return sum(abs(signals[f"{limit.name}.force"]) for limit in signals.model.limits) / 100


@reward_term("joint_limit_norm")
def compute_limit_torque_norm(signals: Signals) -> Scalar:
    """The Euclidean norm of the joint limits' torques, in N m."""
    return sqrt(sum(signals[f"{limit.name}.force"] ** 2 for limit in signals.model.limits))


@reward_term("crouch")
def compute_pelvis_height_penalty(signals: Signals) -> Scalar:
    """The squared depth of the pelvis below 80% of its standing height, in units of 10 cm."""
    depth_m = 0.8 * get_standing_height_m(signals.model) - signals[f"{signals.model.pelvis}.pos.y"]
    return (maximum(depth_m, 0.0) / 0.1) ** 2


@reward_term("overextension")
def compute_knee_hyperextension(signals: Signals) -> Scalar:
    """The summed squares of the knees' hyperextension, in units of 0.1 rad."""
    return sum((maximum(-angle_rad, 0.0) / 0.1) ** 2 for angle_rad in _get_flexions(signals, "knee", "pos").values())


@reward_term("impact")
def compute_contact_force_penalty(signals: Signals) -> Scalar:
    """The summed squares of each foot's vertical force beyond 1.2 body weights."""
    legs = require_legs(signals.model).values()
    return sum(maximum(compute_leg_load_bw(signals, leg) - 1.2, 0.0) ** 2 for leg in legs)


@reward_term("low_heels")
def compute_heel_clearance_penalty(signals: Signals) -> Scalar:
    """The summed squares of the fraction of 10 cm by which each heel is too low. Sprinters stay on their toes."""
    return sum(
        _compute_clearance_penalty(signals, sphere, 0.1)
        for leg in require_legs(signals.model).values()
        for sphere in leg.spheres
        if (sphere.body, sphere.center_m) == (leg.foot, get_heel_position_m(leg))
    )


@reward_term("lean", is_gait_term=True)
def compute_pelvis_tilt(signals: Signals) -> Scalar:
    """About the square of the pelvis's tilt from upright, in radians."""
    return 2 * (1 - compute_body_axis(signals, signals.model.pelvis, "y")[1])


@reward_term("upper_body_posture")
def compute_upper_body_posture_error(signals: Signals) -> Scalar:
    """The summed squares of the trunk's and arms' angles from their defaults, times the mass fraction beyond each."""
    model = signals.model
    return sum(
        mass_kg / model.mass_kg * (signals[f"{name}.pos"] - model.coordinates[name].default) ** 2
        for name, mass_kg in compute_upper_body_masses_kg(model).items()
    )


@reward_term("step_width", is_gait_term=True)
def compute_step_width_error(signals: Signals) -> Scalar:
    """The squared difference between the feet's lateral distance and 14 cm, in units of 10 cm."""
    right, left = (leg.foot for leg in require_legs(signals.model).values())
    x, z = (signals[f"{right}.pos.{axis}"] - signals[f"{left}.pos.{axis}"] for axis in "xz")
    forward_x, forward_z = compute_heading(signals, signals.model.pelvis)
    return ((z * forward_x - x * forward_z - 0.14) / 0.1) ** 2


@reward_term("foot_clearance", is_gait_term=True)
def compute_foot_clearance_penalty(signals: Signals) -> Scalar:
    """In mid-swing, the summed squares of the fraction of 3 cm by which the foot's spheres are too low."""
    return sum(
        _compute_phase_window(signals, side, *_MID_SWING_PHASES) * _compute_clearance_penalty(signals, sphere, 0.03)
        for side, leg in require_legs(signals.model).items()
        for sphere in leg.spheres
    )


@reward_term("gait_timing", is_gait_term=True)
def compute_contact_schedule_error(signals: Signals) -> Scalar:
    """Each foot's load in body weights during its swing, plus its deficit from a third during its stance."""
    loads_bw = {side: compute_leg_load_bw(signals, leg) for side, leg in require_legs(signals.model).items()}
    return sum(
        _compute_phase_window(signals, side, TOE_OFF_PHASE, 1.0) * load_bw
        + _compute_phase_window(signals, side, 0.0, TOE_OFF_PHASE) * maximum(1 / 3 - load_bw, 0.0)
        for side, load_bw in loads_bw.items()
    )


@reward_term("textbook_angles", is_gait_term=True)
def compute_reference_angle_error(signals: Signals) -> Scalar:
    """The summed squares of each leg joint's error from the reference gait, as a fraction of its range."""
    return sum(
        _compute_flexion_error(signals, side, joint, reference_gait.compute_flexion_rad(joint, phase))
        for side, phase in ((side, _compute_phase(signals, side)) for side in require_legs(signals.model))
        for joint in LEG_JOINTS
    )


@reward_term("typical_posture", requires=_TARGET)
def compute_posture_error(signals: Signals) -> Scalar:
    """As `textbook_angles`, at the phase that the hips imply. It fades at target speeds far from a typical walk's."""
    right, left = (_get_flexions(signals, "hip", "pos")[side] for side in "rl")
    right_rate, left_rate = (_get_flexions(signals, "hip", "vel")[side] for side in "rl")
    error: Scalar = 0.0
    for side, sign in (("r", 1.0), ("l", -1.0)):
        targets_rad = reference_gait.estimate_flexions_rad(sign * (right - left), sign * (right_rate - left_rate))
        error = error + sum(_compute_flexion_error(signals, side, *item) for item in targets_rad.items())
    speed_m_per_s = sqrt(signals["target.vel.x"] ** 2 + signals["target.vel.z"] ** 2)
    return error * exp(-(((speed_m_per_s - reference_gait.TYPICAL_SPEED_M_PER_S) / _POSTURE_SPEED_SCALE_M_PER_S) ** 2))


def _compute_flexion_error(signals: Signals, side: str, joint: str, target_rad: Scalar) -> Scalar:
    """The squared error as a fraction of the joint's typical range, or 0 for a missing or a prosthetic joint."""
    flexion = require_legs(signals.model)[side].get_flexion(joint)
    if not flexion or flexion[0] in {spring.coordinate for spring in find_ankle_springs(signals.model)}:
        return 0.0
    error_rad = flexion[1] * signals[f"{flexion[0]}.pos"] - target_rad
    return (error_rad / reference_gait.get_flexion_range_rad(joint)) ** 2


def _compute_velocity_error(signals: Signals, axis: str) -> Scalar:
    return signals[f"{signals.model.pelvis}.vel.{axis}"] - signals[f"target.vel.{axis}"]


def _get_flexions(signals: Signals, joint: str, quantity: str) -> dict[str, Scalar]:
    """By side, for the legs that have the joint. `quantity` is `pos`, `vel` or `acc`, in rad and s."""
    flexions = {side: leg.get_flexion(joint) for side, leg in require_legs(signals.model).items()}
    return {side: x[1] * signals[f"{x[0]}.{quantity}"] for side, x in flexions.items() if x}


def _compute_phase(signals: Signals, side: str) -> Scalar:
    return reference_gait.compute_stride_phase(signals[TIME], signals.task.steps_per_minute, side)


def _compute_phase_window(signals: Signals, side: str, start: float, end: float) -> Scalar:
    phase = _compute_phase(signals, side)
    return clip(minimum(phase - start, end - phase) / _PHASE_BLEND, 0.0, 1.0)


def _compute_clearance_penalty(signals: Signals, sphere: Sphere, target_height_m: float) -> Scalar:
    """The squared fraction of `target_height_m` by which the sphere's lowest point is below it."""
    height_m = signals[f"{sphere.body}.pos.y"] + _compute_lowest_point_m(signals, sphere)[1]
    return maximum(1 - height_m / target_height_m, 0.0) ** 2


def _compute_lowest_point_m(signals: Signals, sphere: Sphere) -> Vector:
    """Relative to the origin of the sphere's body, in the world's axes."""
    return compute_rotation(signals, sphere.body) @ Vector(sphere.center_m) - Vector((0.0, sphere.radius_m, 0.0))
