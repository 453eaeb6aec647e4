"""Registration with Gymnasium. The entry points are strings, so that this imports none of the simulation."""

from typing import Any

import gymnasium

BUILT_IN_ENVS = {
    "prosthetics": ("locomotion/Prosthetics-v0", "features"),
    "run": ("locomotion/Run-v0", "official"),
    "walk": ("locomotion/Walk-v0", "features"),
    "track": ("locomotion/Track-v0", "features"),
}
"""By task name, the environment's id and its default observation."""


def register_env(env_id: str, task: Any, observation: str) -> None:
    """`task` is a built-in task's name, or the definition of a user's task."""
    gymnasium.registry.pop(env_id, None)  # a notebook cell that is run again redefines its task
    gymnasium.register(
        env_id,
        entry_point="locomotion.envs.gymnasium_env:make_env",
        vector_entry_point="locomotion.envs.gymnasium_env:make_vector_env",
        kwargs={"task": task, "observation": observation},
    )
