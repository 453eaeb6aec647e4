"""Scaling a model, fitting a prosthesis, and adding joint limits."""

import gymnasium
import numpy as np
import pytest
import small_models as small

import locomotion
from locomotion import InputError
from locomotion.engine.validation import find_mismatch
from locomotion.mdp.observations.mirror import make_mirror_permutations
from locomotion.mdp.rewards import compute_term
from locomotion.mdp.signals import Signals
from locomotion.mdp.task import Task
from locomotion.model.anatomy import find_ankle_springs, find_prosthesis_bodies
from locomotion.model.limbs import has_free_arms
from locomotion.model.options import ModelOptions
from locomotion.model.scaling import estimate_height_m
from locomotion.model.signals import Layout
from locomotion.study.agreement import compute_step_errors
from locomotion.training.config_file import load_config
from locomotion.training.train import _with_default_joint_limits

INTACT = locomotion.load_model("3d")


def edit_model(model=INTACT, **options):
    return ModelOptions.parse(options, "options").edit_model(model)


def test_scaling_sets_height_mass_and_strength():
    scaled, scale = edit_model(height_m=1.9, mass_kg=90), 1.9 / 1.68197
    assert (estimate_height_m(scaled), scaled.mass_kg) == pytest.approx((1.9, 90))
    volume_ratio = (47.05 * 90 * 1.9 + 1289.6) / (47.05 * 75.1646 * 1.68197 + 1289.6)
    for old, new in zip(INTACT.muscles, scaled.muscles, strict=True):
        assert new.optimal_fiber_m == pytest.approx(old.optimal_fiber_m * scale, rel=1e-3)
        assert new.max_force_n == pytest.approx(old.max_force_n * volume_ratio / scale, rel=1e-4)
    assert scaled.contacts[0].spheres[0].radius_m == pytest.approx(0.05 * scale, rel=1e-4)
    assert scaled.floor_offset_m == 0
    assert edit_model(height_m=1.9).mass_kg == pytest.approx(75.1646 * scale**2, rel=1e-4)


@pytest.mark.parametrize(
    ("prosthesis", "removed", "motors"),
    [
        ({}, "gastroc_r soleus_r tib_ant_r", []),
        (
            {"level": "Above knee", "side": "L", "powered": True},
            "gastroc_l soleus_l tib_ant_l vasti_l bifemsh_l",
            ["knee_motor_l", "ankle_motor_l"],
        ),
    ],
)
def test_fitted_model_opens_in_opensim_and_agrees(prosthesis, removed, motors, tmp_path):
    options, side = {"mass_kg": 80, "prosthesis": prosthesis}, removed[-1]
    path = locomotion.save_model("3d", tmp_path / "a.osim", settings={"ankle_stiffness": 333}, **options)
    model = locomotion.load_model(path)
    assert {x.name for x in INTACT.muscles} - {x.name for x in model.muscles} == set(removed.split())
    assert [motor.name for motor in model.motors] == motors
    assert {f"pros_socket_{side}", f"calcn_{side}"} < set(find_prosthesis_bodies(model))
    assert [(x.coordinate, x.stiffness) for x in find_ankle_springs(model)] == [(f"ankle_angle_{side}", 333)]
    assert find_mismatch(model) is None
    assert edit_model(model, **options).checksum == model.checksum
    lengths = {muscle.name: muscle.resting_fiber_m / muscle.optimal_fiber_m for muscle in model.muscles}
    assert lengths["hamstrings_l"] == pytest.approx(lengths["hamstrings_r"], abs=0.005)


