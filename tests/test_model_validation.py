"""The fast engine rejects a model on which it would differ from OpenSim."""

import re
from dataclasses import replace

import pytest
import small_models as small
from small_models import build_arm, osim, parse_opensim_model
from typer.testing import CliRunner

from locomotion import InputError
from locomotion.cli import app
from locomotion.engine import make_engine, validation
from locomotion.engine.validation import find_mismatch, validate_model
from locomotion.model import read
from locomotion.model.editing import with_foot_spheres
from locomotion.model.opensim_io import serialize_model
from locomotion.model.read import parse_model
from locomotion.study.model_check import ModelCheck


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCOMOTION_CACHE", str(tmp_path / "cache"))
    validation._load_or_check_model.cache_clear()
    return tmp_path / "cache" / "kernels"


@pytest.mark.parametrize(
    ("build", "reader", "ignored", "pattern"),
    [
        (build_arm, "read_muscle", {"pennation_rad": 0.0}, r"the muscle flexor, flexor\.tendon_force"),
        (build_arm, "_read_body", {"mass_kg": 1.0}, "total mass is 2, and 4 in OpenSim"),
        (build_arm, "_read_body", {"inertia_kg_m2": ((0.04, 0, 0), (0, 0.02, 0), (0, 0, 0.05))}, r"0\.acc is"),
        (build_arm, "read_joint", {"rotations": ()}, "the joint shoulder"),
        (small.build_powered_arm, "read_motor", {"max_force": 1.0}, "the motor direct"),
        (small.build_crossed_limit_arm, "read_force", {"damping": 0.0}, "the limit stop"),
    ],
)
def test_property_that_the_reader_ignores_is_caught(monkeypatch, cache_directory, build, reader, ignored, pattern):
    original = getattr(read, reader)
    monkeypatch.setattr(read, reader, lambda *args, **kwargs: replace(original(*args, **kwargs), **ignored))
    model = parse_model.__wrapped__("arm", serialize_model(build()))
    with pytest.raises(InputError, match=f"differs from OpenSim on arm: .*{pattern}"):
        make_engine("fast", model, 1)
    assert not any(cache_directory.iterdir())


def test_ignored_contact_property_is_caught():
    model = with_foot_spheres(parse_opensim_model(small.build_biped(height_m=0.0)))
    assert find_mismatch(model) is None
    edited = replace(model, source=model.source.replace(b"<static_friction>0.8", b"<static_friction>0.9"))
    assert "in the contact ground_contact_r" in find_mismatch(edited)


@pytest.mark.parametrize(
    "build", [small.build_reversed_arm, small.build_crossed_limit_arm, small.build_moving_point_arm]
)
def test_reversed_joint_crossed_limit_and_moving_point_match_opensim(build):
    assert find_mismatch(parse_opensim_model(build())) is None


def test_only_the_rigid_thelen_muscle_is_exempt():
    arm = build_arm(kind=osim.Thelen2003Muscle)
    small.add_motor(arm, osim.CoordinateActuator, "direct", "elbow0", (-1.0, 1.0))
    flag = b"<ignore_tendon_compliance>true</ignore_tendon_compliance><max_isometric_force>"
    model = parse_model("rigid", serialize_model(arm).replace(b"<max_isometric_force>", flag))
    assert find_mismatch(model) is None
    edited = replace(model, source=model.source.replace(b"<optimal_force>20", b"<optimal_force>21"))
    assert "the motor direct" in find_mismatch(edited)


def test_result_is_cached_by_content_and_code(monkeypatch, cache_directory):
    calls = []
    monkeypatch.setattr(validation, "find_mismatch", calls.append)

    def count_comparisons(model):
        validation._load_or_check_model.cache_clear()
        calls.clear()
        validate_model(model, 0.001)
        return len(calls)

    model = parse_opensim_model(build_arm())
    assert [count_comparisons(model), count_comparisons(replace(model, name="copy"))] == [1, 0]
    next(cache_directory.iterdir()).write_bytes(b"[corrupt")
    assert [count_comparisons(model), count_comparisons(model)] == [1, 0]
    assert count_comparisons(parse_opensim_model(build_arm(pennation_rad=0.1))) == 1
    monkeypatch.setattr(validation, "_compute_code_digest", lambda: b"edited")
    assert count_comparisons(model) == 1


def build_stiff_contact_biped():
    source = with_foot_spheres(parse_opensim_model(small.build_biped())).source
    return parse_model("stiff", source.replace(b"<stiffness>500000", b"<stiffness>1e10"))


def build_stiff_spring_arm():
    source = serialize_model(small.build_spring_slider())
    return parse_model("stiff", source.replace(b"<stiffness>300", b"<stiffness>1e8"))


@pytest.mark.parametrize(
    ("build", "pattern"),
    [
        (
            lambda: parse_opensim_model(build_arm(activation_time_constant=1e-4)),
            "flexor has activation_time_constant=0.0001",
        ),
        (build_stiff_contact_biped, r"ground_contact_r has stiffness=1e\+10 Pa"),
        (build_stiff_spring_arm, r"spring has stiffness=1e\+08"),
    ],
)
def test_mode_too_fast_for_the_substep_is_named(build, pattern):
    model = build()
    with pytest.raises(InputError, match=f"substep_s=0.001: {pattern}") as raised:
        make_engine("fast", model, 1, substep_s=0.001)
    validate_model(model, float(re.search(r"set substep_s to (\S+)", str(raised.value))[1]))


def test_default_substep_is_halved_until_it_is_stable():
    model = parse_opensim_model(build_arm(activation_time_constant=6e-4))  # its limit is 0.3 ms
    assert make_engine("fast", model, 1).substep_s == 0.00025
    assert make_engine("fast", parse_opensim_model(build_arm()), 1).substep_s == 0.001


def test_default_substep_is_halved_until_it_is_accurate(monkeypatch, tmp_path):
    monkeypatch.setenv("LOCOMOTION_CACHE", str(tmp_path))
    monkeypatch.setattr("locomotion.engine.default_substep._MAX_ERROR_RAD", 1e-9)
    assert make_engine("fast", parse_opensim_model(build_arm()), 1).substep_s == 0.001 / 32


def test_check_shows_progress_and_fails_for_a_rejected_model(tmp_path):
    (path := tmp_path / "arm.osim").write_bytes(serialize_model(build_arm(osim.EllipsoidJoint, osim.Vec3(0.02))))
    result = CliRunner().invoke(app, ["check", str(path)])
    assert result.exit_code == 1
    assert "elbow (EllipsoidJoint)" in result.stdout
    assert "timing the opensim engine" in result.stderr


def test_check_prints_rates_below_one_step_per_second():
    result = ModelCheck(parse_opensim_model(build_arm()), {}, steps_per_s={"fast": 90_000.0, "opensim": 0.45})
    assert repr(result).endswith("opensim: 0.45\n  ratio: 200,000")
