"""The walking task, its command, and the settings for a person's mass and a powered ankle."""

import math

import gymnasium
import numpy as np
import pytest
from test_controller import assert_controller_matches_env
from test_terms import make_signals

import locomotion
from locomotion import InputError, wrappers
from locomotion.mdp.walk_command import WalkCommand

WALK = "locomotion/Walk-v0"


def test_command_ramps_and_averages_the_error():
    values = {"target.vel.x": 3.0, "target.vel.z": 4.0, "target.ramp.x": 0.0, "target.ramp.z": 0.0}
    values |= {"target.mean_error.x": 0.1, "target.mean_error.z": 0.0, "com.vel.x": 1.2, "com.vel.z": -0.55}
    expected = {"target.ramp.x": 0.0072, "target.ramp.z": 0.0096, "target.mean_error.x": 0.12}
    actual = WalkCommand((1.0, 1.0)).step(make_signals(values), None)
    assert actual == pytest.approx(expected | {"target.mean_error.z": -0.01})
    arrived = WalkCommand((1.0, 1.0)).step(make_signals(values | {"target.ramp.x": 2.995, "target.ramp.z": 4.0}), None)
    assert (arrived["target.ramp.x"], arrived["target.ramp.z"]) == (3.0, 4.0)


@pytest.mark.parametrize(
    ("samples", "speed_m_per_s", "heading_rad"),
    [
        ([0.01, 0.5, 0.5, 0.75], 1.0, 0.1),
        ([0.001, 0.5, 0.5, 0.75], math.sqrt(2), 0.3),
        ([0.001, 0.05, 0.5, 0], 0, -0.3),
    ],
)
def test_command_changes_with_its_probability(samples, speed_m_per_s, heading_rad):
    command = WalkCommand((0.5, 4.0), changes_per_s=0.2, stop_probability=0.1, max_turn_rad=0.4)
    names = [
        f"{name}.{axis}" for name in ("target.vel", "target.ramp", "target.mean_error", "com.vel") for axis in "xz"
    ]
    signals = make_signals(dict.fromkeys(names, 0.0) | {"target.speed": 1.0, "target.heading": 0.1})
    fields = command.step(signals, iter(samples).__next__)
    assert (fields["target.speed"], fields["target.heading"]) == pytest.approx((speed_m_per_s, heading_rad))


def test_reward_is_the_documented_sum():
    env = gymnasium.make(WALK, speed_m_per_s=1.25)
    env.reset(seed=1)
    assert env.unwrapped.state_desc()["target_vel"] == [1.25, 0, 0]
    for _ in range(30):
        reward = env.step(np.full(22, 0.2))[1]
    state, (power_w_per_kg,) = (
        env.unwrapped.state_desc(),
        env.unwrapped.batch.read_signals(("metabolic_power.umberger",)),
    )
    assert state["target_ramp"] == pytest.approx({"x": 0.36, "z": 0})
    error_m_per_s = math.hypot(*state["target_mean_error"].values(), 0.1) - 0.1
    effort = np.mean([muscle["activation"] ** 2 for muscle in state["muscles"].values()])
    assert reward == pytest.approx(6 - 4 * error_m_per_s - 0.12 * power_w_per_kg[0] - 4 * effort, rel=1e-5)


def test_body_mass_and_ankle_motor_match_on_both_engines():
    options = {"model": "3d-prosthetic", "ankle_motor_n_m": 100, "settings": {"body_mass": (50, 90)}}
    options["controllers"] = {"ankle_motor_r": {"name": "impedance", "parameters": {"stance_angle": -0.5}}}
    results = []
    for engine in ("fast", "opensim"):
        env = gymnasium.make(WALK, engine=engine, **options)
        observation, _ = env.reset(seed=1, options={"settings": {"body_mass": 55}})
        assert observation[wrappers.layout_of(env).names.index("body_mass")] == 55
        env.step(np.full(19, 0.1))
        results.append(env.unwrapped.batch.read_signals(("ankle_motor_r.force", "com.acc.y", "joint_load.hip_l"))[:, 0])
    assert results[0][0] == pytest.approx(60 * -0.5)
    np.testing.assert_allclose(*results, rtol=0.02)


def test_saved_model_has_the_body_mass(tmp_path):
    path = locomotion.save_model("3d-prosthetic", tmp_path / "a.osim", settings={"body_mass": 60, "prosthesis_mass": 2})
    assert locomotion.load_model(path).mass_kg == pytest.approx(62)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed_m_per_s": -1}, "speed_m_per_s"),
        ({"speed_range_m_per_s": (2, 1)}, r"\[2.0, 1.0\]: expected 0 < min <= max"),
        ({"settings": {"body_mass": 1}}, "body_mass must be from 5 to 300, not 1"),
        ({"ankle_motor_n_m": 100}, "needs a SpringGeneralizedForce on an ankle, and 3d has none"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(WALK, **options)


@pytest.mark.parametrize("speed_m_per_s", [0.6, 1.25, 3.0])
def test_bundled_policy_holds_the_commanded_speed(speed_m_per_s):
    gait = locomotion.record("walk", task={"speed_m_per_s": speed_m_per_s})
    assert gait.duration_s == 12
    positions_m = gait.states["pelvis_tx.pos"]
    assert (positions_m[-1] - positions_m[400]) / 8 == pytest.approx(speed_m_per_s, abs=0.07)


def test_controller_matches_training_actions():
    assert_controller_matches_env(locomotion.load_policy("walk"), gymnasium.make(WALK), 5, 1e-4)


def test_speed_outside_the_trained_range_is_rejected():
    with pytest.raises(InputError, match=r"5 m/s is outside the policy's trained range, 0\.5 to 4 m/s, or 0 to stand"):
        locomotion.evaluate("walk", task={"speed_m_per_s": 5})
