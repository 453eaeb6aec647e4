from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import locomotion
from locomotion import InputError, study
from locomotion.study.intervals import compute_mean_difference, half_width


@pytest.fixture(scope="module")
def walk():
    return study.rollout("prosthetics", episodes=2, task={"round": 2})


@locomotion.feature(unit="m", mirror="same")
def crouch(state):
    return 10 * (state["head.pos.y"] - state["com.pos.y"])


def test_rollout_matches_evaluation(walk):
    result = locomotion.evaluate("prosthetics", episodes=2)
    by_episode = walk.groupby("episode")
    assert by_episode["reward"].sum().tolist() == pytest.approx([episode.score for episode in result.episodes])
    assert by_episode.size().tolist() == [episode.steps + 1 for episode in result.episodes]
    np.testing.assert_allclose(by_episode.get_group(1)["time"][:3], [0, 0.01, 0.02])
    decisions = walk[walk["steps"] % locomotion.load_policy("prosthetics").processing.frame_skip == 0]
    np.testing.assert_array_equal(decisions["seen.pelvis.height"], decisions["pelvis.pos.y"])
    assert study.describe(walk).set_index("name").loc["seen.pelvis.pos.x"].tolist() == ["m", "com-heading"]


def test_feature_is_added_to_a_finished_rollout(walk):
    table = study.add_features(walk, crouch)
    np.testing.assert_allclose(table["crouch"], 10 * (walk["head.pos.y"] - walk["com.pos.y"]))
    assert "crouch" not in walk
    assert study.add_features(table, crouch).shape == table.shape


DEFECTS = {
    "none": lambda s: 10 * (s["head.pos.y"] - s["com.pos.y"]),
    "NaN or infinite": lambda s: np.sqrt(s["pelvis.vel.y"]),
    "constant": lambda s: s["lumbar_extension.pos"],
    "very small": lambda s: s["pelvis.pos.y"] / 1000,
    "very large": lambda s: s["pelvis.pos.y"] * 1e6,
    "spikes at resets": lambda s: 1 / (1e-3 + abs(s["com.vel.y"]) + np.hypot(s["com.vel.x"], s["com.vel.z"])) ** 2,
    "depends on position": lambda s: s["head.pos.x"],
    "depends on heading": lambda s: s["head.pos.x"] - s["pelvis.pos.x"],
    "depends on side": lambda s: s["knee_angle_r.vel"],
}


@pytest.mark.parametrize("problem", DEFECTS)
def test_check_finds_each_defect(problem, walk):
    def candidate(state):
        return DEFECTS[problem](state)

    problems = study.check(walk, candidate).loc["candidate", "problems"]
    assert problem in problems
    assert ("position" in problems) == (problem == "depends on position")


def test_check_on_named_signals_and_on_the_course(walk):
    report = study.check(walk, "knee_angle_?.pos", "pelvis.vel.z", "seen.com.own_vel.x")
    assert report["in a mirror"].tolist() == [
        "same as knee_angle_l.pos",
        "same as knee_angle_r.pos",
        "opposite",
        "not tested",
    ]
    assert report["depends on heading"].tolist() == [False, False, True, "not tested"]
    report = study.check(study.rollout("run", noise=0.2), "obstacle.distance", "com.pos.x")
    assert report["depends on position"].tolist() == [False, True]
    with pytest.raises(InputError, match=r"nearest are knee_angle_r\.pos"):
        study.check(walk, "kne_angle_r.pos")


def test_plot_has_lines_and_contact_shading(walk):
    figure = study.plot(walk, crouch, "knee_angle_?.pos", seconds=(2, 5))
    assert [len(axes.lines) for axes in figure.axes] == [1, 2]
    rows = walk[(walk["episode"] == 0) & walk["time"].between(2, 5)]
    np.testing.assert_array_equal(figure.axes[1].lines[1].get_ydata(), rows["knee_angle_l.pos"])
    in_contact = (rows["foot_l.force.y"] > 20).to_numpy()
    assert (
        len(figure.axes[0].collections[1].get_paths()) == in_contact[0] + (in_contact[1:] & ~in_contact[:-1]).sum() > 1
    )
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_intervals_and_verdicts():
    assert half_width(np.array([1.0, 2, 3])) == pytest.approx(4.3027 / np.sqrt(3), rel=1e-4)
    assert compute_mean_difference(np.array([11.0, 12, 13]), np.array([1.0, 2, 3])) == pytest.approx(
        (10, 2.7764 * np.sqrt(2 / 3)), rel=1e-4
    )
    base = np.array([[1.0, 1], [2, 2], [3, 3]])
    comparison = study.Comparison(
        np.array([5, 10]), {"baseline": base, "<b>": base + 10, "down": base - 10, "same": base + 1}
    )
    assert comparison.table.loc["at the end", "verdict"].tolist()[1:] == ["better", "worse", "no clear difference"]
    assert "&lt;b&gt;: better over the run (+10.0 ± 2.3)" in comparison._repr_html_()


@pytest.mark.usefixtures("single_core")
def test_comparison_trains_variants_on_equal_budgets(small_run_overrides, tmp_path):
    config = locomotion.load_config("prosthetics", small_run_overrides)
    comparison = study.compare(crouch, config=config, variants={"unchanged": {}}, seeds=2, steps=3000, out=tmp_path)
    assert list(comparison.scores) == ["baseline", "with crouch", "unchanged"]
    np.testing.assert_array_equal(comparison.scores["baseline"], comparison.scores["unchanged"])
    assert not np.array_equal(comparison.scores["baseline"], comparison.scores["with crouch"])
    assert "unchanged: no clear difference" in comparison.verdict
    assert locomotion.load_policy(tmp_path / "variant-1-seed-1", [crouch]).processing.features == [crouch]
    resume_options = {"config": config, "seeds": 2, "steps": 3000, "out": tmp_path, "resume": True}
    assert study.compare(crouch, variants={"unchanged": {}}, **resume_options).verdict == comparison.verdict
    with pytest.raises(InputError, match=r"variant-2-seed-0 contains a run with other learner\.n_step"):
        study.compare(crouch, variants={"longer": {"learner.n_step": 7}}, **resume_options)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
@pytest.mark.usefixtures("single_core")
def test_notebook_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    monkeypatch.setenv("LOCOMOTION_NOTEBOOK_BUDGET", "0.01")
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in str(cell.get("outputs")) for cell in notebook.cells)
    assert not list(tmp_path.iterdir())
