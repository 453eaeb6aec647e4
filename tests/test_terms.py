"""Each built-in reward term, event and device controller, against values worked out by hand."""

import math
from collections import defaultdict
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from locomotion import InputError, load_model, mdp
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.step import get_initial_fields
from locomotion.mdp import reference_gait
from locomotion.mdp.ankle_controllers import impedance, spline
from locomotion.mdp.commands import INITIAL_STRIDE_SPEED
from locomotion.mdp.events import NormalStrengths, ParameterRanges, PreviousValue
from locomotion.mdp.initial_actions import INITIAL_ACTION_SAMPLE
from locomotion.mdp.initial_states import InitialStatePool
from locomotion.mdp.motion_command import list_tracked_coordinates
from locomotion.mdp.obstacles import ObstacleCommand
from locomotion.mdp.rewards import PREVIOUS_X, REWARD_TERMS, STEP_LENGTH_FIELDS, compute_cost_scale, compute_reward
from locomotion.mdp.signals import STEPS, Signals
from locomotion.tasks import ProstheticsConfig
from locomotion.tasks.training_task import RewardWeights, TrainingTaskConfig, make_training_task
from locomotion.tasks.walk import WalkConfig

TASK = replace(ProstheticsConfig().build_task(), steps_per_minute=120)
WEIGHT_N = TASK.model.mass_kg * 9.80665
LEFT_MID_SWING_STEP = 230  # at 120 steps per minute, the right leg is at 30% of its stride and the left at 80%
TARGET = {"target.vel.x": 1.0, "target.vel.z": 1.0}
LIMITS = [f"{limit.name}.force" for limit in TASK.model.limits]
TRACKING_ERRORS = [f"target.{name}.error" for name in list_tracked_coordinates(TASK.model)]


def make_signals(values, step=LEFT_MID_SWING_STEP, task=TASK):
    """Every signal of the model that `values` lacks is zero."""
    return Signals(task, {STEPS: step, **values}, lambda _: defaultdict(float))


REWARD_CASES = [
    ("alive", {}, 1),
    ("score", TARGET | {"pelvis.vel.x": 1.5, "vasti_l.activation": 0.5}, 10 - 0.25 - 1 - 0.00025),
    ("forward_progress", {"pelvis_tx.pos": 2.03, PREVIOUS_X: 2.0}, 0.03),
    ("forward_velocity_error_squared", TARGET | {"pelvis.vel.x": 3}, 4),
    ("velocity_error_squared", TARGET | {"pelvis.vel.x": 4, "pelvis.vel.y": 9, "pelvis.vel.z": 5}, 25),
    ("velocity_error", TARGET | {"pelvis.vel.x": 4, "pelvis.vel.z": 5}, math.sqrt(25.0001)),
    ("stride_velocity_error", {"target.mean_error.x": 0.24}, 0.16),
    ("metabolic_power", {"metabolic_power.umberger": 4.5}, 4.5),
    ("joint_loads", {"hip_r.reaction_force.x": 3 * WEIGHT_N, "ankle_l.reaction_force.y": WEIGHT_N}, 10 / 6),
    ("joint_acceleration", {"knee_angle_l.acc": -300, "ankle_angle_l.acc": 100}, 9 / 4),
    ("knee_load", {"knee_angle_l.pos": -0.5, "knee_angle_r.pos": -1, "foot_l.force.y": 0.8 * WEIGHT_N}, 0.2),
    ("head_acceleration", {"head.acc.x": 6, "head.acc.y": -8, "pelvis.acc.x": 50}, 4),
    ("contact_force", {"foot_l.force.y": WEIGHT_N / 2, "pros_foot_r.force.x": WEIGHT_N / 2}, 0.5),
    ("step_asymmetry", dict(zip(STEP_LENGTH_FIELDS, (0.6, 0.64), strict=True)), 0.2),
    ("tracking_error", dict.fromkeys(TRACKING_ERRORS, 0.0) | {"target.knee_angle_l.error": -0.015}, 0.05 / 12),
    ("foot_slip", {"calcn_l.pos.y": 0.03, "calcn_l.vel.x": 0.24, "toes_l.pos.y": 1, "toes_l.vel.x": 3}, 0.08),
    ("heading", TARGET, 1 - math.sqrt(0.5)),
    ("heading", TARGET | {"pelvis.rot.y": -math.pi / 4}, 0),
    ("muscle_activation_squared", {"vasti_l.activation": 0.5, "soleus_l.activation": 1}, 1.25),
    ("effort", {"vasti_l.activation": 0.5, "soleus_l.activation": 1}, 1.25 / 19),
    ("joint_limits", {LIMITS[0]: -30, LIMITS[1]: 40}, 0.7),
    ("joint_limit_norm", {LIMITS[0]: -30, LIMITS[1]: 40}, 50),
    ("crouch", {"pelvis.pos.y": 0.8 * 0.94 - 0.05}, 0.25),
    ("crouch", {"pelvis.pos.y": 0.9}, 0),
    ("overextension", {"knee_angle_r.pos": 0.2, "knee_angle_l.pos": -1.0}, 4),
    ("impact", {"foot_l.force.y": 1.7 * WEIGHT_N, "pros_foot_r.force.y": WEIGHT_N}, 0.25),
    ("low_heels", {"calcn_l.pos.y": 0.08, "pros_foot_r.pos.y": 1}, 0.25),
    (
        "upper_body_posture",
        {"pelvis_tilt.pos": 1, "knee_angle_l.pos": 1},
        0,
    ),  # test_subject.py has a model with a trunk
    ("lean", {"pelvis.rot.z": 0.3}, 2 - 2 * math.cos(0.3)),
    ("step_width", {"pros_foot_r.pos.z": -0.03, "calcn_l.pos.z": 0.03}, 4),
    ("step_width", {"pros_foot_r.pos.x": 0.14, "pelvis.rot.y": math.pi / 2}, 0),
    ("gait_timing", {"foot_l.force.y": 0.5 * WEIGHT_N}, 0.5 + 1 / 3),
    ("gait_timing", {"pros_foot_r.force.y": WEIGHT_N}, 0),
    ("foot_clearance", {"calcn_l.pos.y": 0.015, "toes_l.pos.y": 1, "pros_foot_r.pos.y": -1}, 2.25),
]


