"""Runs: their directories, schedules, curricula and initialization."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import locomotion
from locomotion import InputError
from locomotion.algorithms.agent import get_float_state_tensors
from locomotion.algorithms.algorithm import TrainingStatistics
from locomotion.model.opensim_io import BUNDLED, get_model_directory
from locomotion.policy.file import list_bundled_policies
from locomotion.training.builder import build_algorithm, build_training_task
from locomotion.training.config_file import list_bundled_configs, load_config
from locomotion.training.runner import Runner


def train(out, overrides, config="prosthetics", **options):
    return locomotion.train(config, out=out, overrides=overrides, progress=False, **options)


def make_algorithm(overrides, config="prosthetics"):
    config = load_config(config, overrides)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    return build_algorithm(config, build_training_task(config, config.task.build_task(), rng), rng, 1)


def run_iteration(algorithm):
    statistics = algorithm.run_iteration(0.0)
    algorithm.agent.update_normalizers(statistics.observations, statistics.rewards)
    return statistics


def test_run_writes_config_metrics_curve_logs_and_policy(tmp_path, small_run_overrides):
    state = torch.get_rng_state()
    run = train(tmp_path, small_run_overrides, seed=3)
    assert torch.equal(state, torch.get_rng_state())
    assert load_config(tmp_path / "config.toml") == load_config("prosthetics", small_run_overrides | {"seed": 3})
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert len(table) == 2
    assert table["updates"].iloc[-1] > 0
    assert table["best_score"].tolist() == table["score"].cummax().tolist()
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("score")
    assert [(event.step, event.value) for event in logged] == [
        (row["steps"], np.float32(row["score"])) for row in run.metrics
    ]
    assert locomotion.evaluate(tmp_path, episodes=2).mean == locomotion.evaluate(run.policy, episodes=2).mean


def test_run_with_step_budget_is_deterministic(tmp_path, small_run_overrides):
    scores = [
        train(tmp_path / str(index), small_run_overrides, seed=seed).metrics[-1]["score"]
        for index, seed in enumerate((1, 1, 2))
    ]
    assert scores[0] == scores[1] != scores[2]


def test_existing_run_is_not_overwritten(tmp_path, small_run_overrides):
    (tmp_path / "policy.safetensors").write_text("mine")
    for resume in (False, True):
        with pytest.raises(InputError, match="already contains a run"):
            train(tmp_path, small_run_overrides, resume=resume)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", list_bundled_configs())
def test_bundled_config_loads_for_a_gpu(name):
    on_cpu, on_gpu = (load_config(name, {"device": device}) for device in ("cpu", "cuda"))
    assert on_gpu.walkers >= on_cpu.walkers
    assert on_gpu.task == on_cpu.task


# These two are for a user's files. test_track.py trains the first, and the second has the learner of `walk`.
@pytest.mark.parametrize("name", sorted(set(list_bundled_configs()) - {"track", "walk-full-body"}))
def test_bundled_config_trains(name, tmp_path):
    overrides = {
        "steps": 8000,
        "walkers": 16,
        "threads": 1,
        "trials.count": 1,
        "trials.episodes": 2,
        "learner.batch_size": 32,
    }
    config = load_config(name)
    if config.seed_search:
        overrides |= {"seed_search.candidates": 8, "seed_search.share": 0.1}
    if config.learner.name == "ddpg":
        conservative = config.learner.schedule.name == "conservative"
        overrides |= (
            {"learner.schedule.episodes": 16, "learner.schedule.updates": 3}
            if conservative
            else {"learner.schedule.warm_up_episodes": 4}
        )
    assert train(tmp_path, overrides, name).metrics[-1]["updates"] > 0


@pytest.mark.parametrize("name", list_bundled_policies())
def test_bundled_policy_keeps_its_score(name):
    minimum_scores = {"prosthetics-record": 9965, "prosthetics-natural": 9780, "prosthetics-sprint": 2400, "run": 44}
    minimum_scores |= {"walk": 5800, "walk-prosthetic": 6200}
    assert locomotion.evaluate(name, episodes=16).mean > minimum_scores.get(name, 9700)


def test_shac_stage_persists_after_resume(tmp_path):
    overrides = {
        "steps": 4000,
        "walkers": 8,
        "threads": 1,
        "trials.count": 1,
        "trials.episodes": 1,
        "seed_search": None,
    }
    overrides["stages"] = [{"after_share": 0.5, "learner": {"horizon": 3}}]
    horizons = []
    for steps, resume in ((4000, False), (4001, True)):
        train(
            tmp_path,
            overrides | {"steps": steps},
            "prosthetics-record",
            resume=resume,
            after_trial=lambda runner: horizons.append(runner.algorithm.config.horizon),
        )
    assert horizons == [3, 3]
    with pytest.raises(InputError, match=r"a stage cannot change learner\.actor"):
        load_config("prosthetics-record", {"stages": [{"after_share": 0.5, "learner": {"actor": {}}}]})
    with pytest.raises(InputError, match="only the shac learner"):
        load_config("prosthetics", {"stages": overrides["stages"]})


def test_ppo_with_on_off_muscles_and_mirroring(tmp_path):
    overrides = {
        "steps": 6000,
        "walkers": 16,
        "trials.count": 1,
        "processing.on_off": True,
        "task.model": "3d",
        "mirror": True,
    }
    policy = train(tmp_path, overrides | {"threads": 1}, "prosthetics-ppo").policy
    assert policy.actor.head == "bernoulli"
    assert set(policy.actor.act(torch.randn(9, policy.actor.observation_size)).ravel().tolist()) == {0, 1}


def test_policy_embeds_custom_model_without_its_path(tmp_path, small_run_overrides):
    shutil.copy(get_model_directory() / BUNDLED["2d"], tmp_path / "my.osim")
    (tmp_path / "my.toml").write_text('[task]\nmodel = "my.osim"\n')
    train(tmp_path / "run", small_run_overrides, tmp_path / "my.toml")
    (tmp_path / "my.osim").unlink()
    assert locomotion.evaluate(tmp_path / "run", episodes=1).episodes[0].steps > 10
    locomotion.save_gait(locomotion.record(tmp_path / "run"), tmp_path / "gait.npz")
    with np.load(tmp_path / "gait.npz") as arrays:
        assert tmp_path.name.encode() not in b"".join(array.tobytes() for array in arrays.values())
    assert tmp_path.name.encode() not in (tmp_path / "run" / "policy.safetensors").read_bytes()


def test_replay_buffer_stores_applied_action(small_run_overrides):
    algorithm = make_algorithm(
        small_run_overrides | {"gait_seed": {"steps": 8}, "practice.stride_starts": 0, "processing.frame_skip": 4},
        "run-ddpg",
    )
    for _ in range(10):
        run_iteration(algorithm)
    seeded, free = (algorithm.replay.get_batch(16 * slot + torch.arange(16)).actions.numpy() for slot in (1, 2))
    assert set(seeded.ravel()) == set(np.float32([0.05, 0.3, 0.5, 0.8]))
    assert len(set(free.ravel())) > 100


def test_progressive_schedule_warms_up_updates_and_stops(small_run_overrides):
    schedule = {"warm_up_episodes": 20, "updates": 2, "stop_score": 100}
    algorithm, episodes = make_algorithm(small_run_overrides | {"learner.schedule": schedule}), 0
    while not algorithm.finished:
        assert episodes < 100
        statistics = run_iteration(algorithm)
        assert statistics.losses.count == 2 * (episodes >= 20)  # from the step after the last warm-up episode
        episodes += statistics.summary.episode_return.count
        assert statistics.exploration.mean > 0
    assert episodes >= 100


def test_conservative_schedule_collects_episodes_with_fixed_policy(small_run_overrides):
    schedule = {"name": "conservative", "episodes": 21, "updates": 15, "warm_up_epochs": 1}
    algorithm, epochs = make_algorithm(small_run_overrides | {"learner.schedule": schedule}), []
    probe = torch.ones((1, algorithm.agent.actor.observation_size))
    for epoch in range(3):
        observed, actions = TrainingStatistics(), set()
        while algorithm.schedule_state["epochs"] == epoch:
            action, statistics = algorithm.agent.actor.act(probe).numpy().tobytes(), run_iteration(algorithm)
            observed, actions = observed + statistics, actions | ({action} if statistics.steps else set())
        lengths = observed.summary.episode_length
        assert (lengths.count, round(lengths.count * lengths.mean), len(actions)) == (21, observed.steps, 1)
        epochs.append(observed.losses.count)
    assert epochs == [0, 0, 15]
    assert not algorithm.finished
    algorithm = make_algorithm(small_run_overrides | {"learner.schedule": schedule | {"stop_score": 100}})
    while not algorithm.schedule_state["epochs"]:
        run_iteration(algorithm)
    assert algorithm.finished


def test_stages_change_practice_by_time_and_by_score(tmp_path, small_run_overrides):
    stages = [
        {"after_share": 0.1, "practice": {"target_speeds_m_per_s": [2.5, 2.5], "reward": {"alive": 100}}},
        {"after_score": 0, "practice": {"pushes_per_s": 7, "stride_starts": 0}},
        {"after_minutes": 60, "practice": {"start_noise": 0}},
    ]
    observed = []

    def record_stage(runner):
        batch = runner.algorithm.env.batch
        speeds = np.hypot(batch.engine["target0.x"], batch.engine["target0.z"])
        reward = runner.algorithm.collector.step(torch.zeros(16, 19)).rewards.max()
        observed.append((batch.task, np.median(speeds), reward))

    run = train(tmp_path, small_run_overrides | {"stages": stages, "steps": 10_000}, after_trial=record_stage)
    assert [row["stage"] for row in run.metrics] == [1, 2]
    task, speed, reward = observed[-1]
    assert (task.events[-1].pushes_per_s, task.training_rewards["alive"], speed) == pytest.approx((7, 100, 2.5))
    assert task.training_rewards["effort"] == -load_config("prosthetics").practice.reward.effort
    assert reward > 100


def test_override_applies_in_all_stages():
    default = load_config("prosthetics").at_stage(1).practice.reward
    changed = load_config("prosthetics", {"practice.reward.effort": 0.7})
    assert changed.at_stage(1).practice.reward == default.model_copy(update={"effort": 0.7})
    assert load_config(changed, {"practice.stride_starts": 0}).at_stage(1).practice.stride_starts == 0
    assert changed.at_stage(1).practice.stride_starts > 0


@pytest.mark.parametrize("engine", ["fast", "opensim"])
def test_run_fine_tunes_loaded_policy(engine, tmp_path):
    overrides = {"load.policy": "prosthetics", "engine": engine, "walkers": 1, "steps": 60, "threads": 1, "stages": []}
    overrides |= {"learner.schedule.warm_up_episodes": 0, "learner.batch_size": 4, "learner.n_step": 1}
    runners = []
    run = train(tmp_path, overrides | {"trials.count": 1, "trials.episodes": 4}, after_trial=runners.append)
    assert run.metrics[0]["steps"] == 0
    assert run.metrics[0]["score"] > 9500
    assert run.metrics[-1]["updates"] > 0
    assert runners[0].loaded == {"actor_weights", "actor_scaling"}
    start, now = locomotion.load_policy("prosthetics").actor, runners[0].algorithm.agent.actor
    assert torch.equal(start.scaling.input_offset, now.scaling.input_offset)
    assert not all(map(torch.equal, get_float_state_tensors(start), get_float_state_tensors(now)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"load.actor_weights": "prosthetics"}, r"actor_weights.*\(256, \d+\).*\(16, \d+\)"),
        ({"load.actor_scaling": "run"}, r"actor_scaling.*\(58,\).*\(\d+,\)"),
        ({"load.critic_weights": "nowhere"}, "cannot read the checkpoint file nowhere"),
        ({"device": "cuda:9"}, "CUDA.*device = 'cpu'"),
        ({"mirror": True}, "cannot be mirrored"),
        ({"minutes": 1e-5, "steps": None}, r"minutes = 1e-05 leaves no time for training: set-up took \d+\.\d s"),
        ({"task.model": "nowhere.osim"}, "cannot read the model"),
    ],
)
def test_failed_start_names_cause_and_creates_no_files(overrides, message, tmp_path, small_run_overrides):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", small_run_overrides | overrides)
    assert not list(tmp_path.iterdir())


def test_slow_first_step_counts_as_setup_time(tmp_path, small_run_overrides, monkeypatch):
    """Kernels are compiled, and workers are started, by the first step."""
    monkeypatch.setattr(Runner, "minutes", property(lambda runner: 2.0 if runner.steps else 0.1))
    with pytest.raises(InputError, match="minutes = 1 leaves no time for training: set-up took"):
        train(tmp_path / "run", small_run_overrides, minutes=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [("seed", 1.5), ("seed", True), ("minutes", "long"), ("overrides", ["a=1"]), ("config", 3), ("after_trial", 1)],
)
def test_invalid_argument_error_names_parameter(name, value, tmp_path):
    with pytest.raises(InputError, match=f"{name} = "):
        locomotion.train(out=tmp_path / "run", **{name: value})


@pytest.mark.parametrize(("seeded_steps", "expected_count"), [(8, 4 * 8), (100, 0)])
def test_ppo_omits_actions_that_gait_seed_replaced(seeded_steps, expected_count):
    overrides = {"walkers": 8, "learner.horizon": 6, "processing.frame_skip": 4, "practice.stride_starts": 0}
    algorithm = make_algorithm(overrides | {"gait_seed": {"steps": seeded_steps, "share": 1}}, "prosthetics-ppo")
    algorithm.agent.freeze_normalizer("actor_scaling", input_scale=np.ones(algorithm.agent.actor.observation_size))
    algorithm.agent.freeze_normalizer("critic_scaling", output_scale=[1.0])
    sample_counts = []
    algorithm.update = lambda batch: sample_counts.append(len(batch.actions)) or []
    for _ in range(6):
        algorithm.run_iteration(0.0)
    assert sum(sample_counts) == expected_count
