"""The config, the model and the weights that a run resumes or starts from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from locomotion.algorithms.agent import Component, select_prefixed
from locomotion.base_config import find_differing_keys
from locomotion.errors import InputError
from locomotion.mdp.task import Task
from locomotion.model import Model
from locomotion.model.opensim_io import BUNDLED
from locomotion.model.read import parse_model
from locomotion.policy.file import POLICY_FILE, load_actor_tensors, load_model_source
from locomotion.training.checkpoint import read_checkpoint
from locomotion.training.config import Config
from locomotion.training.config_file import load_config, parse_config
from locomotion.training.run_directory import CHECKPOINT_FILE, CONFIG_FILE

_IMMUTABLE_KEYS = (
    # These determine the shapes or the meaning of the stored tensors.
    *("task.name", "task.round", "task.max_obstacles", "task.anatomy", "task.foot_spheres", "processing"),
    *("task.height_m", "task.mass_kg", "task.prosthesis", "task.joint_limits"),
    *("learner.name", "learner.actor", "learner.critic", "learner.critics", "learner.deviations", "learner.optimiser"),
    # These take effect only at the start of a run.
    *("seed", "load", "seed_search", "learner.initial_deviation", "learner.initial_action"),
)
_MISSING = object()


def load_run_config(directory: Path) -> Config:
    """Return the config in the run's checkpoint."""
    return _parse_stored_config(read_checkpoint(directory / CHECKPOINT_FILE)["config"], directory)


def resolve_resumed_config(
    directory: Path, requested: Config | None, overrides: Mapping[str, Any]
) -> tuple[Config, Config | None]:
    """Return the config to resume with, and the source config to store for the next resume.

    In increasing precedence: the run's `config.toml`, the keys of `requested` that have changed since the run last
    received a config, and `overrides`. The run's earlier overrides are therefore kept.
    """
    checkpoint = read_checkpoint(directory / CHECKPOINT_FILE)
    stored = _parse_stored_config(checkpoint["config"], directory)
    source = checkpoint["source_config"] and _parse_stored_config(checkpoint["source_config"], directory)
    config = load_config(directory / CONFIG_FILE) if (directory / CONFIG_FILE).exists() else stored
    if requested and _dump(requested) != _dump(config):
        if source:
            merged = _merge_three_way(_dump(config), _dump(source), _dump(requested))
            config = parse_config(merged, f"the config for resuming {directory}")
        else:
            _validate_same_config(load_config(requested, overrides), load_config(config, overrides), directory)
            config = load_config(config, {"task.model": requested.task.model})
        source = requested
    return load_config(config, overrides), source


def build_resumed_task(config: Config, checkpoint: Mapping[str, Any], directory: Path) -> Task:
    """Build the task of a resumed run. Raises if `config` changes a key that the checkpoint depends on."""
    stored = _parse_stored_config(checkpoint["config"], directory)
    keys = find_differing_keys(_dump(stored), _dump(config))
    _reject_keys([key for key in keys if any(f"{key}.".startswith(f"{x}.") for x in _IMMUTABLE_KEYS)], directory)
    if stored.task.controllers.keys() != config.task.controllers.keys():
        _reject_keys(["task.controllers (which motors they drive)"], directory)
    name = config.task.model
    has_moved = name == stored.task.model and name.lower() not in BUNDLED and not Path(name).exists()
    if has_moved and (model_source := _find_model_source(checkpoint, directory)):
        task = config.task.build_task(parse_model(name, model_source))
    else:
        task = config.task.build_task()
        if task.model.checksum != checkpoint["model_checksum"]:
            _reject_keys([f"task.model (the content of {name})"], directory)
    if config.task.settings != stored.task.settings:
        stored_model = stored.task.prepare_model(parse_model(name, task.model.source))
        if _list_observed_parameters(task.model) != _list_observed_parameters(stored_model):
            _reject_keys(["task.settings (which of them are ranges)"], directory)
    return task


def load_component(source: str, component: Component) -> dict[str, torch.Tensor]:
    """Read an actor's component from a policy, or a critic's from a run's checkpoint."""
    network, _, kind = component.partition("_")
    if network == "actor":
        tensors, prefix = load_actor_tensors(source), f"{kind}."
    else:
        path = Path(source, CHECKPOINT_FILE) if Path(source).is_dir() else Path(source)
        tensors, prefix = read_checkpoint(path)["agent"], f"critics.{kind}."
    return select_prefixed(tensors, prefix)


def find_config_changes(run_config: Config, requested: Config, ignored: Iterable[str] = ()) -> list[str]:
    """Return the dotted keys that differ, except for `ignored`, and the gait seed or limits that the run added."""
    excluded = {"gait_seed"} if run_config.seed_search and not requested.gait_seed else set()
    ignored = [*ignored, *["task.joint_limits"] * (requested.task.joint_limits is None)]
    dumps = (config.model_dump(mode="json", exclude=excluded) for config in (run_config, requested))
    return sorted(set(find_differing_keys(*dumps)) - set(ignored))


def _validate_same_config(requested: Config, run_config: Config, directory: Path) -> None:
    """Without a source config, an edit of the requested config cannot be distinguished from an earlier override."""
    if keys := find_config_changes(run_config, requested, ignored=["task.model"]):
        raise InputError(
            f"cannot resume {directory} with this config, since the run has other values for: {', '.join(keys)}. "
            "Omit the config to keep the run's values, and change any of them with --set"
        )


def _reject_keys(keys: list[str], directory: Path) -> None:
    if keys:
        raise InputError(
            f"cannot resume {directory}, since these keys cannot change during a run and differ: {', '.join(keys)}. "
            f"Restore them, or start a new run with load.policy={directory}"
        )


def _merge_three_way(current: Any, old: Any, new: Any) -> Any:
    """Apply to `current` the changes from `old` to `new`."""
    if old == new:
        return current
    if not all(isinstance(table, dict) for table in (current, old, new)):
        return new
    merged = {
        key: _merge_three_way(*(table.get(key, _MISSING) for table in (current, old, new))) for key in current | new
    }
    return {key: value for key, value in merged.items() if value is not _MISSING}


def _find_model_source(checkpoint: Mapping[str, Any], directory: Path) -> bytes | None:
    if checkpoint["model_source"] is not None:
        return checkpoint["model_source"].numpy().tobytes()
    return load_model_source(directory) if (directory / POLICY_FILE).exists() else None


def _list_observed_parameters(model: Model) -> list[str]:
    return [parameter.name for parameter in model.parameters if parameter.observed and parameter.range]


def _parse_stored_config(values: Mapping[str, Any], directory: Path) -> Config:
    return parse_config(values, f"the checkpoint in {directory}")


def _dump(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json")
