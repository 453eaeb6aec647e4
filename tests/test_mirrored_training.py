"""On the obstacle course, which varies one muscle on each side, only true mirror images are learned from."""

import numpy as np
import pytest
import torch

from locomotion.algorithms.algorithm import TrainingStatistics
from locomotion.model.sides import mirror_name
from locomotion.tasks.obstacle_course import VARIED_MUSCLES
from locomotion.training.builder import build_algorithm, build_training_task
from locomotion.training.config_file import load_config

NUM_ENVS = 32
STRENGTH_NAMES = [f"{muscle}.strength" for muscle in VARIED_MUSCLES]


def make_course_algorithm(name, overrides=None):
    defaults = {"walkers": NUM_ENVS, "gait_seed": None, "practice.pushes_per_s": 0, "practice.stride_starts": 1}
    config = load_config(name, defaults | (overrides or {}))
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    return build_algorithm(config, build_training_task(config, config.task.build_task(), rng), rng, 1)


def test_mirrored_transitions_match_simulation_of_mirrored_state():
    original, mirrored = make_course_algorithm("run-ddpg"), make_course_algorithm("run-ddpg")
    mirror_observations, mirror_actions = original.symmetry.mirror_observations, original.symmetry.mirror_actions
    for name in original.env.batch.task.model.get_default_state():
        mirrored.env.batch.engine[name][:] = original.env.batch.engine[mirror_name(name)]
    mirrored.env.batch.recompute_observations()
    actions = torch.from_numpy(np.random.default_rng(1).uniform(0, 1, (NUM_ENVS, 18))).float()
    active = torch.ones(NUM_ENVS, dtype=torch.bool)
    for _ in range(5):
        transition = original.collector.step(actions)
        mirrored.collector.step(mirror_actions(actions))
        active &= ~transition.terminated
    errors = (mirror_observations(original.collector.observations) - mirrored.collector.observations).abs().amax(1)
    symmetric = original._find_symmetric_envs()
    assert 8 <= (symmetric & active).sum() <= 24
    assert errors[symmetric & active].max() < 0.005
    assert np.median(errors[~symmetric & active]) > 0.05


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("run-ddpg", {"learner.schedule.warm_up_episodes": 0, "learner.batch_size": 32}),
        ("run", {"learner.horizon": 4}),
        ("run", {"learner": {"name": "shac", "horizon": 2}}),
    ],
    ids=["ddpg", "ppo", "shac"],
)
def test_algorithms_mirror_only_symmetric_episodes(name, overrides):
    algorithm = make_course_algorithm(name, overrides)
    columns = [algorithm.env.layout.names.index(name) for name in STRENGTH_NAMES]
    mirror_observations = algorithm.symmetry.mirror_observations
    statistics = algorithm.run_iteration(0.0)
    while not algorithm.agent.has_statistics:
        algorithm.agent.update_normalizers(statistics.observations, statistics.rewards)
        statistics = algorithm.run_iteration(0.0)
    mirrored_strengths = []

    def record_mirrored(observations):
        mirrored_strengths.extend(observations[:, columns].tolist())
        return mirror_observations(observations)

    algorithm.symmetry.mirror_observations = record_mirrored
    algorithm._summarize = lambda _: TrainingStatistics()  # its sample for the normalizers mirrors every observation
    for _ in range(8):
        algorithm.run_iteration(0.0)
    assert set(np.ravel(mirrored_strengths)) == {1.0}
    assert (algorithm.env.batch.engine[STRENGTH_NAMES[0]] != 1).any()
