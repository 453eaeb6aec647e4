"""Legs, prostheses and symmetry in full-body, amputee and exoskeleton models."""

import pytest
from small_models import add_leg, add_leg_muscle, add_segment, build_biped, osim, parse_opensim_model

from locomotion.model.anatomy import LEG_JOINTS, find_prosthesis_bodies, require_legs
from locomotion.model.editing import with_foot_spheres
from locomotion.model.symmetry import find_asymmetry

EXPECTED_FLEXION = {side: [(f"hip_{side}", 1), (f"knee_{side}", -1), (f"ankle_{side}", 1)] for side in "rl"}


def get_flexion(model):
    return {side: [leg.get_flexion(joint) for joint in LEG_JOINTS] for side, leg in require_legs(model).items()}


@pytest.mark.parametrize("arm_sides", ["r", "rl"])
def test_hands_below_the_pelvis_are_not_legs(arm_sides):
    biped = build_biped()
    for side in arm_sides:
        add_segment(biped, f"a_{side}", "torso", (0, 0.35, 0.2 if side == "r" else -0.2), f"shoulder_{side}", mass_kg=9)
        add_segment(biped, f"b_{side}", f"a_{side}", (0, -0.5, 0), f"elbow_{side}", length_m=0.5)
    assert get_flexion(parse_opensim_model(biped)) == EXPECTED_FLEXION


@pytest.mark.parametrize("yaw_rad", [1.4, 3.1])
def test_default_heading_does_not_change_sides_or_signs(yaw_rad):
    assert get_flexion(parse_opensim_model(build_biped(yaw_rad=yaw_rad))) == EXPECTED_FLEXION


def test_exoskeleton_is_not_a_leg_but_its_contact_belongs_to_one():
    biped = build_biped()
    add_segment(biped, "exo_frame", "pelvis", (-0.1, 0, 0), length_m=0.0)
    biped.addContactGeometry(
        floor := osim.ContactHalfSpace(osim.Vec3(0), osim.Vec3(0, 0, -1.57), biped.getGround(), "floor")
    )
    for side in "rl":
        add_leg(biped, side, "exo_frame", "exo_", lateral_m=0.2)
        sphere = osim.ContactSphere(0.05, osim.Vec3(0), biped.getBodySet().get(f"exo_foot_{side}"), f"sole_{side}")
        biped.addContactGeometry(sphere)
        biped.addForce(osim.SmoothSphereHalfSpaceForce(f"contact_{side}", sphere, floor))
    model = parse_opensim_model(biped)
    assert get_flexion(model) == EXPECTED_FLEXION
    assert [(leg.foot, leg.loads) for leg in require_legs(model).values()] == [
        ("foot_r", ("contact_r",)),
        ("foot_l", ("contact_l",)),
    ]
    assert find_prosthesis_bodies(model) == []


@pytest.mark.parametrize(("interface", "ankle"), [("socket_flexion", "q2"), ("socket_flexion", None), ("q1", "q2")])
def test_reversed_socket_joint_is_not_the_ankle(interface, ankle):
    biped = build_biped(sides="r")
    add_segment(biped, "thigh_l", "pelvis", (0, -0.05, -0.09), "hip_l")
    add_segment(biped, "stump", "thigh_l", (0, -0.4, 0), "knee_l", length_m=0.15)
    add_segment(biped, "pylon", "stump", (0, -0.15, 0), interface, length_m=0.25, is_reversed=True)
    add_segment(biped, "keel", "pylon", (0, -0.25, 0), ankle, length_m=0.05)
    model = with_foot_spheres(parse_opensim_model(biped))
    assert get_flexion(model)["l"] == [("hip_l", 1), ("knee_l", -1), (ankle, 1) if ankle else None]
    assert find_prosthesis_bodies(model) == ["pylon", "keel"]
    right, left = ([sphere.center_m for sphere in leg.spheres] for leg in require_legs(model).values())
    assert left == [pytest.approx(center_m) for center_m in right]


@pytest.mark.parametrize("lateral_m", [0.0, 0.02])
def test_unsupported_muscles_give_no_prosthesis_and_allow_mirroring(lateral_m):
    biped = build_biped(lateral_m=lateral_m)
    for side in "rl":
        add_leg_muscle(biped, f"soleus_{side}", f"shank_{side}", f"foot_{side}")
    model = with_foot_spheres(parse_opensim_model(biped))
    assert find_prosthesis_bodies(model) == []
    assert find_asymmetry(model) is None


@pytest.mark.parametrize("muscle_sides", ["", "r"])
def test_leg_without_muscles_is_not_a_prosthesis(muscle_sides):
    biped = build_biped()
    for side in muscle_sides:
        add_leg_muscle(biped, f"soleus_{side}", f"shank_{side}", f"foot_{side}")
    assert find_prosthesis_bodies(parse_opensim_model(biped)) == []


def test_one_sided_device_prevents_mirroring():
    biped = build_biped()
    biped.addForce(osim.BushingForce("brace_r", biped.getBodySet().get("shank_r"), biped.getBodySet().get("foot_r")))
    assert find_asymmetry(parse_opensim_model(biped)) == "the bushing brace_r has no counterpart on the other side"
