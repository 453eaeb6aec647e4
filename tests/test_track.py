"""The tracking task, on a motion that a bundled policy made."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import locomotion
from locomotion import InputError, wrappers
from locomotion.model.editing import with_missing_motors
from locomotion.model.opensim_io import open_in_opensim, opensim, serialize_model
from locomotion.model.read import parse_model
from locomotion.policy.transfer import transfer_actor_tensors

TRACK = "locomotion/Track-v0"


@pytest.fixture(scope="module")
def table():
    gait = locomotion.record("walk", task={"speed_m_per_s": 1.25}).crop(4, 6)
    columns = {name: gait.states[f"{name}.pos"] for name in gait.model.free_coordinates}
    return pd.DataFrame({"time": gait.time_s, **columns})


def write_motion(table, directory):
    table.to_csv(directory / "walk.csv", index=False)
    return directory / "walk.csv"


def build_command(table, directory):
    return gymnasium.make(TRACK, motion=write_motion(table, directory)).unwrapped.batch.task.commands[0]


def test_treadmill_motion_becomes_the_overground_one(table, tmp_path):
    overground = build_command(table, tmp_path).targets
    np.testing.assert_allclose(overground["pelvis_tx.pos"], table["pelvis_tx"], atol=0.002)
    on_belt = table.assign(pelvis_tx=table["pelvis_tx"] - 1.25 * table["time"], pelvis_ty=table["pelvis_ty"] + 0.2)
    actual = build_command(on_belt, tmp_path).targets
    np.testing.assert_allclose(actual["pelvis_tx.vel"], overground["pelvis_tx.vel"], atol=0.08)
    np.testing.assert_allclose(actual["pelvis_ty.pos"], table["pelvis_ty"], atol=0.02)  # a loaded foot sinks deeper


def test_episode_starts_on_the_motion_and_observes_its_errors(table, tmp_path):
    env = gymnasium.make(TRACK, motion=write_motion(table[:41], tmp_path))
    observation, _ = env.reset(seed=1)
    names = wrappers.layout_of(env).names
    assert observation[names.index("knee_angle_r.pos")] == pytest.approx(table["knee_angle_r"][0], abs=0.01)
    for _ in range(20):
        observation, reward, *_ = env.step(np.zeros(22))
    values = dict(zip(names, observation, strict=True))
    assert values["target.progress"] == 0.5
    expected = table["knee_angle_r"][20] - values["knee_angle_r.pos"]
    assert values["target.knee_angle_r.error"] == pytest.approx(expected, abs=0.03)
    errors = np.array([x / 0.1 for name, x in values.items() if name.endswith(".error")])
    effort = np.mean([x**2 for name, x in values.items() if name.endswith(".activation")])
    velocity_cost = values["target.error.x"] ** 2 + values["target.error.z"] ** 2
    assert reward == pytest.approx(10 - 4 * (np.hypot(errors, 0.2) - 0.2).mean() - 2 * velocity_cost - 4 * effort, 1e-4)


def test_policy_keeps_the_motion_and_starts_a_walk_policy(table, tmp_path):
    overrides = {"steps": 1500, "walkers": 8, "threads": 1, "trials.count": 1, "trials.episodes": 1, "stages": []}
    path = write_motion(table[:31], tmp_path)
    result = locomotion.train("track", out=tmp_path / "a", overrides=overrides | {"task.motion": str(path)})
    assert result.metrics[-1]["training_episode_length"] < 30  # an episode that starts later ends with the motion
    path.unlink()
    assert str(tmp_path).encode() not in (tmp_path / "a" / "policy.safetensors").read_bytes()
    gait = locomotion.load_gait(locomotion.record(tmp_path / "a", tmp_path / "a.npz") and tmp_path / "a.npz")
    errors_deg = np.degrees(gait.states["knee_angle_r.pos"] - table["knee_angle_r"][:31])
    assert gait.tracking_errors_deg["knee_angle_r"] == pytest.approx(np.sqrt(np.mean(errors_deg**2)), abs=1)

    source = locomotion.load_policy(tmp_path / "a")
    env = source.make_env(source.build_task(), "fast", 1)
    walk = locomotion.load_policy("walk")
    batch = walk.make_env(walk.build_task(), "fast", 4)
    batch.reset(range(4))
    tensors = transfer_actor_tensors(source, batch)
    old, new = (x.layout.names.index("vasti_l.activation") for x in (env, batch))
    weights = tensors["weights.hidden.0.weight"]
    assert weights[:, new].equal(source.actor.weights.hidden[0].weight[:, old])
    assert not weights[:, batch.layout.names.index("target.ramp.x")].any()


def test_undriven_trunk_gets_a_motor():
    osim, model = opensim(), open_in_opensim(locomotion.load_model("2d").source)
    arm = osim.Body("arm", 2.0, osim.Vec3(0, -0.2, 0), osim.Inertia(0.01, 0.01, 0.01))
    joint = osim.PinJoint("shoulder", model.getBodySet().get("torso"), arm)
    joint.updCoordinate().setName("swing")
    model.addBody(arm)
    model.addJoint(joint)
    (motor,) = with_missing_motors(parse_model("armed", serialize_model(model))).motors
    assert (motor.name, motor.coordinate, motor.max_force) == ("swing_motor", "swing", 6.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="knee_angle_l"), "no column for knee_angle_l. Expected at least hip_flexion_r"),
        (lambda x: x.assign(knee_angle_r=-x["knee_angle_r"]), r"knee_angle_r reaches \d\d degrees, and its range is -"),
        (lambda x: x[:10], r"lasts 0\.09 s: expected 0\.3 to 600 s"),
    ],
)
def test_motion_that_does_not_fit_is_rejected(table, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        build_command(change(table), tmp_path)


def test_missing_motion_is_rejected():
    with pytest.raises(InputError, match=r"set task\.motion"):
        gymnasium.make(TRACK)
