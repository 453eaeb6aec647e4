"""Each kind of component, in a small model built for it, against OpenSim."""

import itertools

import numpy as np
import pytest
import small_models as small
from small_models import build_arm, osim, parse_opensim_model, sample_states

from locomotion import InputError
from locomotion.compiler.autodiff import compute_vjp
from locomotion.engine import make_engine
from locomotion.engine.wrap_agreement import compute_wrap_errors, without_wraps
from locomotion.physics.poses import Poses
from locomotion.physics.signals import compute_signals
from locomotion.physics.system import MultibodySystem
from locomotion.render.geometry import ModelGeometry
from locomotion.study.agreement import (
    compute_rate_errors,
    compute_step_errors,
    make_engine_with_states,
    read_opensim_signals,
)


def make_degroote_muscle(name, max_force_n, optimal_fiber_m, tendon_slack_m, pennation_rad):
    muscle = osim.DeGrooteFregly2016Muscle()
    muscle.setName(name)
    muscle.setMaxIsometricForce(max_force_n)
    muscle.setOptimalFiberLength(optimal_fiber_m)
    muscle.setTendonSlackLength(tendon_slack_m)
    muscle.setPennationAngleAtOptimalFiberLength(pennation_rad)
    return muscle


JOINTS = ["Pin", "Slider", "Planar", "Weld", "Free", "Ball", "Gimbal", "Universal"]
FUNCTIONS = ["Linear", "PiecewiseLinear", "Polynomial", "Multiplier"]
MODELS = {
    "millard": build_arm,
    "millard-parallel-fibers": lambda: build_arm(pennation_rad=0.0),
    "millard-undamped": lambda: build_arm(fiber_damping=0.0),
    "millard-rigid": lambda: build_arm(ignore_tendon_compliance=True),
    "millard-instant": lambda: build_arm(ignore_activation_dynamics=True),
    "millard-rigid-instant": lambda: build_arm(ignore_tendon_compliance=True, ignore_activation_dynamics=True),
    "millard-slack": lambda: build_arm(tendon_slack_length=0.26),
    "millard-rigid-slack": lambda: build_arm(tendon_slack_length=0.25, ignore_tendon_compliance=True),
    "millard-own-curves": lambda: build_arm(
        TendonForceLengthCurve=osim.TendonForceLengthCurve(0.1, 14.0, 0.6, 0.4),
        FiberForceLengthCurve=osim.FiberForceLengthCurve(-0.1, 0.5, 0.3, 4.0, 0.6),
        ActiveForceLengthCurve=osim.ActiveForceLengthCurve(0.25, 0.77, 1.9, 0.75, 0.0),
    ),
    "thelen": lambda: build_arm(kind=osim.Thelen2003Muscle),
    "degroote": lambda: build_arm(kind=make_degroote_muscle, fiber_damping=0.05, active_force_width_scale=1.3),
    "degroote-rigid": lambda: build_arm(kind=make_degroote_muscle, ignore_tendon_compliance=True, fiber_damping=0.05),
    "couplers": small.build_coupled_arm,
    "path-forces": small.build_path_force_arm,
    "bushing": small.build_bushing_arm,
    "function-path": small.build_function_path_arm,
    "function-path-with-arms": lambda: small.build_function_path_arm(has_all_functions=True),
    "expression": small.build_expression_arm,
    "body-actuators": small.build_body_actuator_arm,
    "two-materials": small.build_two_material_arm,
    "prescribed": small.build_prescribed_arm,
    **{f"{kind}-constraint": lambda kind=kind: small.build_braced_arm(kind) for kind in ("weld", "point", "line")},
    "coordinates-out-of-order": small.build_unordered_joint_arm,
    "motors": small.build_powered_arm,
    "hunt-crossley": lambda: small.build_contact_arm(smooth=False),
    "smooth-contact": lambda: small.build_contact_arm(smooth=True),
    "limit-and-spring": small.build_spring_slider,
    **{kind.lower(): lambda kind=kind: build_arm(getattr(osim, f"{kind}Joint")) for kind in JOINTS[1:]},
    **{
        kind: lambda kind=kind: small.build_custom_joint_arm(kind)
        for kind in ("SimmSpline", "GCVSpline", *(f"{name}Function" for name in FUNCTIONS))
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_component_matches_opensim(name):
    model = parse_opensim_model(MODELS[name]())
    states = sample_states(model)
    assert max(compute_rate_errors(model, states).values()) < 1e-6
    actual, expected = compute_signals(MultibodySystem(model), states), read_opensim_signals(model, states)
    for signal, expected_values in expected.items():
        np.testing.assert_allclose(
            actual[signal], expected_values, atol=1e-6 * max(1, abs(expected_values).max()), err_msg=signal
        )
    assert abs(expected["touch.force.y" if model.contacts else "flexor.tendon_force"]).max() > 10
    errors = np.median(compute_step_errors(model, states, [1e-3, 2.5e-4, 6.25e-5], accuracy=1e-8), axis=1)
    assert errors[0] < 0.001
    assert all(fine < max(coarse / 2, 5e-6) for coarse, fine in itertools.pairwise(errors)), errors


@pytest.mark.parametrize("name", ["motors", "millard-rigid-instant", "free"])
def test_engines_match_under_changing_controls(name):
    model = parse_opensim_model(MODELS[name]())
    states, rng = sample_states(model, 2), np.random.default_rng(1)
    engines = [
        make_engine_with_states("fast", model, states, substep_s=1e-4),
        make_engine_with_states("opensim", model, states, accuracy=1e-7),
    ]
    for _ in range(10):
        controls = [rng.uniform(*actuator.control_range, 2) for actuator in model.actuators]
        for engine in engines:
            engine.excitations[:] = controls
            engine.integrate()
    count = len(model.free_coordinates)
    np.testing.assert_allclose(engines[0].state[:count], engines[1].state[:count], atol=1e-3)


def test_rigid_thelen_tendon_matches_stiff_tendon():
    """OpenSim has no rigid tendon for this muscle, so the reference is one that stretches by a hundred-thousandth."""
    source = small.serialize_model(build_arm(kind=osim.Thelen2003Muscle))
    flag = b"<ignore_tendon_compliance>true</ignore_tendon_compliance><max_isometric_force>"
    rigid = small.parse_model("rigid", source.replace(b"<max_isometric_force>", flag))
    stiff = parse_opensim_model(build_arm(kind=osim.Thelen2003Muscle, FmaxTendonStrain=1e-5))
    engines = [make_engine("fast", rigid, 1, substep_s=1e-5), make_engine("opensim", stiff, 1, accuracy=1e-8)]
    assert "flexor.raw_fiber_length" not in engines[0].field_indices
    for excitation in (0.8, 0.8, 0.8, 0.1, 0.1, 0.1):
        for engine in engines:
            engine.excitations[:] = excitation
        for engine in engines:
            engine.integrate()
        actual, expected = (engine.read(read_elbow_and_tendon)[:, 0] for engine in engines)
        assert actual == pytest.approx(expected, rel=0.01)
    with pytest.raises(InputError, match=r"OpenSim cannot load.*ignore_tendon_compliance"):
        make_engine("opensim", rigid, 1).read(read_elbow_and_tendon)


def read_elbow_and_tendon(signals):
    return [signals["elbow0.pos"], signals["flexor.tendon_force"]]


WRAPPED_MODELS = {
    **{f"cylinder {x}": lambda x=x: small.build_wrapped_arm(*x.split()) for x in ("all", "x", "-x", "x all")},
    **{f"sphere {x}": lambda x=x: small.build_wrapped_arm(x, kind=osim.WrapSphere) for x in ("all", "x")},
    **{
        f"ellipsoid {x}": lambda x=x: small.build_ellipsoid_arm(*x.split())
        for x in ("all hybrid", "x hybrid", "all midpoint")
    },
}


@pytest.mark.parametrize("name", WRAPPED_MODELS)
def test_wrapped_path_matches_opensim(name):
    model = parse_opensim_model(WRAPPED_MODELS[name]())
    states = {"elbow0.pos": np.linspace(-1, 1, 40), "shoulder0.pos": np.zeros(40)}
    errors = compute_wrap_errors(model, states)
    assert errors.length_rms_m["flexor"] < 5e-4
    assert errors.moment_arm_rms_m["flexor"] < 2e-3
    assert errors.jump_count < 5
    wrapped, straight = (Poses(x, states, 40).compute_moment_arms(x.muscles[0]) for x in (model, without_wraps(model)))
    assert abs(wrapped["elbow0"] - straight["elbow0"]).max() > 0.005


@pytest.mark.parametrize(
    "name",
    [
        *("cylinder x", "sphere x", "ellipsoid x hybrid", "function-path", "degroote", "path-forces", "bushing"),
        *(
            "expression",
            "body-actuators",
            "two-materials",
            "couplers",
            "prescribed",
            "weld-constraint",
            "line-constraint",
        ),
    ],
)
def test_step_gradient_matches_finite_differences(name):
    model = parse_opensim_model((MODELS | WRAPPED_MODELS)[name]())
    system, states, speed = MultibodySystem(model), sample_states(model, 4), f"{model.free_coordinates[1]}.vel"

    def compute_speed(fields):
        return system.advance(fields, [1e-3] * 2)[speed]

    def compute_gradient(fields):
        return {0: compute_vjp([compute_speed(fields)], [1.0], [fields["elbow0.pos"]])[0]}

    engine = make_engine_with_states("fast", model, states)
    actual = engine.backend.link([engine.make_stage(compute_gradient)]).run(engine.padded_buffer)[0, :4]
    below, above = (compute_speed(states | {"elbow0.pos": states["elbow0.pos"] + x}) for x in (-1e-6, 1e-6))
    np.testing.assert_allclose(actual, (above - below) / 2e-6, rtol=0.02, atol=0.002)
    assert abs(actual).max() > 0.02


def test_weld_constraint_does_not_drift():
    model = parse_opensim_model(MODELS["weld-constraint"]())
    engine = make_engine_with_states("fast", model, sample_states(model))
    for _ in range(300):
        engine.integrate()
    state = engine.state.copy()
    small.satisfy_constraints(model, engine)
    assert abs(engine.state - state)[: len(model.free_coordinates)].max() < 1e-3


def test_muscle_that_applies_no_force_is_left_out():
    opensim_model = small.build_powered_arm()
    opensim_model.updForceSet().get("flexor").set_appliesForce(False)
    model = parse_opensim_model(opensim_model)
    assert [actuator.name for actuator in model.actuators] == ["direct", "delayed"]
    assert max(compute_rate_errors(model, sample_states(model)).values()) < 1e-6


def build_point_to_point_arm():
    model, actuator = build_arm(), osim.PointToPointActuator("upper", "lower")
    actuator.setName("strut")
    model.addForce(actuator)
    return model


@pytest.mark.parametrize(
    ("build", "pattern"),
    [
        (lambda: small.build_expression_arm("erf(q)"), r"capsule \(ExpressionBasedCoordinateForce with the term erf"),
        (build_point_to_point_arm, r"strut \(PointToPointActuator\)"),
        (lambda: build_arm(osim.EllipsoidJoint, osim.Vec3(0.02, 0.03, 0.02)), r"elbow \(EllipsoidJoint\)"),
    ],
)
def test_unsupported_component_is_rejected_by_name_and_runs_on_opensim(build, pattern):
    model = parse_opensim_model(build())
    with pytest.raises(InputError, match=rf'{pattern}.*engine="opensim"'):
        make_engine("fast", model, 1)
    engine = make_engine("opensim", model, 1)
    engine.excitations[:] = 1
    before = engine["shoulder0.pos"][0]
    engine.integrate()
    assert engine.read(lambda signals: [signals["flexor.activation"]])[0, 0] > 0.3
    assert engine["shoulder0.pos"][0] != before


def test_wrapped_path_is_drawn_around_its_cylinder():
    model = parse_opensim_model(small.build_wrapped_arm("-x"))
    points_m = ModelGeometry(model).compute_pose({})[1][0]
    opensim_model = small.open_in_opensim(model.source)
    expected_m = opensim_model.getMuscles().get(0).getLength(opensim_model.initSystem())
    assert len(points_m) == 7
    assert np.linalg.norm(np.diff(points_m, axis=0), axis=1).sum() == pytest.approx(expected_m, abs=3e-4)
