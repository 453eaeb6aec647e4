"""Save an edited copy of a model."""

import os
from pathlib import Path
from typing import Any

from locomotion.errors import InputError
from locomotion.io.atomic import write_bytes
from locomotion.model.description import Model
from locomotion.model.editing import with_values
from locomotion.model.options import ModelOptions
from locomotion.model.read import load_model


def save_model(
    model: str | os.PathLike[str] | Model, out: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> Path:
    """Write a copy of a model as an `.osim` file. `options` are a task's for its model, with one value per setting."""
    parsed = ModelOptions.parse({name: value for name, value in options.items() if value is not None}, "save_model")
    edited = parsed.settings.apply(parsed.edit_model(load_model(model)))
    value_ranges = {
        parameter.name: parameter.range or (parameter.default, parameter.default) for parameter in edited.parameters
    }
    if randomized_names := [name for name, (low, high) in value_ranges.items() if low != high]:
        raise InputError(f"settings.{randomized_names[0]} must be one value to save a model, not a range")
    edited = with_values(edited, {name: value_range[0] for name, value_range in value_ranges.items()})
    write_bytes(Path(out), edited.source, overwrite=overwrite)
    return Path(out)
