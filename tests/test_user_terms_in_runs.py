"""Users' rewards, terminations, device controllers and tasks, in runs and in the files that runs write."""

import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch

import locomotion
from locomotion import InputError
from locomotion.cli.options import load_feature_file
from locomotion.policy.evaluation import Episode, RolloutResult
from locomotion.policy.summary import RunningMeanVariance, Summary
from locomotion.training.evaluation import Evaluator
from locomotion.training.runner import Runner

SMALL_SHAC = {"steps": 300, "walkers": 8, "threads": 1, "stages": [], "seed_search": None}
SMALL_SHAC |= {"trials.count": 1, "trials.episodes": 2}
TERMS_FILE = """
import locomotion
from locomotion import mdp

@locomotion.feature(unit="m")
def height(state):
    return state["pelvis.pos.y"]

@locomotion.termination
def is_late(state):
    return state["time"] > 0.115

@locomotion.device_controller(state={"count": 0.0}, parameters={"torque_step": 1.0})
def ramp(signals, state, parameters):
    return parameters["torque_step"] * state["count"], {"count": state["count"] + 1}

@locomotion.register_task("user/StandTall-v0", model="above-knee")
def stand_tall(model, weight=1.0):
    @locomotion.feature
    def head_height(state):
        return state["head.pos.y"]

    return mdp.Task(model, {"head_height": weight}, features=[head_height], max_steps=50)
"""


@locomotion.feature(unit="m")
def pelvis_height(state):
    return state["pelvis.pos.y"]


def train(out, overrides, config="prosthetics-record", **options):
    return locomotion.train(config, out=out, overrides=overrides, progress=False, **options)


def measure_height_weight(runner):
    """Return the penalty per meter in a training reward of 5 for each frame."""
    env = runner.algorithm.env
    assert env.batch.frame_skip == 1
    observations, rewards, *_, info = env.step(torch.zeros(env.num_envs, 19))
    runner.algorithm.collector.observations = observations
    weights = ((5 - rewards) / observations[:, env.layout.names.index("pelvis_height")])[info["frame_count"] > 0]
    assert weights.max() - weights.min() < 1e-4
    return weights.mean().item()


def test_feature_is_reward_penalty_in_stages_and_after_resume(tmp_path):
    overrides = SMALL_SHAC | {"processing.frame_skip": 1, "practice.reward": {"alive": 5}, "trials.count": 2}
    overrides |= {"steps": 640, "practice.reward.pelvis_height": 0.5}
    weights = []
    options = {"features": [pelvis_height], "after_trial": lambda runner: weights.append(measure_height_weight(runner))}
    train(tmp_path, overrides, **options)
    stages = [{"after_share": 0.7, "practice": {"reward": {"pelvis_height": -2}}}]
    train(tmp_path, {"steps": 1600, "stages": stages}, None, resume=True, **options)
    train(tmp_path, {"steps": 1700}, None, resume=True, **options)
    assert weights == pytest.approx([0.5, 0.5, 0.5, -2, -2], abs=1e-4)
    with pytest.raises(InputError, match=r"missing features: pelvis_height.*--features FILE.py"):
        train(tmp_path, None, None, resume=True)


def test_unobserved_feature_in_stage_is_required_at_start(tmp_path):
    stages = [{"after_share": 0.5, "practice": {"reward": {"sway": 1}}}]
    with pytest.raises(InputError, match=r"weighs 'sway'.*features=\[sway\]"):
        train(tmp_path / "run", SMALL_SHAC | {"stages": stages})
    assert not list(tmp_path.iterdir())


def make_evaluator(metric):
    overrides = {"trials.metric": metric, "trials.episodes": 1, "trials.start_noise": 0, "processing.frame_skip": 1}
    stages = [{"after_share": 0.5, "practice": {"reward": {"pelvis_height": 0.5}}}]
    config = locomotion.load_config("prosthetics", overrides | {"practice.reward": {"alive": 5}, "stages": stages})
    config = config.with_features([pelvis_height])
    return Evaluator(config, config.task.build_task(), 1)


