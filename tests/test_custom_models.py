"""Custom models, and per-environment parameters."""

import re

import gymnasium
import numpy as np
import pytest
import small_models as small
import torch
from gymnasium.utils.env_checker import check_env

import locomotion
from locomotion import GaitSeed, InputError, load_model, wrappers
from locomotion.envs.batched_env import SignalView
from locomotion.model.anatomy import LEG_JOINTS, find_ankle_springs, find_prosthesis_bodies, require_legs, with_roles
from locomotion.model.muscle_roles import find_muscle_roles
from locomotion.model.opensim_io import open_in_opensim, serialize_model
from locomotion.model.read import MAX_COMPONENT_COUNTS
from locomotion.model.sides import mirror_name
from locomotion.model.symmetry import find_asymmetry
from locomotion.physics.signals import compute_signals
from locomotion.physics.system import MultibodySystem
from locomotion.study.agreement import (
    compute_rate_errors,
    compute_step_errors,
    read_opensim_signals,
    sample_random_action_states,
)

TASK = "locomotion/Prosthetics-v0"
PARAMETER_RANGES = {
    "ankle_stiffness": (100, 600),
    "ankle_damping": (0, 5),
    "ankle_rest_angle": (-0.1, 0.1),
    "prosthesis_mass": (1, 4),
    "strengths": {"vasti_?": (0.5, 1.5)},
}


def write_renamed_model(tmp_path, name, *replacements):
    """A bundled model under other names."""
    text = serialize_model(open_in_opensim(load_model(name).source)).decode()
    for old, new in replacements:
        text = re.sub(old, new, text)
    (tmp_path / "mine.osim").write_text(text)
    return tmp_path / "mine.osim"


@pytest.fixture
def renamed_model_path(tmp_path):
    """No name of the challenge's is left on a body, a leg's coordinate or a muscle."""
    muscles = dict.fromkeys(muscle.name[:-2] for muscle in load_model("3d").muscles)
    names = ["femur", "tibia", "talus", "calcn", "toes", "hip_flexion", "knee_angle", "ankle_angle", *muscles]
    sided = [(rf"\b{old}_([rl])(?![a-z.])", rf"\1_part{index}") for index, old in enumerate(names)]
    return write_renamed_model(tmp_path, "3d", *sided, (r"\bpelvis(?![a-z._])", "trunk_base"))


@pytest.mark.parametrize(
    ("name", "mirrored"),
    [("toes_r.pos.x", "toes_l.pos.x"), ("FemurR", "FemurL"), ("LFoot", "RFoot"), ("left_hip", "right_hip")],
)
def test_mirror_name_swaps_sides(name, mirrored):
    assert (mirror_name(name), mirror_name(mirrored)) == (mirrored, name)
    assert [mirror_name(name) for name in ("lumbar", "HipLimit", "upright")] == ["lumbar", "HipLimit", "upright"]


def test_anatomy_is_found_from_structure(renamed_model_path):
    model, original = load_model(renamed_model_path), load_model("3d")
    assert model.pelvis == "trunk_base"
    assert [require_legs(model)["l"].get_flexion(joint) for joint in LEG_JOINTS] == [
        ("l_part5", 1),
        ("l_part6", -1),
        ("l_part7", 1),
    ]
    assert require_legs(model)["r"].foot == "r_part3"
    np.testing.assert_array_equal(
        GaitSeed().build_sequences(model, [m.name for m in model.muscles])[..., 2:11],
        GaitSeed().build_sequences(original, [m.name for m in original.muscles])[..., 2:11],
    )
    assert find_asymmetry(model) is None
    assert find_muscle_roles(with_roles(model, {"vasti": ["r_part8"]}))["r"]["vasti"] == ["r_part8"]
    with pytest.raises(InputError, match=r"anatomy.foot_r names the body 'r_prat3'.*r_part3"):
        with_roles(model, {"foot_r": "r_prat3"})


