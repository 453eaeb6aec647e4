"""Optimizing a device together with its policy."""

import pandas as pd
import pytest

import locomotion
from locomotion import InputError
from locomotion.study.design_problem import define_problem


@locomotion.feature(observed=False)
def stiffness_error(signals):
    return ((signals["ankle_stiffness"] - 300) / 100) ** 2


@pytest.mark.usefixtures("single_core")
def test_design_descends_a_known_cost_and_saves_its_results(tmp_path, monkeypatch):
    monkeypatch.setattr("locomotion.study.device_design._EPISODE_STEPS", 400)
    monkeypatch.setattr("locomotion.algorithms.codesign._LEARNING_RATE", 0.045)
    overrides = {"steps": 9000, "walkers": 16, "learner.horizon": 3, "learner.actor_rate": 1e-6}
    overrides |= {"practice.reward.stiffness_error": 3.0, "task.settings.body_mass": 70}
    result = locomotion.design(
        "walk-prosthetic",
        optimize=["Ankle_Stiffness"],
        ranges={"ankle_stiffness": (200, 400)},
        out=tmp_path,
        seeds=2,
        overrides=overrides,
        features=[stiffness_error],
    )
    optimum = result.optimum.loc["ankle_stiffness"]
    assert optimum["original"] == pytest.approx(225, abs=1)
    assert optimum["low"] < optimum["mean"] == pytest.approx(300, abs=35)
    assert result.tradeoff.loc["ankle_stiffness", "total cost"].idxmin() == 300
    assert result.comparison.loc["after", "total cost"] < result.comparison.loc["before", "total cost"] - 1
    saved = locomotion.load_model(tmp_path / "model.osim")
    assert saved.springs[0].stiffness == pytest.approx(optimum["mean"])
    assert saved.mass_kg == pytest.approx(72.28, abs=0.05)
    assert locomotion.record(tmp_path).episode.settings["ankle_stiffness"] == pytest.approx(optimum["mean"])
    assert pd.read_csv(tmp_path / "optimum.csv")["mean"][0] == pytest.approx(optimum["mean"])
    with pytest.raises(InputError, match="is in use"):
        locomotion.design("walk-prosthetic", optimize=["ankle_stiffness"], out=tmp_path)


def test_controller_parameters_are_found_by_their_own_names():
    policy = locomotion.load_policy("walk-prosthetic")
    problem = define_problem(policy, ["peak_torque"], {"peak_torque": (0, 90)}, {"task.ankle_motor_n_m": 100})
    assert (problem.ranges, *problem.original_values.values()) == ({"ankle_motor_r.peak_torque": (0, 90)}, 40)
    controller = problem.make_task_config({"ankle_motor_r.peak_torque": 7}).build_task().controllers["ankle_motor_r"]
    assert (controller.parameters["peak_torque"], controller.parameters["peak_phase"]) == (7, 0.5)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("walk-prosthetic", {"optimize": ["stiff"]}, r"'stiff' is not a design parameter.*ankle_stiffness \(\d+ to"),
        ("walk-prosthetic", {"ranges": {"ankle_stiffness": (5, 1)}}, "expected two numbers, with min < max"),
        ("walk-prosthetic", {"ranges": {"ankle_stiffness": (-5, 1)}}, "must be from 0 to 5000, not -5"),
        ("walk-prosthetic", {"ranges": {"ankle_damping": (1, 5)}}, "not among the parameters to optimize"),
        ("walk-prosthetic", {"overrides": {"task.speed_m_per_s": 3}}, "outside the policy's trained range"),
        ("walk", {}, "it has: none"),
        ("run", {}, "the walk or the prosthetics task"),
    ],
)
def test_invalid_design_is_rejected_before_any_output(policy, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        locomotion.design(policy, **{"optimize": ["ankle_stiffness"], "out": tmp_path / "a", **options})
    assert not list(tmp_path.iterdir())