@pytest.mark.parametrize(("term", "values", "expected"), REWARD_CASES)
def test_reward_term_matches_value_by_hand(term, values, expected):
    assert compute_reward({term: -2}, make_signals(values)) == pytest.approx(-2 * expected, abs=2e-6)


@pytest.mark.parametrize(("speed_m_per_s", "scale"), [(1.0, 1.0), (3.0, 0.25)])
def test_cost_speed_scales_the_costs_but_not_the_velocity_error(speed_m_per_s, scale):
    task = replace(WalkConfig().build_task(), cost_speed_m_per_s=1.5)
    values = {
        "target.ramp.x": speed_m_per_s,
        "target.ramp.z": 0.0,
        "target.mean_error.z": 0.0,
        "target.mean_error.x": 0.24,
        "metabolic_power.umberger": 4.0,
    }
    signals, weights = (
        make_signals(values, task=task),
        {"alive": 10, "stride_velocity_error": -1, "metabolic_power": -1},
    )
    assert compute_reward(weights, signals, compute_cost_scale(signals)) == pytest.approx(10 - 0.16 - 4 * scale)


def test_every_reward_term_has_a_case():
    assert {term for term, *_ in REWARD_CASES} | {"textbook_angles", "typical_posture"} == set(REWARD_TERMS)


def test_reference_angle_error_is_zero_on_the_reference_and_ramps_up():
    pose = {"ankle_angle_r.pos": 1.0, "ankle_angle_l.pos": reference_gait.compute_flexion_rad("ankle", 0.8)}
    for side, phase in (("r", 0.3), ("l", 0.8)):
        pose[f"hip_flexion_{side}.pos"] = reference_gait.compute_flexion_rad("hip", phase)
        pose[f"knee_angle_{side}.pos"] = -reference_gait.compute_flexion_rad("knee", phase)
    assert compute_reward({"textbook_angles": 1}, make_signals(pose)) == pytest.approx(0, abs=1e-9)
    pose["knee_angle_l.pos"] += math.radians(30)  # half of its range
    actual = [compute_reward({"textbook_angles": 1}, make_signals(pose, step)) for step in (30, 130, 230)]
    assert actual == pytest.approx([0, 0.75 * 0.25, 0.25])


@pytest.mark.parametrize("phase", [0.05, 0.3, 0.72])
def test_posture_error_needs_no_clock_and_fades_with_speed(phase):
    pose = {"target.vel.x": 1.25, "target.vel.z": 0.0}
    for side, leg_phase in (("r", phase + 0.5), ("l", phase)):
        for joint, name, sign in (("hip", "hip_flexion", 1), ("knee", "knee_angle", -1), ("ankle", "ankle_angle", 1)):
            now, later = (sign * reference_gait.compute_flexion_rad(joint, leg_phase + x) for x in (0, 1e-4))
            pose |= {f"{name}_{side}.pos": now, f"{name}_{side}.vel": (later - now) / 1e-4 * 110 / 120}
    assert compute_reward({"typical_posture": 1}, make_signals(pose, step=17)) < 0.01
    pose["knee_angle_l.pos"] -= math.radians(60)
    near, far = (compute_reward({"typical_posture": 1}, make_signals(pose | {"target.vel.x": x})) for x in (1.25, 1.85))
    assert (near, far) == pytest.approx((1, near / math.e), rel=0.15)