class ConstantActor:
    def act(self, observations):
        return torch.full((len(observations), 19), 0.3)


def make_result(score, step_count, total_reward):
    episode = Episode(0, score, step_count, step_count < 1000, False, total_reward)
    return RolloutResult((episode,), Summary(episode_return=RunningMeanVariance.from_samples([score])))


@pytest.mark.parametrize(
    ("metric", "expected_best"), [("score", 0), ("reward", 1), ("effort", 2), ("pelvis_height", 2), ("alive", 1)]
)
def test_metric_matches_simulation_and_ranks_policies(metric, expected_best):
    evaluator, heights_m = make_evaluator(metric), []
    batch, names = evaluator._env.batch, [f"{x.name}.activation" for x in evaluator._task.actuators]
    efforts, rows = [], batch.signal_rows

    def record_signals():
        signals = batch.read_signals()[:, 0]
        heights_m.append(signals[rows["pelvis.pos.y"]])
        efforts.append(np.mean([signals[rows[name]] ** 2 for name in names]))

    batch.step_callbacks.append(record_signals)
    result = evaluator.evaluate_actor(ConstantActor())
    expected = {
        "score": result.episodes[0].score,
        "reward": np.sum(5 - 0.5 * np.array(heights_m[1:])),
        "effort": np.mean(efforts[1:]),
        "pelvis_height": np.mean(heights_m[1:]),
        "alive": 1,
    }
    assert evaluator.compute_metric(result) == pytest.approx(expected[metric], rel=1e-4)
    # The last has the lowest mean of a term, but it falls.
    results = [make_result(*x) for x in ((9900, 1000, 500), (9800, 1000, 600), (9700, 1000, 400), (900, 100, 1))]
    assert results.index(max(results, key=evaluator.rank_result)) == expected_best


@pytest.mark.parametrize("metric", ["efort", "steps_per_minute"])
def test_unknown_metric_is_rejected(metric):
    with pytest.raises(InputError, match=f"trials.metric = '{metric}'.*nearest"):
        make_evaluator(metric)


def test_run_saves_policy_with_best_metric(tmp_path, small_run_overrides):
    overrides = small_run_overrides | {"trials.metric": "reward", "trials.count": 4, "learner.actor_rate": 0.05}
    overrides |= {"practice.reward": {"alive": 2, "effort": 5}}
    train(tmp_path, overrides, "prosthetics")
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert table["metric"].idxmax() != table["score"].idxmax()
    assert table["best_score"].iloc[-1] == table["score"][table["metric"].idxmax()]


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "locomotion", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory):
    """A run, from the command line, that has every kind of user's term. Return its directory and the terms."""
    directory = tmp_path_factory.mktemp("custom")
    (directory / "terms.py").write_text(TERMS_FILE)
    (directory / "custom.toml").write_text("""
        steps = 1500
        walkers = 8
        threads = 1
        trials = { count = 1, episodes = 2 }
        [task]
        name = "stand_tall"
        weight = 2.0
        controllers.ankle_motor_r = "impedance"
        controllers.knee_motor_r = { name = "ramp", parameters = { torque_step = 2 } }
        [learner]
        batch_size = 16
        n_step = 1
        actor.hidden = [16]
        critic.hidden = [16]
        schedule.warm_up_episodes = 4
    """)
    options = ("--out", "run", "--features", "terms.py", "--set", "practice.reward.height=0.5")
    result = run_command(directory, "train", "custom.toml", *options)
    assert result.returncode == 0, result.stderr
    return directory / "run", load_feature_file(directory / "terms.py")