def test_renamed_model_matches_original(renamed_model_path):
    envs = [wrappers.mirror(gymnasium.make(TASK, model=model)) for model in (renamed_model_path, "3d")]
    for env in envs:
        env.reset(seed=1)
    actual, expected = (env.step(np.linspace(0, 1, 22))[0] for env in envs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert [path.name for path in renamed_model_path.parent.iterdir()] == ["mine.osim"]


def test_unnamed_left_prosthesis_is_found(tmp_path):
    opensim_model = open_in_opensim(load_model("3d").source)
    for name in ("gastroc_l", "soleus_l", "tib_ant_l"):
        opensim_model.updForceSet().remove(opensim_model.getForceSet().getIndex(name))
    opensim_model.addForce(spring := small.osim.SpringGeneralizedForce("ankle_angle_l"))
    spring.setName("blade")
    model = small.parse_opensim_model(opensim_model)
    assert find_prosthesis_bodies(model) == ["talus_l", "calcn_l", "toes_l"]
    assert [spring.name for spring in find_ankle_springs(model)] == ["blade"]
    assert "gastroc_r has no counterpart" in find_asymmetry(model)


def test_missing_legs_error_suggests_anatomy():
    with pytest.raises(InputError, match=r"cannot identify the legs.*anatomy = "):
        require_legs(small.parse_opensim_model(small.build_arm()))


def test_model_without_contact_requires_foot_spheres(tmp_path):
    opensim_model = open_in_opensim(load_model("2d").source)
    for name in ("foot_r", "foot_l"):
        opensim_model.updForceSet().remove(opensim_model.getForceSet().getIndex(name))
    (path := tmp_path / "bare.osim").write_bytes(serialize_model(opensim_model))
    with pytest.raises(InputError, match=r"no ground contact.*foot_spheres"):
        gymnasium.make(TASK, model=path)
    loads_n = []
    for options in ({"model": path, "foot_spheres": True}, {"model": "2d"}):
        env = gymnasium.make(TASK, **options).unwrapped
        env.reset(seed=1)
        loads_n.append(SignalView(env.batch)[f"{require_legs(env.batch.task.model)['r'].loads[0]}.force.y"][0])
    assert loads_n[0] == pytest.approx(loads_n[1], rel=0.05)


def test_shared_contact_force_is_rejected_if_feet_can_collide():
    def merge_contacts(name):
        opensim_model = open_in_opensim(load_model(name).source)
        opensim_model.updForceSet().remove(opensim_model.getForceSet().getIndex("foot_l"))
        force = small.osim.HuntCrossleyForce.safeDownCast(opensim_model.updForceSet().get("foot_r"))
        for sphere in ("l_heel", "l_toe1", "l_toe2"):
            force.addGeometry(sphere)
        return small.parse_opensim_model(opensim_model)

    assert merge_contacts("3d").unsupported == ("foot_r (HuntCrossleyForce in which r_heel can hit l_heel)",)
    planar = merge_contacts("2d")
    assert require_legs(planar)["l"].loads == ("foot_r.l_heel", "foot_r.l_toe2")
    assert max(compute_rate_errors(planar, sample_random_action_states(planar, 12)).values()) < 1e-6


def test_controls_are_clipped_per_actuator():
    env = gymnasium.make(TASK, model="above-knee").unwrapped
    check_env(env, skip_render_check=True)
    np.testing.assert_allclose([env.action_space.low[-3:], env.action_space.high[-3:]], [[0, -1, -1], [1, 1, 0.4]])
    for control, ankle_n_m in ((5, 32), (-5, -80), (-0.5, -40)):
        env.step(np.full(19, control))
        assert env.state_desc()["forces"]["ankle_motor_r"] == [pytest.approx(ankle_n_m)]
    seeded = wrappers.gait_seed(env)
    seeded.reset(seed=1)
    assert seeded.step(np.ones(19))[4]["action"][-2:].tolist() == [0, 0]


@pytest.mark.parametrize("engine", ["fast", "opensim"])
def test_controller_matches_policy_with_motors(tmp_path, small_run_overrides, engine):
    overrides = small_run_overrides | {
        "task.model": "above-knee",
        "gait_seed.steps": 4,
        "task.settings.ankle_stiffness": [100, 500],
    }
    policy = locomotion.train("prosthetics", out=tmp_path, overrides=overrides, progress=False).policy
    batch = policy.make_env(policy.build_task(), engine, 1)
    batch.reset([3])
    assert "ankle_stiffness" in batch.layout.names
    controls = policy.controller()(batch.get_state_desc(0))
    batch.step(policy.actor.act(torch.from_numpy(batch.observations)).numpy())
    np.testing.assert_allclose(batch.engine.excitations[:, 0], controls, atol=1e-4)

    desc = batch.get_state_desc(0) | {"settings": {"ankle_stiffness": 225.0}}
    assert policy.controller()(desc) == policy.controller()({key: desc[key] for key in desc if key != "settings"})
    assert policy.controller()(desc) != policy.controller()(desc | {"settings": {"ankle_stiffness": 500.0}})


def test_unsupported_model_trains_on_opensim(tmp_path, small_run_overrides):
    opensim_model = open_in_opensim(load_model("2d").source)
    opensim_model.addForce(strut := small.osim.PointToPointActuator("torso", "pelvis"))
    strut.setName("back_motor")
    (tmp_path / "mine.osim").write_bytes(serialize_model(opensim_model))
    overrides = small_run_overrides | {
        "task.model": str(tmp_path / "mine.osim"),
        "practice.stride_starts": 0,
        "steps": 8,
        "walkers": 1,
    }
    with pytest.raises(InputError, match=r'back_motor \(PointToPointActuator\).*engine="opensim"'):
        locomotion.train(out=tmp_path / "run", overrides=overrides, progress=False)
    overrides |= {"engine": "opensim", "trials.episodes": 1, "trials.count": 1}
    assert locomotion.train(out=tmp_path / "run", overrides=overrides, progress=False).policy.actor.action_size == 23


def test_per_environment_parameters_match_saved_model(tmp_path):
    envs = gymnasium.make_vec(TASK, num_envs=3, settings=PARAMETER_RANGES).unwrapped
    envs.reset(seed=1)
    for _ in range(15):
        envs.step(np.random.default_rng(0).random((3, 19)))
    engine, model = envs.batch.engine, envs.batch.task.model
    assert len(set(engine["ankle_stiffness"])) == 3
    for env_index in range(3):
        desc = envs.state_desc(env_index)
        settings = desc["settings"] | {"strengths": {name: desc["strengths"][name] for name in ("vasti_r", "vasti_l")}}
        edited = load_model(locomotion.save_model("3d-prosthetic", tmp_path / f"{env_index}.osim", settings=settings))
        assert edited.springs[0].stiffness == pytest.approx(settings["ankle_stiffness"])
        assert sum(body.mass_kg for body in edited.bodies[2:4]) == pytest.approx(settings["prosthesis_mass"])
        states = {row: engine[row][env_index : env_index + 1].astype(float) for row in engine.field_indices}
        actual = compute_signals(MultibodySystem(model), states)
        for signal, expected_values in read_opensim_signals(edited, states).items():
            np.testing.assert_allclose(actual[signal], expected_values, rtol=1e-6, atol=1e-6, err_msg=signal)
    assert (
        compute_step_errors(model, dict(zip(engine.field_indices, engine.buffer.astype(float), strict=True))).max()
        < 0.001
    )


def test_parameters_change_without_recompilation(monkeypatch):
    envs = gymnasium.make_vec(TASK, num_envs=3, settings={"ankle_stiffness": (100, 600), "prosthesis_mass": 3.0})
    names, engine = wrappers.layout_of(envs).names, envs.unwrapped.batch.engine
    assert "prosthesis_mass" not in names
    sampled = envs.reset(seed=1)[0][:, names.index("ankle_stiffness")]
    assert ((sampled > 100) & (sampled < 600)).all()
    assert engine["prosthesis_mass"].tolist() == [3, 3, 3]
    envs.step(envs.action_space.sample())
    envs.reset()
    monkeypatch.setattr("locomotion.compiler.backends.cpu.lower_trace", None)
    envs.reset(options={"settings": {"ankle_stiffness": [50, 60, 70], "prosthesis_mass": 2}})
    assert envs.step(envs.action_space.sample())[0][:, names.index("ankle_stiffness")].tolist() == [50, 60, 70]
    with pytest.raises(InputError, match="no setting 'ankle_damping'"):
        envs.reset(options={"settings": {"ankle_damping": 1}})
    with pytest.raises(InputError, match="ankle_stiffness must be from 0 to 5000, not -1"):
        envs.reset(options={"settings": {"ankle_stiffness": [1, -1, 1]}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"ankle_stifness": 1}}, "unknown key settings.ankle_stifness"),
        ({"settings": {"ankle_stiffness": -1}}, "ankle_stiffness must be from 0"),
        ({"settings": {"prosthesis_mass": (-1, 2)}}, "prosthesis_mass must be from 0.05"),
        ({"settings": {"ankle_damping": (2, 1)}}, "expected min <= max"),
        ({"settings": {"strengths": {"soleus_r": 1}}}, "no muscle with 'soleus_r'.*soleus_l"),
        ({"settings": {"ankle_stiffness": 1}, "model": "3d"}, "needs a SpringGeneralizedForce on an ankle"),
        ({"settings": {"prosthesis_mass": 1}, "model": "3d"}, "finds no prosthesis"),
    ],
)
def test_invalid_parameter_is_named(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(TASK, **options)


def test_invalid_and_oversized_files_are_rejected(tmp_path):
    (tmp_path / "notes.osim").write_text("time\tangle\n")
    with pytest.raises(InputError, match=r"notes\.osim is not an OpenSim model"):
        load_model(tmp_path / "notes.osim")
    with pytest.raises(InputError, match=r"OpenSim cannot load.*nowhere"):
        load_model(write_renamed_model(tmp_path, "2d", (">/bodyset/femur_r<", ">/bodyset/nowhere<")))
    opensim_model = small.build_arm()
    for index in range(MAX_COMPONENT_COUNTS["bodies"]):
        component = small.add_body(opensim_model, f"more{index}")
        opensim_model.addJoint(small.osim.WeldJoint(f"weld{index}", opensim_model.getGround(), component))
    with pytest.raises(InputError, match="202 bodies, which is over the limit of 200"):
        small.parse_opensim_model(opensim_model)


def test_edited_file_is_reloaded(tmp_path):
    torques = []
    for stiffness in (200, 400):
        settings = {"ankle_stiffness": stiffness, "ankle_rest_angle": 0.1}
        path = locomotion.save_model("2d-prosthetic", tmp_path / "foot.osim", settings=settings, overwrite=True)
        env = gymnasium.make(TASK, model=path).unwrapped
        env.reset(seed=1)
        torques.append(SignalView(env.batch)["ankleSpring.force"][0])
    assert torques == pytest.approx([20, 40])
    with pytest.raises(InputError, match="already exists"):
        locomotion.save_model("2d-prosthetic", path)


def test_check_lists_components_and_compares_engines():
    result = locomotion.check_model("above-knee")
    assert result.agrees
    assert list(result.steps_per_s) == ["fast", "opensim"]
    assert "knee_motor_r (-1 to 1), ankle_motor_r (-1 to 0.4)" in repr(result)
    assert "prosthesis: pros_tibia_r, pros_foot_r, ankleSpring" in repr(result)
    other = locomotion.check_model(
        small.parse_opensim_model(small.build_arm(small.osim.EllipsoidJoint, small.osim.Vec3(0.02)))
    )
    assert not other.agrees
    assert "elbow (EllipsoidJoint)" in repr(other)