def test_step_length_converges_in_double_support():
    values = dict.fromkeys(STEP_LENGTH_FIELDS, 0.5) | {"toes_l.pos.x": 0.83, "foot_l.force.y": WEIGHT_N}
    for load_bw, expected_m in ((0, 0.5), (0.1, 0.52)):  # the toe spheres are at 0.15 and 0.85 m
        signals = make_signals(values | {"pros_foot_r.force.y": load_bw * WEIGHT_N})
        compute_reward({"step_asymmetry": 1}, signals)
        assert list(signals.state_updates.values()) == pytest.approx([0.5, expected_m], abs=0.004)


def test_reference_knee_flexion_peaks_in_swing():
    angles_deg = np.degrees(reference_gait.compute_flexion_rad("knee", np.arange(100) / 100))
    assert (angles_deg.argmax(), angles_deg.max()) == pytest.approx((73, 61), abs=2)


def test_training_weights_are_signed_and_default_to_the_score():
    assert RewardWeights(alive=2, effort=0.5, mine=-3).get_signed_weights() == {"alive": 2, "effort": -0.5, "mine": 3}
    assert RewardWeights(effort=0.5).get_signed_weights() == {"score": 1, "effort": -0.5}
    with pytest.raises(InputError, match="effort = -1"):
        RewardWeights.parse({"effort": -1}, "reward")


def test_training_reward_is_clipped_at_zero():
    env = gymnasium.make("locomotion/Prosthetics-v0", reward={"alive": 1, "velocity_error_squared": 100})
    env.reset(seed=0)
    assert env.step(np.zeros(19))[1] == 0
    x, _, z = env.unwrapped.state_desc()["body_vel"]["pelvis"]
    assert env.unwrapped.batch.scores[0] == pytest.approx(10 - (x - 1.25) ** 2 - z**2, abs=1e-3)


def run_event(method, samples, values=None):
    return method(make_signals(values or {}), iter(samples).__next__)


def test_push_adds_normal_samples_with_its_probability():
    push, velocity = mdp.Push(pushes_per_s=20, velocity_std_m_per_s=0.5), {"pelvis_tx.vel": 1.0, "pelvis_tz.vel": 0.0}
    expected = {"pelvis_tx.vel": 1 + 0.5 * 1.959964, "pelvis_tz.vel": 0}
    assert run_event(push.step, [0.19, 0.975, 0.5], velocity) == pytest.approx(expected)
    assert run_event(push.step, [0.21, 0.975, 0.1], velocity) == velocity


def test_uniform_events_interpolate_their_ranges():
    assert run_event(mdp.UniformOffset("pelvis_tx.vel", -1, 3).reset, [0.25], {"pelvis_tx.vel": 5}) == {
        "pelvis_tx.vel": 5
    }
    assert run_event(mdp.UniformCommand("height", 0.5, 0.9).reset, [0.75]) == pytest.approx({"target.height": 0.8})
    ranges = ParameterRanges({"ankle_stiffness": (100, 500)})
    assert run_event(ranges.reset, [0.25], ranges.bound_fields) == {"ankle_stiffness": 200}


def test_previous_value_copies_its_signal():
    assert run_event(PreviousValue("last", "pelvis_tx.pos").step, [], {"pelvis_tx.pos": 4.0}) == {"last": 4.0}


def test_strengths_are_normal_with_a_floor():
    expected = {"a.strength": 1 + 0.1 * 1.959964, "b.strength": 0.5}
    assert run_event(NormalStrengths(("a", "b"), 0.1).reset, [0.025, 1 - 1e-9]) == pytest.approx(expected)


def test_velocity_command_walks_from_its_first_target():
    command = mdp.VelocityCommand(1.25, changes=True, interval_scale=0.5)
    fields = command.get_fields(TASK.model) | run_event(command.reset, [0.5, 0.75, 1.0] * 4)
    assert [fields[f"target{change}.step"] for change in range(1, 5)] == [150, 300, 450, 600]  # the median is 300
    targets = [command.compute(make_signals(fields, step)) for step in (149, 150, 300)]
    expected = [(1.25, 0), (1.5 * math.cos(math.pi / 8), 1.5 * math.sin(math.pi / 8)), (1.75 / math.sqrt(2),) * 2]
    np.testing.assert_allclose([(target["target.vel.x"], target["target.vel.z"]) for target in targets], expected)


def test_velocity_command_follows_a_mid_stride_start():
    command = mdp.VelocityCommand(changes=True, follows_initial_stride=True)
    fields = run_event(command.reset, [0.5] * 12 + [1.0, 0.4], {INITIAL_STRIDE_SPEED: 2.0})
    actual = [fields[name] for name in ("target0.x", "target0.z", "target1.step")]
    assert actual == pytest.approx([2 * math.cos(0.3), 2 * math.sin(0.3), 200])


