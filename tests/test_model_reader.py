"""The reader covers OpenSim's whole component tree, and no model affects another."""

import math

import gymnasium
import numpy as np
import pytest
import small_models as small
from small_models import add_distant_ground_sphere, build_arm, build_biped, osim, parse_opensim_model

from locomotion import InputError, load_model
from locomotion.engine.opensim_simulation import Simulation
from locomotion.engine.validation import find_mismatch
from locomotion.model.components import make_unique_names
from locomotion.model.editing import with_foot_spheres
from locomotion.model.floor import place_on_floor
from locomotion.model.opensim_io import BUNDLED, serialize_model
from locomotion.model.read import parse_model
from locomotion.model.signals import list_model_signals
from locomotion.physics.signals import compute_signals
from locomotion.physics.system import MultibodySystem


def make_fields(model, **excitations):
    return model.get_default_state() | {f"{a.name}.excitation": excitations.get(a.name, 0.0) for a in model.actuators}


def read_signals(model, **excitations):
    """Return OpenSim's signals in the default state."""
    simulation = Simulation(model, 1e-5)
    return dict(simulation.read_signals(make_fields(model, **excitations)))


def test_defaults_apply_to_their_own_model_only():
    source = serialize_model(build_biped()).replace(b"<optimal_force>20</optimal_force>", b"")
    defaults = b'<defaults><CoordinateActuator name="default"><optimal_force>300</optimal_force></CoordinateActuator>'
    model = parse_model("defaults", source.replace(b'<Model name="biped">', b"<Model>" + defaults + b"</defaults>"))
    assert model.motors[0].max_force == 300
    assert read_signals(model, back=1.0)["back.force"] == 300
    assert with_foot_spheres(model).motors[0].max_force == 300
    assert parse_model("plain", source).motors[0].max_force == 1


def test_nested_body_joint_muscle_and_sphere_are_simulated():
    arm = small.build_contact_arm(smooth=False)
    upper, lower = (arm.getBodySet().get(name) for name in ("upper", "lower"))
    arm.addComponent(backpack := osim.Body("backpack", 20.0, osim.Vec3(0.1, 0, 0), osim.Inertia(0.1)))
    arm.addComponent(osim.PinJoint("strap", upper, backpack))
    arm.addComponent(osim.ContactSphere(0.03, osim.Vec3(0.05, -0.03, 0), lower, "second"))
    osim.HuntCrossleyForce.safeDownCast(arm.updForceSet().get("touch")).addGeometry("/second")
    arm.addComponent(muscle := osim.Thelen2003Muscle("extensor", 500.0, 0.1, 0.2, 0.0))
    muscle.addNewPathPoint("origin", upper, osim.Vec3(-0.06, -0.08, 0))
    muscle.addNewPathPoint("insertion", lower, osim.Vec3(-0.05, -0.06, 0))
    model = parse_opensim_model(arm)
    assert model.mass_kg == 26
    assert [muscle.name for muscle in model.muscles] == ["extensor", "flexor"]
    assert [sphere.name for sphere in model.contacts[0].spheres] == ["ball", "second"]
    assert find_mismatch(model) is None


def test_duplicate_names_are_qualified_by_owner():
    biped = build_biped()
    for side in "rl":
        foot = biped.updBodySet().get(f"foot_{side}")
        foot.addComponent(motor := osim.CoordinateActuator(f"ankle_{side}"))
        motor.setName("motor")
        motor.setOptimalForce(50.0)
        foot.addComponent(cuff := osim.Body("cuff", 0.5, osim.Vec3(0), osim.Inertia(0.01)))
        foot.addComponent(osim.WeldJoint("strap", foot, cuff))
    model = parse_opensim_model(biped)
    signals = read_signals(model, foot_r_motor=1.0, foot_l_motor=-0.5)
    assert (signals["foot_r_motor.force"], signals["foot_l_motor.force"]) == (50, -25)
    assert (signals["foot_r_cuff.pos.z"], signals["foot_l_cuff.pos.z"]) == pytest.approx((0.09, -0.09))
    assert find_mismatch(model) is None


def test_qualified_names_do_not_collide():
    paths = ["/a/x", "/b/x", "/a_x", "/x", "/com", "/c/y"]
    names = make_unique_names(paths, frozenset({"com"}))
    assert len({*names.values(), "com"}) == 7
    assert names["/c/y"] == "y"