def test_task_takes_the_subject_and_reports_the_socket_load():
    env = gymnasium.make("locomotion/Walk-v0", engine="opensim", height_m=1.6, prosthesis={})
    env.reset(seed=1)
    assert env.action_space.shape == (19,)
    assert np.isfinite(env.step(np.full(19, 0.1))[1])
    assert env.unwrapped.batch.read_signals(("joint_load.socket_r",))[0, 0] > 50


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("3d", {"height_m": 180}, "height_m must be from 0.8 to 2.4, not 180"),
        ("3d", {"mass_kg": -1}, "mass_kg must be from 10 to 300, not -1"),
        ("3d", {"height_m": 2.0, "mass_kg": 20}, "mass_kg=20 at height_m=2 is a body mass index of 5"),
        ("3d", {"prosthesis": {"level": "hip"}}, "level.*below-knee"),
        ("3d-prosthetic", {"prosthesis": {}}, "right below-knee prosthesis.*pros_tibia_r is already a prosthesis"),
    ],
)
def test_impossible_subject_is_rejected_before_any_output(model, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        locomotion.save_model(model, tmp_path / "a.osim", **options)
    assert not list(tmp_path.iterdir())


def test_training_adds_limits_only_to_a_model_that_has_none(tmp_path):
    biped = small.build_biped()
    small.add_motor(biped, small.osim.CoordinateActuator, "unbounded", "lumbar", (-np.inf, np.inf))
    biped.finalizeConnections()
    for name in ("shank_r_joint", "torso_joint"):
        biped.getJointSet().get(name).upd_coordinates(0).setRangeMin(-np.pi / 2)
        biped.getJointSet().get(name).upd_coordinates(0).setRangeMax(0.1)
    (path := tmp_path / "biped.osim").write_bytes(small.serialize_model(biped))
    tasks = [
        _with_default_joint_limits(load_config("own-model", overrides)).task
        for overrides in ({"task.model": str(path)}, {"task.model": str(path), "task.joint_limits": False}, {})
    ]
    assert [task.joint_limits for task in tasks] == [True, False, None]
    limited = edit_model(locomotion.load_model(path), joint_limits=True)
    limits = {limit.coordinate: limit for limit in limited.limits}
    assert set(limits) == {"knee_r", "lumbar"}
    assert (limits["knee_r"].lower, limits["knee_r"].upper) == pytest.approx((-np.pi / 2, 0.1))
    (tissue,), trunk_kg = limited.springs, limited.body_by_name["torso"].mass_kg
    assert (tissue.coordinate, tissue.stiffness) == ("lumbar", pytest.approx(0.99 * trunk_kg ** (4 / 3), rel=0.01))
    bounded, unbounded = limited.motors
    assert bounded.control_range == (-1, 1)
    assert unbounded.control_range[1] * unbounded.max_force == pytest.approx(0.9 * trunk_kg ** (4 / 3), rel=0.01)
    signals = Signals(Task(limited, {"alive": 1}), {"lumbar.pos": 0.5}, dict)
    assert compute_term("upper_body_posture", signals) == pytest.approx(0.25 * trunk_kg / limited.mass_kg)
    assert edit_model(limited, joint_limits=True).checksum == limited.checksum


def build_biped_with_arms():
    model, osim = small.build_biped(), small.osim
    for side, z in (("r", 0.2), ("l", -0.2)):
        arm = osim.Body(f"humerus_{side}", 2.0, osim.Vec3(0, -0.3, 0), osim.Inertia(0.03, 0.01, 0.02))
        model.addBody(arm)
        zero = osim.Vec3(0)
        joint = osim.GimbalJoint(
            f"shoulder_{side}", model.getBodySet().get("torso"), osim.Vec3(0, 0.4, z), zero, arm, zero, zero
        )
        for index in range(3):
            joint.upd_coordinates(index).setName(f"shoulder{index}_{side}")
        model.addJoint(joint)
    return small.parse_opensim_model(model)


def test_step_with_fast_arms_is_second_order():
    model, rng = build_biped_with_arms(), np.random.default_rng(0)
    states = {f"shoulder{index}_{side}.vel": rng.normal(0, 25, 4) for index in range(3) for side in "rl"}
    coarse, fine = np.median(compute_step_errors(model, states, [2e-3, 1e-3], accuracy=1e-9), axis=1)
    assert has_free_arms(model)
    assert not has_free_arms(INTACT)
    assert 1e-6 < fine < coarse / 3


def test_mirror_negates_a_motor_that_bends_the_trunk_sideways():
    model, osim = small.build_biped(), small.osim
    model.addBody(head := osim.Body("head", 4.0, osim.Vec3(0, 0.1, 0), osim.Inertia(0.02)))
    zero = osim.Vec3(0)
    neck = osim.UniversalJoint("neck", model.getBodySet().get("torso"), osim.Vec3(0, 0.5, 0), zero, head, zero, zero)
    neck.upd_coordinates(0).setName("neck_bending")
    model.addJoint(neck)
    small.add_motor(model, osim.CoordinateActuator, "bend", "neck_bending", (-1.0, 1.0))
    _, mirror_action = make_mirror_permutations(Task(small.parse_opensim_model(model), {"alive": 1}), Layout())
    assert mirror_action(np.array([0.3, 0.4])) == pytest.approx([0.3, -0.4])