def test_obstacles_are_sampled_and_sorted():
    size = 1 - math.exp(-1)  # a radius of 0.1 m
    fields = run_event(ObstacleCommand(4, True).reset, [0.75, 0.5, 0.0, 0.5, 1, 0, 0.5, 1, size, 0, size, size])
    expected = [[1, 0, 0.1], [3, -0.0125, 0.05], [4, 0.025, 0.1], [8, 0.025, 0.1]]
    np.testing.assert_allclose(np.reshape(list(fields.values()), (4, 3)), expected, atol=1e-12)


def test_initial_state_pool_selects_a_row_and_scales_the_initial_action_sample():
    mid_stride = {"x": np.array([3.0, 4.0]), INITIAL_STRIDE_SPEED: np.array([0.7, 1.5])}
    pool, values = (
        InitialStatePool.from_states({"x": np.array([1.0, 2.0])}, mid_stride, 0.3, 0.5),
        {INITIAL_ACTION_SAMPLE: 0.2},
    )
    assert list(run_event(pool.reset, [0.31, 0.49], values).values()) == [1, 0, 0.4]
    assert list(run_event(pool.reset, [0.29, 0.51], values).values()) == [4, 1.5, math.inf]


@pytest.mark.parametrize(("height_m", "limit_m"), [(0.6, 0.6), (0.9, 0.72 * 0.94)])
def test_fall_threshold(height_m, limit_m):
    actual = [mdp.Fall(height_m).is_terminated(make_signals({"pelvis.pos.y": limit_m + x})) for x in (-1e-3, 1e-3)]
    assert actual == [True, False]


def test_compiled_resets_and_pushes_match_the_interpreter():
    """Later episodes come from the counter-based generator, in float32 on one engine and float64 on the other."""
    config = TrainingTaskConfig(stride_starts=0.5, pushes_per_s=50, push_m_per_s=1)
    task, buffers = make_training_task(ProstheticsConfig(model="2d").build_task(), config, seed=1), []
    for engine in ("fast", "opensim"):
        batch = BatchedEnv(task, (), engine, 4)
        batch.reset(range(4))
        batch.reset([None] * 4)
        initial = np.array([batch.engine[name] for name in get_initial_fields(task)])
        batch.step(np.zeros((4, 22)))
        buffers.append(
            (initial, batch.engine["pelvis_tx.vel"] - initial[list(get_initial_fields(task)).index("pelvis_tx.vel")])
        )
    np.testing.assert_allclose(buffers[0][0], buffers[1][0], atol=1e-5, rtol=1e-6)
    np.testing.assert_allclose(buffers[0][1], buffers[1][1], atol=0.01)
    assert abs(buffers[0][1]).max() > 0.3


def run_controller(controller, samples):
    """Return the ankle torques in N m for successive (load in body weights, angle in rad, speed in rad/s)."""
    task = mdp.Task(load_model("above-knee"), {"alive": 1}, controllers={"ankle_motor_r": controller})
    fields, torques_n_m = dict(task.fields), []
    for load_bw, angle_rad, speed_rad_per_s in samples:
        state = {"ankle_angle_r.pos": angle_rad, "ankle_angle_r.vel": speed_rad_per_s}
        signals = make_signals(
            fields | state | {"pros_foot_r.force.y": load_bw * task.model.mass_kg * 9.80665}, task=task
        )
        torques_n_m.append(80 * task.controllers["ankle_motor_r"].compute_control(signals)["ankle_motor_r.excitation"])
        fields |= signals.state_updates
    return torques_n_m


def test_impedance_controller_steps_through_its_phases():
    cases = {
        "stance": ((1, 0.05, 1), -60 * 0.05 - 0.5),
        "push-off from the threshold": ((1, 0.15, 1), -100 * 0.4 - 0.2),
        "push-off continues below it": ((0.5, -0.05, -2), -100 * 0.2 + 0.4),
        "swing": ((0.01, -0.2, 0), 20 * 0.25),
        "hysteresis": ((0.07, 0.2, 0), -20 * 0.15),
        "foot contact": ((0.2, -0.1, 0), 6),
        "the motor's limit": ((1, -1, 0), 0.4 * 80),
    }
    assert run_controller(impedance, [x for x, _ in cases.values()]) == pytest.approx([y for _, y in cases.values()])


def test_spline_controller_times_its_profile_by_the_last_stride():
    stride = [(1, 0, 0)] * 48 + [(0, 0, 0)] * 32  # 0.8 s
    torques_n_m = run_controller(spline.with_parameters(peak_torque=50), stride * 3)
    assert not any(torques_n_m[:80])  # it waits for a first foot strike
    third = torques_n_m[160:]
    assert [third[step] for step in (20, 25, 30, 40, 44, 48)] == pytest.approx([0, -50 * 0.15625, -25, -50, -25, 0])
