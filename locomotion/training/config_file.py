"""Configs from TOML files, bundled names and `KEY=VALUE` text."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from locomotion.errors import InputError, validate_type
from locomotion.io.migrations import migrate
from locomotion.model.opensim_io import BUNDLED
from locomotion.training.config import VERSION, Config

MAX_FILE_BYTES = 1_000_000
_DEFAULT_NAMES = {"task": "prosthetics", "learner": "ddpg", "learner.schedule": "progressive"}
_KEYED_BY_NAME = ("anatomy", "strengths", "swing", "stance", "excitations", "controllers", "state", "positions")
_CASE_INSENSITIVE_VALUES = (
    "level",
    "side",
    *("activation", "batch_norm", "deviations", "device", "engine", "engines", "observation", "optimiser"),
    *("mirror", "precision", "step"),
)
_PACKAGE = Path(__file__).parent.parent
# A wheel has the configs inside the package, and a checkout beside it.
_BUNDLED_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def list_bundled_configs() -> list[str]:
    return sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.toml"))


def load_config(
    config: str | os.PathLike[str] | Config = "prosthetics", overrides: Mapping[str, Any] | None = None
) -> Config:
    """Read a TOML file, or a bundled config by name.

    Overrides have dotted keys, and apply in all of the config's stages. `None` restores a default.
    If `device` is a GPU, the values in the file's table `cuda` apply before them.
    """
    validate_type("config", config, str | os.PathLike | Config, "a path, a bundled name or a config")
    if isinstance(config, Config):
        values, source = config.model_dump(), "the config"
    else:
        values, source = _read_config_file(os.fspath(config)), f"the config {config}"
    overrides = normalize_overrides(overrides)
    device_overrides = values.pop("cuda", {})
    validate_type(f"the table cuda of {source}", device_overrides, dict, "a table of the values for a GPU")
    if str(overrides.get("device", values.get("device"))).lower().startswith("cuda"):
        _merge_tables(values, device_overrides)
    if overrides.get("minutes") is not None:
        overrides.setdefault("steps", None)  # the config's `steps` would take precedence over the override
    for key in overrides:
        _drop_from_stages(values.get("stages"), key)
    for key, value in overrides.items():
        _apply_override(values, key, value)
    values = _lowercase_keys(values, source)
    for key, name in _DEFAULT_NAMES.items():
        if (table := _get_table(values, key.split("."))) is not None:
            table["name"] = str(table.get("name", name)).lower()
    parsed = parse_config(values, source)
    return parsed.with_definitions(config.user_terms) if isinstance(config, Config) else parsed


def normalize_overrides(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy with lowercase keys."""
    validate_type("overrides", overrides, Mapping | None, "a dictionary of dotted keys and their values")
    for key in overrides or {}:
        validate_type("a key of overrides", key, str, "a string")
    return {_lowercase_dotted_key(key): value for key, value in (overrides or {}).items()}


def parse_config(values: Mapping[str, Any], source: str) -> Config:
    """Validate a config of this release or an earlier one. `source` names it in errors."""
    return Config.parse(_migrate_config(values, source), source).model_copy(update={"version": VERSION})


def _migrate_config(values: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    version = values.get("version", VERSION)
    if not isinstance(version, int) or version < 1 or version == VERSION:
        return values
    if version > VERSION:
        raise InputError(f"{source} is from a newer release: its version is {version}. Upgrade locomotion")
    migrated = copy.deepcopy(dict(values))
    migrate("config", version, VERSION, migrated, {})
    return migrated | {"version": VERSION}


def parse_override(text: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`, where the value is TOML, `null` or bare text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"a setting must look like KEY=VALUE, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value == "null" else value


def _read_config_file(name: str) -> dict[str, Any]:
    is_bundled = name in list_bundled_configs() and not Path(name).is_file()
    path = _BUNDLED_DIRECTORY / f"{name}.toml" if is_bundled else Path(name)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"the config {name} is over the limit of {MAX_FILE_BYTES // 10**6} MB")
        values = _lowercase_keys(tomllib.loads(text), f"the config {name}")
    except OSError as error:
        bundled = ", ".join(list_bundled_configs())
        raise InputError(
            f"cannot read the config {name}: {error.strerror}. Give a TOML file or one of: {bundled}"
        ) from None
    except tomllib.TOMLDecodeError as error:
        location = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(location[1]) - 1 if location else -1]
        raise InputError(f"the config {name} is not TOML: {error}: {line[:80]!r}") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the config {name} is not TOML in UTF-8: {error}") from None
    if not values:
        raise InputError(f"the config {name} is empty")
    values = dict(_migrate_config(values, f"the config {name}"))  # before any overrides, which use current keys
    task = values.get("task")
    if isinstance(task, dict) and isinstance(task.get("model"), str) and task["model"].lower() not in BUNDLED:
        task["model"] = str(path.parent / task["model"])
    if isinstance(task, dict) and isinstance(task.get("motion"), str):
        task["motion"] = str(path.parent / task["motion"])
    return values


def _apply_override(values: dict[str, Any], key: str, value: Any) -> None:
    *tables, last = key.split(".")
    for table in tables:
        current = {} if values.get(table) is None else values[table]
        if not isinstance(current, dict):
            raise InputError(f"cannot set {key}: {table} is not a table")
        values[table] = dict(current)  # it may be an earlier override's value, which is the caller's
        values = values[table]
    if value is None:
        values.pop(last, None)
    else:
        values[last] = value


def _merge_tables(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            _merge_tables(values[key], value)
        else:
            values[key] = value


def _drop_from_stages(stages: Any, key: str) -> None:
    """Otherwise a stage would silently undo the override during the run."""
    *tables, last = key.split(".")
    for stage in stages if isinstance(stages, list | tuple) else ():
        if table := _get_table(stage, tables):
            table.pop(last, None)


def _get_table(values: Any, keys: list[str]) -> dict[str, Any] | None:
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else None


def _lowercase_dotted_key(key: str) -> str:
    parts = key.split(".")
    prefix_length = next((index + 1 for index, part in enumerate(parts) if part.lower() in _KEYED_BY_NAME), len(parts))
    return ".".join([*map(str.lower, parts[:prefix_length]), *parts[prefix_length:]])


def _lowercase_keys(value: Any, source: str, key: str = "") -> Any:
    """Lowercase the config's keys and keywords. Names of model components and of signals keep their case."""
    if isinstance(value, list) and key != "observation":
        return [_lowercase_keys(entry, source, key) for entry in value]
    if not isinstance(value, dict) or key in _KEYED_BY_NAME:
        return value.lower() if isinstance(value, str) and key in _CASE_INSENSITIVE_VALUES else value
    table: dict[str, Any] = {}
    for name, entry in value.items():
        if name.lower() in table:
            raise InputError(f"{source} gives {name.lower()} twice, in different cases")
        table[name.lower()] = _lowercase_keys(entry, source, name.lower())
    return table
