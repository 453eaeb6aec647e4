import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run concurrently, one per core

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def single_core(monkeypatch):
    """Saves starting worker processes, here and in a notebook's kernel, in a test that is not about them."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    monkeypatch.setenv("PYTHON_CPU_COUNT", "1")


@pytest.fixture
def small_run_overrides():
    """Overrides that make any DDPG config train in a second or two."""
    return {
        "steps": 6000,
        "walkers": 16,
        "threads": 1,
        "stages": [],
        "seed_search": None,
        "trials.count": 2,
        "trials.episodes": 4,
        "learner.batch_size": 32,
        "learner.actor.hidden": [16],
        "learner.critic.hidden": [16],
        "learner.schedule.warm_up_episodes": 4,
    }