def test_marker_and_motor_do_not_shadow_other_kinds():
    biped = build_biped()
    for name in ("pelvis", "com"):
        biped.addMarker(osim.Marker(name, biped.getBodySet().get("pelvis"), osim.Vec3(0, 0.3, 0)))
    small.add_motor(biped, osim.ActivationCoordinateActuator, "knee_r", "knee_r", (-1.0, 1.0))
    model = parse_opensim_model(biped)
    names = list_model_signals(model).names
    assert len(names) == len(set(names))
    for signals in (read_signals(model), compute_signals(MultibodySystem(model), make_fields(model))):
        heights_m = [signals[f"{name}.pos.y"] for name in ("pelvis", "pelvis_marker", "com_marker")]
        assert heights_m == pytest.approx([0.93, 1.23, 1.23])
        assert signals["com.pos.y"] == pytest.approx((9.3 + 30 * 1.28 + 6 * 0.68 + 6 * 0.28 + 2 * 0.055) / 54)


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        (b"<BodySet", b'<components><Reflex name="stretch"/></components><BodySet', r"stretch \(Reflex, a type"),
        (b'name="forceset"', b'name="forceset" file="more.xml"', r"forceset \(ForceSet in the separate file more.xml"),
        (b"Millard2012EquilibriumMuscle", b"PluginMuscle", "it has a PluginMuscle, a type"),
    ],
)
@pytest.mark.parametrize("make_system", [MultibodySystem, read_signals])
def test_component_that_opensim_skips_is_rejected_by_name(old, new, pattern, make_system):
    with pytest.raises(InputError, match=pattern):
        make_system(parse_model("arm", serialize_model(build_arm()).replace(old, new)))


def test_disabled_constraint_is_supported():
    arm = build_arm()
    arm.addConstraint(weld := osim.WeldConstraint("weld", "/ground", "/bodyset/lower"))
    weld.set_isEnforced(False)
    assert find_mismatch(parse_opensim_model(arm)) is None


def test_loop_joint_is_rejected_by_name_and_keeps_the_mass():
    biped = build_biped()
    shank, foot = (biped.getBodySet().get(name) for name in ("shank_r", "foot_r"))
    biped.addJoint(osim.PinJoint("link", shank, osim.Vec3(0, -0.4, 0), osim.Vec3(0), foot, osim.Vec3(0), osim.Vec3(0)))
    model = parse_opensim_model(biped)
    assert "link (a Joint that closes a loop)" in model.unsupported
    assert model.mass_kg == 54
    assert read_signals(model)["com.acc.y"] == pytest.approx(-9.80665)


def test_tendon_force_state_is_restored_from_the_fiber_length():
    biped = build_biped()
    small.add_leg_muscle(biped, "soleus_r", "shank_r", "foot_r").set_tendon_compliance_dynamics_mode("explicit")
    model = parse_opensim_model(biped)
    first, second, fields = Simulation(model, 1e-8), Simulation(model, 1e-8), make_fields(model, soleus_r=1.0)
    for _ in range(3):
        fields |= zip(model.get_default_state(), first.advance(fields), strict=True)
    expected_n = first.read_signals(fields)["soleus_r.tendon_force"]
    assert abs(expected_n - read_signals(model)["soleus_r.tendon_force"]) > 100
    assert second.read_signals(fields)["soleus_r.tendon_force"] == pytest.approx(expected_n)


@pytest.mark.parametrize("height_m", [0.0, 1.5])
def test_model_is_placed_on_the_floor(tmp_path, height_m):
    (path := tmp_path / "biped.osim").write_bytes(serialize_model(build_biped(height_m=height_m)))
    env = gymnasium.make("locomotion/Prosthetics-v0", model=path, foot_spheres=True, engine="opensim").unwrapped
    env.reset(seed=1)
    forces = env.state_desc()["forces"]
    assert -forces["ground_contact_r"][1] - forces["ground_contact_l"][1] == pytest.approx(54 * 9.80665, rel=0.01)
    assert env.state_desc()["body_pos"]["pelvis"][1] == pytest.approx(0.91, abs=0.01)
    assert not env.step(np.zeros(1))[2]


def test_model_with_unsupported_contact_is_placed_on_the_floor():
    source = with_foot_spheres(parse_opensim_model(build_biped(height_m=0.0))).source
    model = parse_model("boulder", add_distant_ground_sphere(source))
    assert len(model.contacts) == 1
    assert math.isclose(read_signals(place_on_floor(model))["com.acc.y"], 0, abs_tol=0.1)


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_keep_their_default_pose(name):
    assert place_on_floor(load_model(name)) is load_model(name)