def test_policy_and_gait_keep_custom_task_termination_and_controllers(custom_run, tmp_path):
    directory, terms = custom_run
    policy = locomotion.load_policy(directory, terms)
    assert policy.actor.action_size == len(policy.build_task().model.actuators) - 2
    locomotion.record(directory, tmp_path / "gait.npz", features=terms)
    gait = locomotion.load_gait(tmp_path / "gait.npz")
    knee_index = [actuator.name for actuator in gait.model.actuators].index("knee_motor_r")
    np.testing.assert_allclose(gait.episode.excitations[:, knee_index], 2 * np.arange(12) / 100, atol=1e-6)
    assert gait.episode.excitations[:, knee_index + 1].any()
    assert gait.episode.rewards == pytest.approx(np.full(12, 2 * 1.55), rel=0.05)
    for engine in ("fast", "opensim"):
        (episode,) = locomotion.evaluate(directory, engine=engine, episodes=1, features=terms).episodes
        assert (episode.steps, episode.fell) == (12, True)
        assert episode.score == pytest.approx(gait.episode.rewards.sum(), rel=1e-3)
    assert "repeats its recording exactly for 0.12 s" in repr(locomotion.resimulate(tmp_path / "gait.npz"))


@pytest.mark.parametrize("name", ["height", "is_late", "ramp"])
def test_missing_term_is_named(custom_run, name):
    directory, terms = custom_run
    others = [term for term in terms if term.name != name]
    with pytest.raises(InputError, match=rf"missing features: {name}\. "):
        locomotion.evaluate(directory, features=others)
    with pytest.raises(InputError, match=rf"missing features: {name}\. "):
        train(directory, None, None, resume=True, features=others)


def test_missing_task_is_named_and_its_gait_still_loads(custom_run, tmp_path, monkeypatch):
    directory, terms = custom_run
    locomotion.record(directory, tmp_path / "gait.npz", features=terms)
    monkeypatch.setattr("locomotion.tasks.custom._definitions", {})
    assert locomotion.load_gait(tmp_path / "gait.npz").duration_s == pytest.approx(0.12)
    for function in (
        lambda: locomotion.evaluate(directory, features=terms),
        lambda: locomotion.resimulate(tmp_path / "gait.npz"),
        lambda: train(directory, None, None, resume=True, features=terms),
    ):
        with pytest.raises(InputError, match=r"'stand_tall' is not one of.*register_task"):
            function()


def test_custom_run_resumes_with_worker(custom_run):
    """Each 12 frames score twice the head's height, and the training reward is that minus half of the pelvis's."""
    directory, terms = custom_run
    update_count = pd.read_csv(directory / "metrics.csv")["updates"].iloc[-1]
    buffers = []
    run = train(
        *(directory, {"steps": 9000, "workers.count": 1}, None),
        resume=True,
        features=terms,
        after_trial=lambda runner: buffers.append(runner.algorithm.export_replay_buffers()[0]),
    )
    assert run.metrics[-1]["updates"] > update_count > 0
    assert run.metrics[-1]["training_episode_length"] == 12
    frame_score = run.metrics[-1]["training_episode_return"] / 12
    frame_reward = buffers[-1]["rewards"][buffers[-1]["valid"]].mean() / 4
    assert frame_score - frame_reward == pytest.approx(0.5 * 0.93, abs=0.03)


def test_worker_follows_feature_weight_of_stage(tmp_path, small_run_overrides):
    stages = [{"after_score": 0, "practice": {"reward": {"pelvis_height": 2}}}]
    overrides = {"workers.count": 1, "processing.frame_skip": 1, "practice.reward": {"alive": 5}, "stages": stages}
    config = locomotion.load_config("prosthetics-async", small_run_overrides | overrides).with_features([pelvis_height])
    with closing(Runner(config, tmp_path, 1, time.monotonic(), resume=False)) as runner:
        while not runner.steps:
            runner.run_iteration()
        runner.evaluate_policy()
        while runner.algorithm.handles[0].sync_count < 2:
            runner.run_iteration()
        replay = runner.algorithm.export_replay_buffers()[0]
    weights = (5 - replay["rewards"][:19]) / replay["observations"][1:20, :, -1]
    np.testing.assert_allclose(weights, np.repeat([0, 2], [10, 9])[:, None] * np.ones(16), atol=1e-4)
