import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import locomotion
from locomotion import InputError
from locomotion.cli.models import _parse_value_list
from locomotion.io.container import Format
from locomotion.io.spreadsheets import encode_csv
from locomotion.study.sweep_results import METRICS, Sweep


def test_table_matches_hand_computed_intervals():
    runs = pd.DataFrame({"foot": ["=soft"] * 3 + ["<b>"] * 3, "seed": [0, 1, 2] * 2})
    runs = runs.assign(**dict.fromkeys(METRICS, (1.0, 2, 3, 7, np.nan, np.nan)))
    result = Sweep(runs, ("foot",), "fast")
    assert result.table["score"].tolist() == [2, 7]
    assert result.table["± score"].tolist() == pytest.approx([4.3027 / np.sqrt(3), np.nan], rel=1e-4, nan_ok=True)
    assert encode_csv(result.runs).decode().splitlines()[1].startswith("'=soft,0,1.0")
    assert "&lt;b&gt;" in result._repr_html_()


@pytest.mark.usefixtures("single_core")
def test_policy_sweep_recomputes_missing_and_outdated_results(tmp_path):
    options = {"policy": "prosthetics-feet", "vary": {"ankle_stiffness": [100, 600]}, "seeds": 2, "episodes": 2}
    first = locomotion.sweep(out=tmp_path, **options)
    assert first.runs[list(METRICS)].notna().all(axis=None)
    assert first.table["score"].nunique() == 2
    assert (first.table["score"] > 9000).all()
    modification_time_ns = (tmp_path / "point-0-seed-0.safetensors").stat().st_mtime_ns
    (tmp_path / "point-1-seed-1.safetensors").unlink()
    write_outdated_result(tmp_path / "point-1-seed-0.safetensors")
    pd.testing.assert_frame_equal(locomotion.sweep(out=tmp_path, **options).runs, first.runs)
    assert (tmp_path / "point-0-seed-0.safetensors").stat().st_mtime_ns == modification_time_ns
    assert pd.read_csv(tmp_path / "table.csv")["ankle_stiffness"].tolist() == [100, 600]
    with pytest.raises(InputError, match="contains a sweep with other episodes"):
        locomotion.sweep(out=tmp_path, **options | {"episodes": 3})


def write_outdated_result(path):
    Format("sweep result", 1, 10**6).write(path, dict.fromkeys(METRICS, 99.0), {}, overwrite=True)


def test_outdated_gait_metrics_without_their_run_are_never_mixed(tmp_path):
    release = Path(__file__).parent / "released" / "0.5.0"
    out = shutil.copytree(release / "sweep", tmp_path / "sweep")
    options = {"vary": {"ankle_stiffness": [300]}, "episodes": 1, "out": out}
    write_outdated_result(out / "point-0-seed-0.safetensors")
    assert locomotion.sweep(release / "config.toml", seeds=2, **options).runs[METRICS[-1]][0] == 99
    with pytest.raises(InputError, match=r"earlier release's definitions.*point-0-seed-0"):
        locomotion.sweep(release / "config.toml", seeds=3, **options)


@pytest.mark.usefixtures("single_core")
def test_edited_model_invalidates_results(tmp_path):
    options = {"vary": {"model": [str(tmp_path / "my.osim")]}, "seeds": 2, "episodes": 1, "out": tmp_path / "sweep"}
    locomotion.save_model("3d-prosthetic", tmp_path / "my.osim", settings={"strengths": {"*": 0.1}})
    locomotion.sweep(policy="prosthetics", **options)
    locomotion.save_model("3d-prosthetic", tmp_path / "my.osim", overwrite=True)
    with pytest.raises(InputError, match="contains a sweep with other models"):
        locomotion.sweep(policy="prosthetics", **options)


def test_config_sweep_trains_at_each_point(tmp_path, small_run_overrides):
    vary = {"learner.n_step": [1, 4], "prosthesis_mass": [3.0]}
    result = locomotion.sweep(
        "prosthetics", vary=vary, out=tmp_path, seeds=2, episodes=2, overrides=small_run_overrides | {"steps": 500}
    )
    assert result.table.index.tolist() == [(1, 3.0), (4, 3.0)]
    assert result.table["falls (%)"].tolist() == [100, 100]
    config = locomotion.load_config(tmp_path / "point-1-seed-1" / "config.toml")
    assert (config.learner.n_step, config.seed, config.task.settings.prosthesis_mass) == (4, 1, 3)
    assert not list(tmp_path.rglob("replay.safetensors"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": "prosthetics", "vary": {"learner.nstep": [1]}}, "unknown key learner.nstep"),
        ({"policy": "prosthetics", "vary": {"ankle_stiffness": [100, -1]}}, "ankle_stiffness must be from 0"),
        ({"policy": "prosthetics", "vary": {"learner.n_step": [1]}}, "unknown key learner"),
        ({"vary": {"ankle_stiffness": [1]}}, "either a config"),
        ({"config": "run", "vary": {"walkers": [1]}, "seeds": 2.5}, "seeds = 2.5: expected an integer"),
        ({"config": "run", "vary": {"walkers": [1]}, "episodes": "3"}, "episodes = '3': expected an integer"),
        ({"config": "run", "vary": {"walkers": [1]}, "engine": "quick"}, "engine = 'quick'"),
        ({"config": "run", "vary": {"walkers": 4}}, r"vary\['walkers'\] = 4: expected a list"),
        ({"config": "run", "vary": {"task.model": "2d"}}, "= '2d': expected a list"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        locomotion.sweep(out=tmp_path / "sweep", **options)
    assert not list(tmp_path.iterdir())


def test_minutes_replace_the_configs_step_budget(tmp_path, small_run_overrides, monkeypatch):
    jobs = []

    def capture_jobs(function, items, processes):
        jobs.extend(items)
        raise KeyboardInterrupt

    monkeypatch.setattr("locomotion.study.sweeps.map_in_processes", capture_jobs)
    config = locomotion.load_config("prosthetics", small_run_overrides)
    with pytest.raises(KeyboardInterrupt):
        locomotion.sweep(config, vary={"learner.n_step": [1]}, out=tmp_path, seeds=2, overrides={"minutes": 3})
    assert [(job.source.minutes, job.source.steps) for job in jobs] == [(3, None)] * 2


def test_vary_option_is_parsed():
    assert _parse_value_list("ankle_stiffness=100, 2.5e2", "--vary") == ("ankle_stiffness", [100, 250.0])
    assert _parse_value_list("task.model=2d,my.osim", "--vary") == ("task.model", ["2d", "my.osim"])
    assert _parse_value_list("learner.actor.hidden=[64],[64,32]", "--vary") == (
        "learner.actor.hidden",
        [[64], [64, 32]],
    )
